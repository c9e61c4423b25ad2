"""Two desks in Ciw, each with a queue of its own. A door, node 1, sends each customer to one."""

import random
from statistics import mean

import ciw


def desks(agents, seed, load=0.8, until=300):  # Sojourn
    class Door(ciw.routing.NodeRouting):
        def next_node(self, ind):
            nodes = self.simulation.nodes
            desk = random.choice([2, 3])
            queues = {f"at {n}": nodes[n].number_of_individuals for n in (2, 3)}  # Sojourn
            desk = agents["door"].ask(queues, among=[2, 3], usual=desk)  # Sojourn
            return nodes[desk]

    ciw.seed(seed)
    service = ciw.dists.Exponential(1)
    network = ciw.create_network(
        arrival_distributions=[ciw.dists.Exponential(2 * load), None, None],
        service_distributions=[ciw.dists.Deterministic(0), service, service],
        number_of_servers=[float("inf"), 1, 1],
        routing=ciw.routing.NetworkRouting([Door(), ciw.routing.Leave(), ciw.routing.Leave()]),
    )
    simulation = ciw.Simulation(network)
    agents.clock = lambda: simulation.current_time  # Sojourn
    simulation.simulate_until_max_time(until)
    stays = [
        (until if record.exit_date is None else record.exit_date) - record.arrival_date
        for record in simulation.get_all_records(include_incomplete=True)
        if record.node != 1
    ]
    return {"stay": mean(stays)}  # those who are still there count with their time so far
