"""A fleet of couriers who pick their next order from a shared board.

Orders arrive at random, most of them downtown, and lapse if nobody comes in time. A courier
earns the fare on delivery and pays for every minute of driving. Times are in minutes.

    sojourn train examples/dispatch.py:fleet

`dispatch` is the same fleet for libraries that need a fixed shape: it pads five offers into slots.
"""

import math
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Box, Discrete

from sojourn import Candidates
from sojourn.sources.simpy import Simulation

SHIFT = 480
HALF_LIFE = 60
DRIVING_COST = 0.2  # a minute
HANDLING = 2  # minutes an order
BREAK = 5  # a courier who takes no order looks again after this long, or when one comes in
OFFER_FEATURES = ("approach", "trip", "fare", "age", "ends_from_downtown")
CONTEXT = ("minutes from downtown", "orders on the board", "idle couriers")

OFFERS = 5  # in slots, a courier sees only this many of the nearest orders
WAIT = OFFERS  # the action that takes none of them
FEATURE_NAMES = [
    *(f"offer {slot + 1} {name}" for slot in range(OFFERS) for name in OFFER_FEATURES),
    *CONTEXT,
]
ACTION_NAMES = [*(f"take offer {slot + 1}" for slot in range(OFFERS)), "wait"]


class Order(NamedTuple):
    """Places are complex numbers, in minutes of driving from downtown."""

    pickup: complex
    dropoff: complex
    fare: float
    placed: float
    lapses: float


class City:
    def __init__(self, sim, agents, rng):
        self.sim, self.agents = sim, agents
        # With a stream for each, all policies meet the very same orders.
        self.orders_rng, self.traffic_rng = rng.spawn(2)
        self.board = []
        self.new_order = sim.event()
        self.idle_couriers = 0

    def customers(self, orders_per_hour):
        sim, rng = self.sim, self.orders_rng
        while True:
            yield sim.timeout(rng.exponential(60 / orders_per_hour))
            x, y, east, north, demand = rng.standard_normal(5).tolist()
            pickup = 4 * complex(x, y)
            reach = 3 if rng.random() < 0.5 else 12  # round the corner, or across town
            trip = reach * complex(east, north)
            fare = (4 + 0.6 * abs(trip)) * math.exp(0.4 * demand)
            self.board.append(Order(pickup, pickup + trip, fare, sim.now, sim.now + 30))
            woken, self.new_order = self.new_order, sim.event()
            woken.succeed()

    def courier(self, agent):
        sim, place = self.sim, 0j
        while True:
            order = yield from self.pick(agent, place)
            if order is None:
                self.idle_couriers += 1
                yield self.new_order | sim.timeout(BREAK)
                self.idle_couriers -= 1
                continue
            self.board.remove(order)
            distance = abs(order.pickup - place) + abs(order.dropoff - order.pickup)
            delivery = self.agents.timer("minutes to deliver")
            agent.set_reward_rate(-DRIVING_COST)
            yield sim.timeout(distance * self.traffic_rng.uniform(0.8, 1.2))
            agent.set_reward_rate(0)
            yield sim.timeout(HANDLING)
            agent.reward(order.fare)
            delivery.stop()
            self.agents.record("fare", order.fare)
            place = order.dropoff

    def pick(self, agent, place):
        """An order, or None. Waiting is one more candidate, which its last feature marks."""
        offers = self.offers_near(place)
        rows = [(*self.describe(order, place), 0) for order in offers] + [(0, 0, 0, 0, 0, 1)]
        return [*offers, None][(yield agent.choose(rows, self.context(place)))]

    def offers_near(self, place):
        """The orders that can be reached before they lapse, the nearest first."""
        now = self.sim.now
        self.board = [order for order in self.board if order.lapses > now]
        in_reach = [order for order in self.board if now + abs(order.pickup - place) < order.lapses]
        if not in_reach:  # a courier who is stranded far out is offered the way back
            in_reach = self.board[-1:]
        return sorted(in_reach, key=lambda order: abs(order.pickup - place))

    def describe(self, order, place):
        approach, trip = abs(order.pickup - place), abs(order.dropoff - order.pickup)
        return approach, trip, order.fare, self.sim.now - order.placed, abs(order.dropoff)

    def context(self, place):
        return abs(place), len(self.board), self.idle_couriers

    @classmethod
    def builder(cls, couriers, orders_per_hour):
        def build(sim, agents, rng):
            city = cls(sim, agents, rng)
            sim.process(city.customers(orders_per_hour))
            for number in range(couriers):
                sim.process(city.courier(agents[f"courier {number}"]))

        return build


def fleet(couriers=4, orders_per_hour=24):
    build = City.builder(couriers, orders_per_hour)
    space = Candidates([*OFFER_FEATURES, "is_waiting"], CONTEXT)
    return Simulation(build, space, space.action_space, SHIFT, half_life=HALF_LIFE)


class CityInSlots(City):
    def pick(self, agent, place):
        offers = self.offers_near(place)[:OFFERS]
        features = [value for order in offers for value in self.describe(order, place)]
        features += [0] * (len(OFFER_FEATURES) * (OFFERS - len(offers)))
        mask = [slot < len(offers) for slot in range(OFFERS)] + [True]
        action = yield agent.decide([*features, *self.context(place)], mask)
        return None if action == WAIT else offers[action]


def dispatch(couriers=4, orders_per_hour=24):
    return Simulation(
        CityInSlots.builder(couriers, orders_per_hour),
        Box(0, np.inf, (len(FEATURE_NAMES),)),
        Discrete(len(ACTION_NAMES)),
        SHIFT,
        half_life=HALF_LIFE,
        feature_names=FEATURE_NAMES,
        action_names=ACTION_NAMES,
    )


def rule(preference):
    """A policy for both forms. It takes the offer it prefers, and waits only when there is none."""

    def policy(obs, mask):
        if isinstance(obs, dict):
            offers, wait = obs["candidates"][:-1, :-1], 0
        else:
            slots = obs[: OFFERS * len(OFFER_FEATURES)].reshape(OFFERS, -1)
            offers, wait = slots[: np.count_nonzero(mask[:OFFERS])], WAIT
        worth = preference(**dict(zip(OFFER_FEATURES, offers.T, strict=True)))
        return worth.argmax() if len(offers) else wait

    return policy


first_come_first_served = rule(lambda age, **_: age)
nearest_first = rule(lambda approach, **_: -approach)
best_fare_a_minute = rule(
    lambda approach, trip, fare, **_: (
        (fare - DRIVING_COST * (approach + trip)) / (approach + trip + HANDLING)
    )
)
