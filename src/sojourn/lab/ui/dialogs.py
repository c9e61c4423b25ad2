"""The settings form, and a yes-or-no question."""

from typing import Any, ClassVar

import msgspec
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Grid, Horizontal, Vertical
from textual.screen import ModalScreen
from textual.widgets import Button, Input, Label, Select

from sojourn.lab.protocol import Changes, Status
from sojourn.lab.ui.text import plain

_REPLAYS = ("uniform", "prioritized", "episode")
_CHOICES = ("algo", "replay")
_FIELDS = {
    "algo": ("Algorithm", "a change begins a new run"),
    "learning_rate": ("Learning rate", "above 0"),
    "epsilon_start": ("Epsilon start", "dqn; 0 to 1"),
    "epsilon_decay": ("Epsilon decay", "dqn; per 1,000 decisions"),
    "epsilon_floor": ("Epsilon floor", "dqn; 0 to 1"),
    "replay": ("Replay", "dqn"),
    "move_delay": ("Move delay", "seconds, 0 to 10"),
}


class SettingsForm(ModalScreen[Changes | None]):
    """Gives back what was changed, or for another algorithm all that it shows."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "dismiss(None)"),
        Binding("down", "app.focus_next"),
        Binding("up", "app.focus_previous"),
    ]

    def __init__(self, status: Status) -> None:
        super().__init__()
        current = status.settings | {"algo": status.algo, "move_delay": status.move_delay}
        self._algorithms = status.algorithms or {str(status.algo): list(status.settings)}
        self._options = {"algo": tuple(self._algorithms), "replay": _REPLAYS}
        self._before = {name: _as_text(current.get(name)) for name in _FIELDS}
        for name, options in self._options.items():
            self._before[name] = str(current[name]) if current.get(name) in options else options[0]

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog") as dialog:
            dialog.border_title = "Settings"
            dialog.border_subtitle = "Tab moves · Enter applies · Esc cancels"
            with Grid():
                for name, (label, hint) in _FIELDS.items():
                    yield Label(label)
                    yield self._field(name)
                    yield Label(hint, classes="hint")
            yield Label(id="complaint")
            with Horizontal():
                yield Button("Apply", "primary", id="apply", compact=True)
                yield Button("Cancel", action="screen.dismiss(None)", compact=True)

    def _field(self, name: str) -> Input | Select[str]:
        if name not in _CHOICES:
            return Input(self._before[name], "default", id=name, compact=True)
        options = [(plain(choice), choice) for choice in self._options[name]]
        return Select(options, value=self._before[name], allow_blank=False, id=name, compact=True)

    @on(Select.Changed, "#algo")
    def _offer_what_applies(self, event: Select.Changed) -> None:
        for name in _FIELDS.keys() - {"algo", "move_delay"}:
            field = self.query_one(f"#{name}")
            field.disabled = name not in self._algorithms[str(event.value)]
            if isinstance(field, Input):
                field.placeholder = "not used" if field.disabled else "default"

    @on(Input.Submitted)
    @on(Button.Pressed, "#apply")
    def _apply(self) -> None:
        changes: dict[str, Any] = {}
        is_new_run = self.query_one("#algo", Select).value != self._before["algo"]
        for field in (*self.query(Input), *self.query(Select)):
            name, text = str(field.id), str(field.value).strip()
            if field.disabled or (text == self._before[name] and not (is_new_run and text)):
                continue
            try:
                changes[name] = _as_value(name, text)
            except ValueError:
                label, hint = _FIELDS[name]
                complaint = f"{label} must be a number ({hint}), not {text!r}"
                self.query_one("#complaint", Label).update(plain(complaint))
                field.focus()
                return
        self.dismiss(Changes(**changes) if changes else None)


def _as_text(value: object) -> str:
    return f"{value:.10g}" if isinstance(value, float) else ""


def _as_value(name: str, text: str) -> object:
    if name in _CHOICES or (name == "epsilon_decay" and not text):
        return text or None
    if not 0 <= (value := float(text)) <= (1 if name.startswith("epsilon") else 1e9):
        raise ValueError(text)
    try:
        return getattr(msgspec.convert({name: value}, Changes), name)
    except msgspec.ValidationError:
        raise ValueError(text) from None


class Question(ModalScreen[bool]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("y,enter", "dismiss(True)"),
        Binding("n,escape", "dismiss(False)"),
    ]

    def __init__(self, title: str, words: str) -> None:
        super().__init__()
        self._title, self._words = title, words

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog") as dialog:
            dialog.border_title, dialog.border_subtitle = self._title, "y: yes · n: no"
            yield Label(self._words, id="question")
