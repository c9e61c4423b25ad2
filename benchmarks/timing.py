"""CPU time of rival calls, taken in turns so that the machine's moods hit all alike."""

import statistics
import time
from collections.abc import Callable, Sequence


def cpu_seconds(call: Callable[[], object], repeats: int = 1) -> float:
    start = time.process_time()
    for _ in range(repeats):
        call()
    return (time.process_time() - start) / repeats


def medians(
    rivals: dict[str, Callable[[], object]], rounds: int = 9, patience: float = 60
) -> dict[str, float]:
    """Seconds a call, after one to warm up.

    Quick calls are repeated to fill 30 ms. Slow ones get three rounds, or one past `patience`.
    """
    first = {name: cpu_seconds(call) for name, call in rivals.items()}
    taken: dict[str, list[float]] = {name: [] for name in rivals}
    for turn in range(rounds):
        for name, call in rivals.items():
            last = taken[name][-1] if turn else first[name]
            if turn == 0 or last < 0.5 or (turn < 3 and last < patience):
                taken[name].append(cpu_seconds(call, max(1, int(0.03 / (last + 1e-6)))))
    return {name: statistics.median(seconds) for name, seconds in taken.items()}


def report(job: str, costs: dict[str, float], unit: str, scale: float = 1) -> None:
    """The first entry is Sojourn's. The ratio is the fastest peer's cost over that."""
    (_, ours), *peers = costs.items()
    fastest, least = min(peers, key=lambda peer: peer[1])
    figures = ", ".join(f"{name} {cost * scale:.3g}" for name, cost in costs.items())
    print(f"{job}: {figures} {unit}; {least / ours:.2f}x the speed of {fastest}", flush=True)


def show(name: str, measure: Callable[[int], float], seeds: Sequence[int] = range(5)) -> None:
    """A figure for each seed, and the CPU time that one takes."""
    start = time.process_time()
    figures = " ".join(f"{measure(seed):.5g}" for seed in seeds)
    print(f"{name}: {figures}; {(time.process_time() - start) / len(seeds):.1f} s each", flush=True)
