"""Making and saving Matplotlib figures, without pyplot and its global state."""

import base64
import io
from pathlib import Path

from matplotlib.figure import Figure

from sojourn.core.errors import InputError
from sojourn.core.publish import publish


class Picture(Figure):
    """A figure that a notebook shows whether or not pyplot has been set up."""

    def __init__(self, width: float, height: float) -> None:
        super().__init__(figsize=(width, height), dpi=130, layout="constrained")

    def _repr_png_(self) -> bytes:
        return _as_png(self)


def as_data_url(figure: Figure) -> str:
    """For the `src` of an image in a page that needs no other file."""
    return "data:image/png;base64," + base64.b64encode(_as_png(figure)).decode()


def save_figure(figure: Figure, path: Path) -> None:
    kinds = figure.canvas.get_supported_filetypes().keys() - {"pgf"}  # which needs LaTeX
    if (kind := path.suffix.lower()[1:]) not in kinds:
        raise InputError(f"{path} must end in the kind of picture to write: .png, .svg or .pdf")
    with publish(path, overwrite=True) as draft:
        figure.savefig(draft, format=kind)


def _as_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return buffer.getvalue()
