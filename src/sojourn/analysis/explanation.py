"""The result of `explain`: a tree, what it loses, and what the policy goes by."""

from __future__ import annotations

import os
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from sojourn.analysis.comparison import Comparison
from sojourn.analysis.explaining.search import is_unsure, is_within
from sojourn.analysis.explaining.tree import Line, leaves_in_words
from sojourn.core.errors import InputError
from sojourn.core.estimate import Estimate
from sojourn.core.publish import publish
from sojourn.core.text import format_table, printable
from sojourn.spaces.actors import Rule

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from sojourn.analysis.explaining.maps import ActionMap

POLICY, TREE = "the policy", "the tree"
_KINDS = (".py", ".html", ".htm", ".png", ".svg", ".pdf")
_FIRST_LINE = (
    "# Written by Sojourn's explain. Remove this line, and it will never replace this file."
)
_FEATURES_SHOWN = 10


@dataclass(frozen=True, repr=False)
class Explanation:
    """What a policy does, as a small decision tree. Print it for the tree and what it loses.

    Attributes:
        rule: the tree, as a function `(obs, mask) -> action`.
        source: that function's Python code, which has no imports.
        leaves: how many cases the tree tells apart.
        importance: each feature's share in the policy's choices, by name, the largest first.
        agreement: how often the tree chooses as the policy does, where more than one action is
            allowed. None if actions are purely continuous.
        comparison: "the policy" and "the tree", on scenarios that had no part in making the tree.
    """

    rule: Rule
    source: str
    leaves: int
    importance: dict[str, float]
    agreement: float | None
    comparison: Comparison
    lines: list[Line]
    losses_by_size: dict[int, Estimate]  # on the scenarios that chose the size
    allowed_loss: float
    examples: int
    action_map: ActionMap | None
    notes: list[str]

    kind: ClassVar[str] = "tree"
    size_in_words = staticmethod(leaves_in_words)

    @classmethod
    def stand_in(cls) -> str:
        """Its name in `comparison`."""
        return f"the {cls.kind}"

    @property
    def loss(self) -> Estimate:
        """How much worse the tree does than the policy, with its 95% interval."""
        better, worse = (POLICY, self.stand_in())[:: self.comparison.criterion.sign]
        return self.comparison.difference(better, worse)

    @property
    def measure(self) -> str:
        return self.comparison.units.label(self.comparison.criterion.column)

    @property
    def is_as_good(self) -> bool:
        """Whether it loses little, and keeps the limits as well as the policy does."""
        loss, allowed, name = self.loss, self.allowed_loss, self.stand_in()
        is_close = is_within(loss, allowed) and not is_unsure(loss, allowed)
        return is_close and not (self.comparison.failures(name, POLICY) or self._breaks_a_limit)

    @property
    def _breaks_a_limit(self) -> bool:
        return self.comparison.status(self.stand_in()) == "broken" != self.comparison.status(POLICY)

    @property
    def headline(self) -> str:
        if self.comparison.is_ahead(self.stand_in(), POLICY):
            result = "does better than"
        elif self._breaks_a_limit:
            result = "breaks a limit, unlike"
        elif self.is_as_good:
            result = "does about as well as"
        elif self.loss.low > self.allowed_loss and not self.comparison.failures(
            self.stand_in(), POLICY
        ):
            result = "falls short of"
        else:
            result = "may fall short of"
        return f"A {self.kind} of {self.size_in_words(self.leaves)} {result} the policy"

    @property
    def verdict(self) -> str:
        """What the tree loses, in words."""
        comparison, loss, name = self.comparison, self.loss, self.stand_in()
        count = comparison.scenarios
        where = f"On {count:,} fresh scenario{'s' * (count > 1)} its {self.measure} is"
        own, original = comparison.mean(name), comparison.mean(POLICY)
        if not comparison.wins(POLICY, name) + comparison.wins(name, POLICY) and loss.mean == 0:
            return f"{where} the same as the policy's in every one, and {own} on average."
        gap = loss if loss.mean >= 0 else Estimate(-loss.mean, -loss.high, -loss.low)
        share = f", or {gap.mean / abs(original.mean):.1%}" if gap.mean < abs(original.mean) else ""
        kind = "gain" if loss.mean < 0 else "loss"
        return f"{where} {own}, and the policy's is {original}: a {kind} of {gap}{share}."

    @property
    def main_features(self) -> dict[str, float]:
        shares = list(self.importance.items())[:_FEATURES_SHOWN]
        return {name: share for name, share in shares if share >= 0.005}

    def plot(self) -> Figure:
        """The policy's action over the two features that matter most, as a Matplotlib figure."""
        if self.action_map is None:
            raise InputError("a choice among candidates has no map; save a .py or an .html file")
        return self.action_map.draw(range(self.action_map.panels))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the rule (.py), a report (.html) or the map (.png, .svg or .pdf)."""
        from sojourn.pictures import save_figure

        path = explanation_path(path)
        if path.suffix.lower() == ".py":
            about = f"{self.headline} on {self.comparison.setup}. {self.verdict}"
            comments = [f"# {line}" for line in textwrap.wrap(printable(about), 96)]
            # Python would take an encoding from a comment on the second line, so that is blank.
            text = "\n".join([_FIRST_LINE, "#", *comments, "", "", self.source])
            with publish(path, overwrite=True) as draft:
                draft.write_text(text, "utf-8")
        elif path.suffix.lower() in (".html", ".htm"):
            self._save_page(path)
        else:
            save_figure(self.plot(), path)

    def _save_page(self, path: Path) -> None:
        from sojourn.pictures import as_data_url

        drawn = self.action_map
        self.comparison.save_page(
            path,
            "explanation.html",
            explanation=self,
            notes=self.notes,
            # A picture for each panel, so that they stack on a phone.
            maps=drawn and [as_data_url(drawn.draw([i])) for i in range(drawn.panels)],
            losses={
                self.size_in_words(size) + " (chosen)" * (size == self.leaves): loss
                for size, loss in self.losses_by_size.items()
            },
        )

    def to_data(self) -> dict[str, Any]:
        return {
            "verdict": f"{self.headline}. {self.verdict}",
            "leaves": self.leaves,
            "loss": self.loss._asdict(),
            "allowed_loss": self.allowed_loss,
            "agreement": self.agreement,
            "importance": self.importance,
            "source": self.source,
            "sizes": [{"leaves": n, "loss": x._asdict()} for n, x in self.losses_by_size.items()],
            "comparison": self.comparison.to_data(),
            "notes": self.notes,
        }

    def __repr__(self) -> str:
        tree = "\n".join(
            printable(f"{'    ' * depth}{condition}: {action}".rstrip())
            for depth, condition, action in self.lines
        )
        shares = [[name, f"{share:.0%}"] for name, share in self.main_features.items()]
        importance = format_table([["feature", "importance"], *shares]) * bool(shares)
        notes = "\n".join(f"note: {printable(note)}" for note in self.notes)
        verdict = f"{self.headline}. {self.verdict}"
        if self.agreement is not None:
            verdict += f" It makes the policy's choice {self.agreement:.0%} of the time."
        verdict = " ".join([verdict, *self.comparison.sentences_on_limits])
        parts = tree, importance, self.comparison.means_as_text(), notes, printable(verdict)
        return "\n\n".join(filter(None, parts))


class FormulaExplanation(Explanation):
    """For a choice among candidates: a priority formula, whose terms `leaves` counts."""

    kind = "formula"

    @staticmethod
    def size_in_words(count: int) -> str:
        return f"{count} term{'s' * (count != 1)}"


def explanation_path(path: str | os.PathLike[str]) -> Path:
    """Ask before long work too, so that a wrong name does not waste it."""
    path = Path(path).expanduser()
    if path.suffix.lower() not in _KINDS:
        raise InputError(
            f"{path} must end in .py for the rule, .html for a report, "
            "or .png, .svg or .pdf for the map"
        )
    is_code = path.suffix.lower() == ".py" and path.exists()
    if is_code and not (path.is_file() and path.read_bytes().startswith(_FIRST_LINE.encode())):
        raise InputError(f"{path} exists, and was not written by explain; choose another name")
    return path
