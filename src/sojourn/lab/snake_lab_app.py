"""What the buttons and the form of AI Snake Lab's own terminal client mean, and what it shows."""

from collections import defaultdict

from sojourn.lab import classic
from sojourn.lab.controller import Action, Controller
from sojourn.lab.protocol import ALL_SNAKE_LAB_APPS, Command, Message, State

# Its form knows nothing of the run. It opens with these, and Start sends the whole of it.
_UNTOUCHED_FORM: dict[str, float | str] = {
    "learning_rate": 3e-5,
    "epsilon_initial": 0.99,
    "epsilon_decay": 0.95,
    "epsilon_min": 0.1,
    "mem_type": "random_game",
    "move_delay": "0.01",
}
# After Stop or Reset it offers Start, so training must still be there.
_BUTTONS: dict[Command, list[Action]] = {"stop": ["hold"], "reset": ["reset", "hold"]}
_MEMORY_NAMES = {replay: name for name, replay in classic.MEMORIES.items()} | {"none": "none"}


class SnakeLabApps:
    """They change their screens without waiting for an answer, so each is told the outcome."""

    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._forms: dict[str, dict[str, float | str]] = defaultdict(_UNTOUCHED_FORM.copy)
        self._told: object = None
        self._path = controller.config.path

    @property
    def state(self) -> State:
        return "stopped" if self._controller.is_held else self._controller.state

    def hear(self, request: Message) -> list[Action] | None:
        """What an order comes to, or None if it is an ordinary request."""
        self._told = None
        if request.elem == "cmd":
            command: Command = request.read(Command)
            return _BUTTONS.get(command, [command])
        if request.elem not in classic.SETTINGS:
            return None
        form, value = self._forms[request.client], request.read(float | str)
        is_edited, form[request.elem] = value != form[request.elem], value
        return [classic.changes_in(request)] if is_edited else []

    def corrections(self, audience: object) -> classic.Outgoing:
        """The true state and settings, if they or the `audience` changed since the last call."""
        controller, state = self._controller, self.state
        if controller.config.path != self._path:  # Reset clears its plots, but not these
            self._path = controller.config.path
            yield "cur_highscore", (ALL_SNAKE_LAB_APPS, 0)
            yield from [("score", "0"), ("epoch", "0"), ("runtime", "0s")]
        if (facts := (state, controller.settings, controller.move_delay, audience)) == self._told:
            return
        self._told = facts
        if state == "paused":  # straight from "stopped", it would hide both Start and Resume
            yield "cur_sim_state", (ALL_SNAKE_LAB_APPS, "running")
        yield "cur_sim_state", (ALL_SNAKE_LAB_APPS, state)

        settings = controller.settings.as_data()
        rate = settings.get("learning_rate")
        model = controller.config.algo + (f" lr {rate:.2g}" if isinstance(rate, float) else "")
        memory = _MEMORY_NAMES.get(str(settings.get("replay", "none")), "N/A")
        # Start writes the form over these labels, and only a value that differs redraws one.
        yield from [("model_type", ""), ("mem_type", "adaptive"), ("move_delay", "")]
        yield from [("model_type", model), ("mem_type", memory)]
        yield "move_delay", f"{controller.move_delay:g}"
