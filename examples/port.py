"""A crane and a truck, each with its own view and its own choices, paid as one team.

The crane may put each load in a box, which takes time. The truck then chooses a road. A fast road
breaks fragile loads unless they are boxed, so a box is worth its time only if the truck hurries.
"""

from gymnasium import spaces

from sojourn.sources.simpy import Simulation

FARE, BREAKAGE = 10, 12
LOADING_HOURS = {"loose": 1, "boxed": 2}
ROADS = {"lane": (6, 0), "main road": (3, 1), "motorway": (1, 2)}  # hours and toll
FRAGILE_SHARE = 0.4


def pay(is_fragile, is_boxed, road):
    breaks = is_fragile and not is_boxed and road != "lane"
    return FARE - ROADS[road][1] - BREAKAGE * breaks


def build(sim, agents, rng):
    crane, truck = agents.role("crane")["north"], agents.role("truck")[1]

    def work():
        while True:
            is_fragile = int(rng.random() < FRAGILE_SHARE)
            is_boxed = yield crane.decide(is_fragile)
            yield sim.timeout(list(LOADING_HOURS.values())[is_boxed])
            road = list(ROADS)[(yield truck.decide([is_fragile, is_boxed]))]
            yield sim.timeout(ROADS[road][0])
            agents.reward(pay(is_fragile, is_boxed, road))

    sim.process(work())


def port():
    return Simulation(
        build,
        observation_space={"crane": spaces.Discrete(2), "truck": spaces.Box(0, 1, (2,))},
        action_space={"crane": spaces.Discrete(2), "truck": spaces.Discrete(3)},
        horizon=300,
        objective="average",
        feature_names={"crane": ["fragile"], "truck": ["fragile", "boxed"]},
        action_names={"crane": list(LOADING_HOURS), "truck": list(ROADS)},
    )


def never_box(obs, mask):
    return 0


def slow_if_fragile(obs, mask):
    return 0 if obs[0] else 2


rules = {"crane": never_box, "truck": slow_if_fragile}
