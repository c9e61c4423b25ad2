"""Stands for a simulator in another program, such as AnyLogic or FlexSim: a lane with a toll.

    python toll_program.py SEED [--ask]

It writes one JSON object a line. With --ask, it reads the answer to each question as a line too.
"""

import json
import random
import sys

rng, now, free_at, takings, cars = random.Random(int(sys.argv[1])), 0.0, 0.0, 0.0, 2000
for _ in range(cars):
    now += rng.expovariate(1)
    backlog, fee, minutes = max(free_at - now, 0), rng.uniform(0, 10), rng.expovariate(1 / 1.5)
    answer = "admit" if backlog < 5 else "refuse"
    if "--ask" in sys.argv:  # Sojourn
        question = {"features": {"backlog": backlog, "fee": fee}, "usual": answer}  # Sojourn
        print(json.dumps({"time": now, **question}), flush=True)  # Sojourn
        answer = json.loads(input())  # Sojourn
    if answer == "admit":
        free_at, takings = now + backlog + minutes, takings + fee - backlog
print(json.dumps({"time": now, "kpis": {"profit": takings / cars}}))
