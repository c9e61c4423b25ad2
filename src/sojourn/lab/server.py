from sojourn.training.loop import Watcher


class LabServer(Watcher):
    def __init__(self, router: str | None = None) -> None: ...
