"""The criss-cross network and the re-entrant lines, as Gymnasium envs and native vector envs."""

from sojourn.envs.copies import SingleForm, VectorForm
from sojourn.envs.queues.dynamics import Queues
from sojourn.envs.queues.networks import criss_cross, reentrant_line


class CrissCross(SingleForm):
    """Station 1 serves class 1 (action 0), which goes on to station 2, or class 3 (action 1)."""

    def __init__(self, regime: str = "BH", length: float | None = None) -> None:
        super().__init__(Queues(1, criss_cross(regime), length))


class VectorCrissCross(VectorForm):
    def __init__(self, num_envs: int = 1, regime: str = "BH", length: float | None = None) -> None:
        super().__init__(Queues(num_envs, criss_cross(regime), length))


class ReentrantLine(SingleForm):
    """Stations in a row, each of which chooses among its three classes."""

    def __init__(self, stations: int = 2, length: float | None = None) -> None:
        super().__init__(Queues(1, reentrant_line(stations), length))


class VectorReentrantLine(VectorForm):
    def __init__(self, num_envs: int = 1, stations: int = 2, length: float | None = None) -> None:
        super().__init__(Queues(num_envs, reentrant_line(stations), length))
