"""Making and saving Matplotlib figures, without pyplot and its global state."""

import io
from pathlib import Path

from matplotlib.figure import Figure

from sojourn.core.errors import InputError


class Picture(Figure):
    """A figure that a notebook shows whether or not pyplot has been set up."""

    def __init__(self, width: float, height: float) -> None:
        super().__init__(figsize=(width, height), dpi=130, layout="constrained")

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def save_figure(figure: Figure, path: Path) -> None:
    if path.suffix.lower()[1:] not in figure.canvas.get_supported_filetypes():
        raise InputError(f"{path} must end in the kind of picture to write: .png, .svg or .pdf")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
