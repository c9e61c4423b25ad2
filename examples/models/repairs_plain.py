"""One crew repairs twelve machines, in salabim. A machine that stands still loses its output."""

import salabim as sim


def repairs(seed, hours=1000):
    class Machine(sim.Component):
        def setup(self, output):
            self.output = output

        def process(self):
            while True:
                self.hold(sim.Exponential(50))
                self.work = sim.Exponential(4).sample()
                loss.tally(loss.value + self.output)
                self.enter(broken)
                if crew.ispassive():
                    crew.activate()
                self.passivate()
                loss.tally(loss.value - self.output)

    class Crew(sim.Component):
        def process(self):
            while True:
                while not broken:
                    self.passivate()
                machine = broken.head()
                machine.leave(broken)
                self.hold(machine.work)
                machine.activate()

    env = sim.Environment(random_seed=seed, yieldless=True)
    broken, loss, crew = sim.Queue(), sim.Monitor(level=True, initial_tally=0), Crew()
    for number in range(12):
        Machine(output=1 + number % 4 * 2)
    env.run(till=hours)
    return {"lost output": loss.mean()}
