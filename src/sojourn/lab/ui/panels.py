"""The run in words and numbers: the top line, the figures and the table of high scores."""

from rich.table import Table
from rich.text import Text
from textual.widgets import DataTable, Static

from sojourn.core.text import format_runtime, printable
from sojourn.lab.client import Client, History
from sojourn.lab.ui.plots import MEAN_OF
from sojourn.lab.ui.text import count, number, plain

_BADGES = {"running": "#7fe06e", "paused": "#f0c674", "stopped": "#ff7b86", "file": "#61afef"}
_TABLE_ROWS = 200
_MOST_KPIS, _KPI_LABEL_LENGTH = 5, 10


class TopLine(Static):
    def follow(self, client: Client) -> None:
        status, trouble = client.status, client.trouble
        if trouble or not status:
            state, about = "offline", plain(trouble or "opening")
        else:
            state = "file" if client.is_browsing else status.state
            about = plain(f"{status.env} · {status.algo or 'data'} · {status.name}")
        line = Table.grid(expand=True, padding=(0, 1))
        line.add_column(no_wrap=True, width=9)
        line.add_column(ratio=1, no_wrap=True)
        line.add_column(no_wrap=True)
        badge = Text(f"{state.upper():^9}", f"bold #10141c on {_BADGES.get(state, '#9aa5b5')}")
        watchers = client.roster.clients if client.roster and not trouble else 0
        line.add_row(badge, about, Text(f"{watchers} watching " if watchers > 1 else "", "dim"))
        self.update(line, layout=False)


class Figures(Static):
    def follow(self, client: Client, move_delay: float) -> None:
        if not (status := client.status):
            return
        history, settings = client.history, status.settings
        scores, losses = history.scores.y[-MEAN_OF:], history.losses.y
        rate = settings.get("learning_rate")
        figures = {
            "mean": number(sum(scores) / len(scores)) if scores else "-",
            "best": number(history.records[-1][1]) if history.records else "-",
            "episodes": count(n) if (n := status.cursor.scores) >= 1e6 else f"{n:,}",
            "time": format_runtime(status.seconds),
            "decisions": count(status.decisions),
            "speed": f"{count(round(status.rate))}/s" if client.is_live else "-",
            "loss": f"{losses[-1]:.3g}" if losses else "-",
            "l. rate": f"{rate:.3g}" if isinstance(rate, float) else "-",
        }
        if status.reward_rate is not None:
            figures = {"rate": f"{status.reward_rate:.4g}"} | figures
        if status.epsilon is not None:
            figures |= {"epsilon": f"{status.epsilon:.3f}"}
        if status.progress:
            figures |= {"budget": f"{status.progress:.0%}"}
        figures |= {"delay": f"{count(1000 * move_delay)} ms"}
        for name, mean in list(status.kpis.items())[:_MOST_KPIS]:
            if len(label := printable(name)) > _KPI_LABEL_LENGTH:
                label = label[: _KPI_LABEL_LENGTH - 1] + "…"
            figures[label + " " * (label in figures)] = "-" if mean is None else number(mean)
        before, text = str(self.content), _in_columns(figures, self.size.width)
        if text.plain != before:
            self.update(text, layout=not before or text.plain.count("\n") != before.count("\n"))


def _in_columns(figures: dict[str, str], width: int) -> Text:
    columns = 2 if width < 72 else 4
    room = (width + 2) // columns - 2
    cells = [
        Text.assemble((label, "dim"), (value.rjust(room - len(label)), "bold"))
        for label, value in figures.items()
    ]
    rows = (Text("  ").join(cells[at : at + columns]) for at in range(0, len(cells), columns))
    return Text("\n", no_wrap=True, overflow="crop").join(rows)


class RecordTable(DataTable[Text]):
    """The best first. Each row's key is the number of its episode."""

    def __init__(self) -> None:
        super().__init__(cursor_type="row", id="table")
        self.border_title, self.border_subtitle = "High scores", "Enter replays"
        self._drawn: object = None

    def on_mount(self) -> None:
        for label, width in (("score", 8), ("episode", 10), ("time", 8)):
            self.add_column(Text(label, justify="right"), width=width)

    def follow(self, history: History) -> None:
        if (state := (history.run, len(history.records))) == self._drawn:
            return
        self._drawn = state
        # The cursor stays with its game as new records push it down, unless it is at the top.
        chosen = self.ordered_rows[self.cursor_row].key if self.cursor_row > 0 else None
        self.clear()
        records = {record[0]: record for record in history.records[-_TABLE_ROWS:]}
        for episode, score, runtime in reversed(records.values()):
            cells = plain(number(score), "bold"), plain(f"{episode:,}"), plain(runtime)
            for cell in cells:
                cell.justify = "right"
            self.add_row(*cells, key=str(episode))
        if chosen is not None and chosen in self.rows:
            self.move_cursor(row=self.get_row_index(chosen))
