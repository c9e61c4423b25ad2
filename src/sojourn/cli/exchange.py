from pathlib import Path
from typing import Annotated

from typer import Argument

from sojourn.cli.options import EncoderName, Gamma, HalfLife, RunPath, option
from sojourn.cli.show import print_summary
from sojourn.core.errors import unknown_name
from sojourn.core.text import printable


def export(
    run_path: RunPath,
    to: Annotated[str, option("FORMAT", "minari or onnx.")],
    out: Annotated[
        str | None,
        option("WHERE", "For minari: a dataset id such as me/shop-v0, or a folder such as ./shop."),
    ] = None,
    encoder: EncoderName = None,
) -> None:
    """Write a run in another format."""
    from sojourn.training.run import open_run

    run = open_run(run_path)
    if to == "minari":
        from sojourn.interop.minari import export_minari

        print(printable(export_minari(run._reader, out)))
    elif to == "onnx":
        from sojourn.interop.onnx import export_onnx

        path = Path(out) if out else run.path.with_suffix(".onnx")
        export_onnx(run.policy(encoder=encoder)._network, path)
        print(f"Wrote {printable(path)}")
    else:
        raise unknown_name("format", to, ["minari", "onnx"])


def import_(
    source: Annotated[
        str,
        Argument(
            metavar="SOURCE", help="A Minari dataset (id or folder), or a Snake Lab database."
        ),
    ],
    out: Annotated[Path, option("RUN", "The run file to create.")],
    gamma: Gamma = None,
    half_life: HalfLife = None,
) -> None:
    """Make a run file from data recorded elsewhere."""
    from sojourn.core.discount import choose_gamma
    from sojourn.training.run import open_run

    gamma = None if gamma is half_life is None else choose_gamma(gamma, half_life)
    if Path(source).is_file():
        from sojourn.interop.snake_lab import import_snake_lab

        import_snake_lab(Path(source), out, gamma)
    else:
        from sojourn.interop.minari import import_minari

        import_minari(source, out, gamma)
    print_summary(open_run(out), brief=True)
