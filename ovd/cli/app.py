"""The `ovd` command. Each one imports its own work, so that `--help` answers at once."""

import json
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

import ovd
from ovd.pipeline.runtime import layout
from ovd.pipeline.runtime.startup import exit_on_user_error

if TYPE_CHECKING:
    from ovd.project.data_settings import PathOptions

app = typer.Typer(
    help="Train an open-vocabulary detector on your images.",
    epilog="Example: ovd init my-project --data ~/images --novel cat,umbrella && cd my-project && dvc repro",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
imports, exports = (typer.Typer(no_args_is_help=True, rich_markup_mode=None) for _ in range(2))
app.add_typer(
    imports, name="import", help="Bring in what other tools made.", epilog="Example: ovd import proposals x.json"
)
app.add_typer(
    exports, name="export", help="Write labels or a model for other tools.", epilog="Example: ovd export onnx"
)

PRESETS = ", ".join(sorted(file.stem for file in layout.PRESETS.glob("*.yaml")))
FINAL = layout.MODELS / "final"
NAMES = "between commas. Synonyms follow a name after =, as in sofa=couch."

Data = Annotated[Path | None, Option(help="A directory of images and their labels, or one annotation file.")]
Novel = Annotated[str | None, Option(help=f"Classes to find without boxes, {NAMES}")]
Classes = Annotated[str | None, Option(help=f"Any classes in place of the model's, {NAMES}")]
Model = Annotated[Path, Option(help="A model's directory.")]
MinScore = Annotated[
    float | None, Option(min=0, max=1, help="A detection must score above this. By default, its class's threshold.")
]
PATTERN = "A path or pattern within the data; may be repeated."
Include = Annotated[list[str] | None, Option(metavar="PATH", help=f"Read it although ovd would ignore it. {PATTERN}")]
Exclude = Annotated[list[str] | None, Option(metavar="PATH", help=f"Ignore it. {PATTERN}")]
Background = Annotated[
    list[str] | None, Option(metavar="SOURCE", help="Its images without a box show none of its classes.")
]
Unfinished = Annotated[list[str] | None, Option(metavar="SOURCE", help="Its images without a box are not labeled yet.")]
Json = Annotated[bool, Option("--json", help="Print JSON, and nothing else, on standard output.")]


class Parent(StrEnum):
    base = "base"
    rkd = "rkd"


IdScheme = Literal["id", "name", "from-0", "from-1"]
BoxFormat = Literal["xywh", "xyxy", "yxyx", "cxcywh"]
ID_SCHEMES = "the label file's ids, names, or positions counted from 0 or 1. Needed only where that is ambiguous."


class LabelFormat(StrEnum):
    coco = "coco"
    yolo = "yolo"


@app.command(epilog="Example: ovd init my-project --data ~/images --novel cat,umbrella")
def init(
    directory: Annotated[Path, Argument(metavar="DIR", help="Where the project goes. No file in it is overwritten.")],
    preset: Annotated[str | None, Option(help=f"{PRESETS}. By default quick with --data, and else demo.")] = None,
    data: Data = None,
    novel: Novel = None,
    include: Include = None,
    exclude: Exclude = None,
    background: Background = None,
    unfinished: Unfinished = None,
) -> None:
    """Make a new git and DVC project."""
    from ovd.project.init import create_project

    options = _build_path_options(include, exclude, background, unfinished)
    create_project(directory, preset or ("quick" if data else "demo"), data=data, novel=novel, options=options)


@app.command(epilog="Example: ovd use quick --data ~/images --novel cat,umbrella")
def use(
    preset: Annotated[str | None, Argument(help=f"{PRESETS}. Without one, only the data's settings change.")] = None,
    data: Data = None,
    novel: Novel = None,
    include: Include = None,
    exclude: Exclude = None,
    background: Background = None,
    unfinished: Unfinished = None,
) -> None:
    """Change the preset, the data or the classes in params.yaml, and print what that replaces."""
    from ovd.project.use import change_settings

    options = _build_path_options(include, exclude, background, unfinished)
    change_settings(preset, data=data, novel=novel, options=options)


@app.command(epilog="Example: ovd check ~/images --novel cat")
def check(
    path: Annotated[Path | None, Argument(help="A directory or an annotation file. By default this project's.")] = None,
    novel: Novel = None,
    include: Include = None,
    exclude: Exclude = None,
    background: Background = None,
    unfinished: Unfinished = None,
    as_json: Json = False,
) -> None:
    """Read a data set, and print its sources, what is ignored, its split and every problem."""
    from ovd.pipeline.datasets.summary import format_summary

    summary = ovd.check_dataset(
        path, novel=novel, **_build_path_options(include, exclude, background, unfinished)._asdict()
    )
    print(json.dumps(summary, indent=1) if as_json else format_summary(summary))
    if not summary["usable"]:
        raise typer.Exit(1)


@app.command(epilog="Example: ovd validate && dvc repro")
def validate() -> None:
    """Check params.yaml and the files that it names."""
    from ovd.pipeline.preflight.settings import load_checked_settings

    load_checked_settings(hash_files=True)
    print(f"{layout.PARAMS} is valid.")


@app.command(epilog="Example: ovd results")
def results() -> None:
    """Print the scores of the last run, and where its report is."""
    from ovd.pipeline.reporting import results_table

    print(results_table.format_results())


@app.command(epilog="Example: ovd predict street.jpg ~/new-images --classes 'cat,traffic cone' --out found")
def predict(
    images: Annotated[list[Path], Argument(help="Image files, and directories to search.")],
    out: Annotated[Path, Option(help="The directory for predictions.json and the drawn images.")],
    classes: Classes = None,
    model: Model = FINAL,
    min_score: MinScore = None,
    draw: Annotated[bool, Option(help="Whether to write the drawn images.")] = True,
    tile_size: Annotated[int | None, Option(help="In pixels; 0 for whole images. By default the model's.")] = None,
) -> None:
    """Find objects in images."""
    from ovd.cli.predict import predict_files

    predict_files(images, out, model=model, classes=classes, min_score=min_score, draw=draw, tile_size=tile_size)


@app.command(epilog="Example: ovd evaluate --data ~/lvis/lvis_v1_val.json --model weights/lvis_ovd_rkd")
def evaluate(
    data: Annotated[Path, Option(help="A directory of images and their labels, or one annotation file.")],
    model: Annotated[Path | None, Option(help=f"A model's directory. By default {FINAL}.")] = None,
    predictions: Annotated[Path | None, Option(help="A COCO results file, in place of a model.")] = None,
    min_score: Annotated[float | None, Option(min=0, max=1, help="By default that of the model's preset.")] = None,
    image_ids: Annotated[IdScheme | None, Option(help=f"What each image_id is: {ID_SCHEMES}")] = None,
    class_ids: Annotated[IdScheme | None, Option(help=f"What each category_id is: {ID_SCHEMES}")] = None,
    box_format: Annotated[BoxFormat | None, Option(help="What each bbox is. By default COCO's xywh.")] = None,
    include: Include = None,
    exclude: Exclude = None,
    background: Background = None,
    unfinished: Unfinished = None,
    as_json: Json = False,
) -> None:
    """Score a model or a results file on any data set, with that set's classes and protocol."""
    from ovd.pipeline.reporting import results_table

    metrics = ovd.evaluate(
        data,
        model=model,
        predictions=predictions,
        min_score=min_score,
        image_ids=image_ids,
        class_ids=class_ids,
        box_format=box_format,
        **_build_path_options(include, exclude, background, unfinished)._asdict(),
    )
    name = (predictions or model or FINAL).name
    print(json.dumps(metrics, indent=1) if as_json else results_table.format_table({name: metrics}))


@exports.command(epilog="Example: ovd export labels --format yolo --draw --out to-correct")
def labels(
    out: Annotated[Path, Option(help="A new or empty directory.")] = Path("exports/labels"),
    kind: Annotated[LabelFormat, Option("--format")] = LabelFormat.coco,
    draw: Annotated[bool, Option("--draw", help="Also write the images with their boxes drawn.")] = False,
) -> None:
    """Write the pseudo-labels with their images, to correct in CVAT or Label Studio. It trains at most base."""
    from ovd.project.export_labels import export_labels

    export_labels(out, kind, draw=draw)


@exports.command(epilog="Example: ovd export onnx --classes cat,dog --out pets.onnx")
def onnx(
    out: Annotated[Path, Option(help="The file to write.")] = Path("exports/model.onnx"),
    classes: Classes = None,
    model: Model = FINAL,
    min_score: MinScore = None,
    tile_size: Annotated[int | None, Option(help="0 exports a model with tiles as a graph for one tile.")] = None,
) -> None:
    """Write a model with its classes as one file that onnxruntime runs."""
    from ovd.project import class_names

    ovd.export_onnx(
        out,
        tile_size=tile_size,
        model=model,
        classes=None if classes is None else class_names.parse_class_names(classes),
        min_score=min_score,
    )


@imports.command(epilog="Example: ovd import proposals ~/coco_props && dvc repro")
def proposals(
    source: Annotated[Path, Argument(help="The directory of OC-OVD's released pickles, or a COCO results file.")],
    name: Annotated[str | None, Option(help="Of the directory in imports/. By default the source's.")] = None,
) -> None:
    """Train from boxes that were made elsewhere, in place of running a proposer."""
    from ovd.project.import_proposals import import_proposals

    import_proposals(source, name)


@imports.command(epilog="Example: ovd import checkpoint coco_ovd_rkd.pth --as rkd && dvc repro")
def checkpoint(
    file: Annotated[Path, Argument(help="One of the .pth files that OC-OVD's authors released.")],
    out: Annotated[
        Path | None, Option(help="The model's directory. By default in weights/, named as the file.")
    ] = None,
    stands_for: Annotated[Parent | None, Option("--as", help="Also use it in place of training that model.")] = None,
) -> None:
    """Convert a released checkpoint into a model, without running any code in it."""
    from ovd.project.import_checkpoint import import_checkpoint

    import_checkpoint(file, out, stands_for)


@app.command(epilog="Example: ovd upgrade && dvc repro")
def upgrade() -> None:
    """Bring this project's stages and settings up to the installed ovd."""
    from ovd.project.upgrade import upgrade_project

    upgrade_project()


@app.command(epilog="Example: ovd setup")
def setup() -> None:
    """Install what PyPI lacks, detectron2 and the demo's font, from conda-forge."""
    from ovd.installer.setup import install_missing_packages

    install_missing_packages()


def _build_path_options(*patterns: list[str] | None) -> "PathOptions":
    from ovd.project.data_settings import PathOptions

    return PathOptions(*(option_patterns or () for option_patterns in patterns))


def main() -> None:
    """Run the `ovd` command on `sys.argv`, and exit with a message on a user error."""
    with exit_on_user_error():
        app()
