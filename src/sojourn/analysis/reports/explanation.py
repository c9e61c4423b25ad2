"""What the report of an explanation shows."""

import os

from sojourn.analysis.explanation import Explanation
from sojourn.analysis.reports.comparison import values_of
from sojourn.pictures import as_data_url
from sojourn.reports.page import save_report


def save_explanation(explanation: Explanation, path: str | os.PathLike[str]) -> None:
    action_map = explanation.action_map
    values = values_of(explanation.comparison) | {
        "explanation": explanation,
        "notes": [f"{note}." for note in explanation.notes],
        # A picture for each panel, so that they stack on a phone.
        "maps": action_map
        and [as_data_url(action_map.draw([i])) for i in range(action_map.panels)],
        "losses": {
            explanation.size_in_words(size) + " (chosen)" * (size == explanation.leaves): loss
            for size, loss in explanation.losses_by_size.items()
        },
    }
    save_report(path, __package__, "explanation.html", **values)
