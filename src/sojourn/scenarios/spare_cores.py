"""The machine's other cores, called in once the work has shown to be long enough to pay."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from sojourn.core.errors import SojournError, warn
from sojourn.scenarios.outcomes import Outcome
from sojourn.scenarios.remote import Helper, RemotePlayers

_WORTH_IT = 5  # seconds of work, about twice what a helper takes to start
_MOST_PROCESSES = 16


class SpareCores:
    """Helpers only ever save time. Whatever goes wrong there is done again in this process.

    `setup` gives what a `Helper` is built from, or raises the reason why there can be none.

    Attributes:
        count: how many helpers there are, ready or not.
    """

    def __init__(self, setup: Callable[[], bytes]) -> None:
        self._setup, self._lasted, self.count = setup, 0.0, 0
        self._helpers: RemotePlayers | None = None
        self._has_decided, self._forecasts = False, deque([0.0], maxlen=2)
        self._trials: list[Future[Any]] = []
        self._expected: list[Outcome] = []

    def wants_helpers(self, seconds_played: float, seconds_left: float) -> bool:
        """Work that has lasted long is likely to go on. One slow scenario may only be compiling."""
        self._forecasts.append(seconds_left)
        self._lasted += seconds_played
        return not self._has_decided and max(min(self._forecasts), self._lasted / 2) > _WORTH_IT

    def call_in(self, trial: Callable[[], tuple[Any, ...]], expected: list[Outcome]) -> None:
        """They must first play `trial`, a request, with the outcomes that it has had here."""
        from joblib import cpu_count  # it knows of affinity, and of a container's quota

        self._has_decided = True
        if not (count := min(cpu_count(), _MOST_PROCESSES) - 1):
            return
        try:
            setup, request = self._setup(), trial()
        except Exception as error:
            self.dismiss(error)
            return
        self._helpers, self.count = RemotePlayers(Helper, setup, count), count
        trials = [self._helpers.submit(*request) for _ in range(count)]
        self._trials, self._expected = self._helpers.started + trials, expected

    @property
    def is_ready(self) -> bool:
        if self._trials and all(trial.done() for trial in self._trials):
            trials, self._trials = self._trials, []
            if error := next(filter(None, (trial.exception() for trial in trials)), None):
                self.dismiss(error)
            for trial in trials[self.count :] if self.count else ():
                if self.count and not all(map(Outcome.is_like, trial.result()[0], self._expected)):
                    self.dismiss(SojournError("a seed plays otherwise in another process"))
        return bool(self.count) and not self._trials

    def submit(self, *request: Any) -> Future[Any]:
        assert self._helpers
        return self._helpers.submit(*request)

    def result_or(self, future: Future[Any], redo: Callable[[], Any]) -> Any:
        """`future` is done. An error that is the model's own comes again from `redo`."""
        failure = None if future.cancelled() else future.exception()
        if future.cancelled() or failure or not self.is_ready:
            result = redo()
            if failure and self.count:
                self.dismiss(failure)
            return result
        result, warnings = future.result()
        for message in warnings:
            warn(message)
        return result

    def dismiss(self, reason: BaseException) -> None:
        self.close()
        cause = str(reason).strip().splitlines()[-1].partition("; ")[0]
        warn(
            f"this goes on in one process, with the same result, because {cause}; "
            "to choose the number of processes yourself, give --workers N, or 0 for none"
        )

    def close(self) -> None:
        helpers, self._helpers, self.count, self._trials = self._helpers, None, 0, []
        if helpers:
            helpers.close(patience=0)
