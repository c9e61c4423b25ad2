"""The lab's screen: a game, the run's figures and plots, and keys to steer it."""

from typing import ClassVar

from textual import on
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.events import Resize
from textual.theme import Theme
from textual.widgets import Footer, Tab, Tabs

from sojourn.core.text import printable
from sojourn.lab.client import Client
from sojourn.lab.protocol import DEFAULT_MOVE_DELAY, Changes, Command
from sojourn.lab.ui.dialogs import Question, SettingsForm
from sojourn.lab.ui.game_selector import GameSelector
from sojourn.lab.ui.game_view import GameView
from sojourn.lab.ui.panels import Figures, RecordTable, TopLine
from sojourn.lab.ui.plots import MEAN_OF, LossPlot, RecordPlot, ScorePlot

_THEME = Theme(
    "sojourn",
    primary="#4a8fcb",
    accent="#7fe06e",
    warning="#f0c674",
    error="#ff7b86",
    foreground="#d5dce6",
    background="#0c0f15",
    surface="#0c0f15",
    panel="#1b2230",
)
_DELAYS = (0.0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)
_TABS = {"score": "1 Score", "highs": "2 Highs", "loss": "3 Loss", "table": "4 Table"}
_LARGE = (110, 34)


class Lab(App[None]):
    CSS_PATH = "lab.tcss"
    TITLE = "Sojourn"
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("space", "pause", "Pause"),
        Binding("space", "resume", "Resume"),
        Binding("s", "start", "Start"),
        Binding("s", "stop", "Stop"),
        Binding("r", "reset", "Reset"),
        Binding("e", "settings", "Settings"),
        Binding("plus,equals_sign", "speed(-1)", "Speed", key_display="+ -"),
        Binding("minus", "speed(1)", show=False),
        Binding("f", "finish_replay", "End"),
        Binding("escape", "leave_replay", "Live"),
        Binding("q", "quit", "Quit"),
        Binding("ctrl+c", "quit", show=False),
        *(Binding(str(key), f"show({tab!r})", show=False) for key, tab in enumerate(_TABS, 1)),
        Binding("right,tab", "turn_tab(1)", show=False, priority=True),
        Binding("left,shift+tab", "turn_tab(-1)", show=False, priority=True),
    ]

    def __init__(self, client: Client) -> None:
        super().__init__()
        self.client = client
        self.game_view, self.table = GameView(), RecordTable()
        self.top_line, self.figures = TopLine(), Figures()
        self.tabs = Tabs(*(Tab(label, id=f"{name}-tab") for name, label in _TABS.items()))
        self.plots = [
            ScorePlot(f"Score, with the mean of {MEAN_OF}", "score"),
            RecordPlot("High score", "highs"),
            LossPlot("Loss", "loss"),
        ]
        self.move_delay = self._served_delay = DEFAULT_MOVE_DELAY
        self.selector = GameSelector(client, self.game_view)
        self._situation: object = None

    def compose(self) -> ComposeResult:
        yield self.top_line
        with Horizontal():
            yield self.game_view
            with Vertical(id="side"):
                yield from (self.figures, self.tabs, self.plots[0])
                with Horizontal(id="pair"):
                    yield from (self.table, self.plots[1])
                yield self.plots[2]
        yield Footer()

    def on_mount(self) -> None:
        self.register_theme(_THEME)
        self.theme = _THEME.name
        self.figures.border_title = "Run"
        self.tabs.can_focus = False
        self.set_interval(1 / 30, self.catch_up)
        self.set_interval(0.5, self.redraw)

    def on_resize(self, event: Resize) -> None:
        width, height = event.size
        is_large = width >= _LARGE[0] and height >= _LARGE[1]
        self.screen_stack[0].set_class(is_large, "large").set_class(not is_large, "small")
        # The game view is as wide as the largest board of 20 that leaves room for the rest.
        scale = max(min((height - 10) // 10, width // 40), 2)
        self.game_view.styles.width = 20 * scale + 2
        self.game_view.board.styles.height = 10 * scale + 2 if is_large else "1fr"
        self.call_after_refresh(self.redraw)

    def catch_up(self) -> None:
        client = self.client
        client.poll()
        while client.notices:
            self.notify(printable(client.notices.popleft()), severity="warning", markup=False)
        self.selector.direct(self.move_delay)
        status = client.status
        if client.is_live and status and status.move_delay != self._served_delay:
            self.move_delay = self._served_delay = status.move_delay
        situation = client.state, client.history.run, self.selector.is_replaying, self.move_delay
        if situation != self._situation:
            self._situation = situation
            self.screen_stack[0].refresh_bindings()
            self.redraw()

    def redraw(self) -> None:
        self.top_line.follow(self.client)
        self.figures.follow(self.client, self.move_delay)
        self.table.follow(self.client.history)
        for plot in self.plots:
            plot.follow(self.client.history)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """A key works, and shows in the footer, only where it means something."""
        state, on_main_screen = self.client.state, len(self.screen_stack) == 1
        return {
            "pause": state == "running",
            "resume": state == "paused",
            "start": state == "stopped",
            "stop": state in ("running", "paused"),
            "reset": state is not None,
            "settings": state is not None,
            "finish_replay": self.selector.is_replaying,
            "leave_replay": self.selector.is_replaying,
            "turn_tab": on_main_screen,
        }.get(action, True)

    def action_pause(self) -> None:
        self.client.command("pause")

    def action_resume(self) -> None:
        self.client.command("resume")

    def action_start(self) -> None:
        self.client.command("start")

    def action_stop(self) -> None:
        self._ask("stop", "Save a checkpoint and stop training?")

    def action_reset(self) -> None:
        self._ask("reset", "Begin a new run, in a new file? This one is saved and kept.")

    def _ask(self, command: Command, question: str) -> None:
        def act(agreed: bool | None) -> None:
            if agreed:
                self.client.command(command)

        self.push_screen(Question(command.title(), question), act)

    def action_settings(self) -> None:
        def apply(changes: Changes | None) -> None:
            if changes:
                self.client.configure(changes)

        if self.client.status:
            self.push_screen(SettingsForm(self.client.status), apply)

    def action_speed(self, slower: int) -> None:
        nearest = min(range(len(_DELAYS)), key=lambda i: abs(_DELAYS[i] - self.move_delay))
        self.move_delay = _DELAYS[max(min(nearest + slower, len(_DELAYS) - 1), 0)]
        if self.client.is_live:
            self.client.configure(Changes(move_delay=self.move_delay))

    def action_show(self, tab: str) -> None:
        self.tabs.active = f"{tab}-tab"

    def action_turn_tab(self, by: int) -> None:
        names = list(_TABS)
        self.action_show(names[(names.index(self.tabs.active[:-4]) + by) % len(names)])

    @on(Tabs.TabActivated)
    def _reveal(self, event: Tabs.TabActivated) -> None:
        for name in _TABS:
            self.screen_stack[0].set_class(event.tab.id == f"{name}-tab", f"on-{name}")
        self.call_after_refresh(self.table.focus)
        self.call_after_refresh(self.redraw)

    @on(RecordTable.RowSelected)
    def _replay(self, event: RecordTable.RowSelected) -> None:
        self.selector.replay(int(event.row_key.value or 0))

    def action_finish_replay(self) -> None:
        self.game_view.skip_to_end()

    def action_leave_replay(self) -> None:
        self.selector.leave_replay()
