"""`ovd check`: what `ingest` would make of a data set, without a model or a project."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ovd.pipeline.config import presets, reader
from ovd.pipeline.datasets.reading import read_dataset, split_data_path
from ovd.pipeline.datasets.summary import summarize_dataset
from ovd.pipeline.datasets.tabulation import build_manifest
from ovd.pipeline.runtime import layout
from ovd.pipeline.runtime.errors import InputError
from ovd.project.data_settings import PathOptions, infer_class_split, parse_novel_option


def check_dataset(
    path: str | Path | None = None,
    *,
    novel: str | Sequence[str] | None = None,
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
    background: Sequence[str] = (),
    unfinished: Sequence[str] = (),
) -> dict[str, Any]:
    """Read a data set as `ingest` would, and return what `ovd check --json` prints.

    Args:
        path: A directory or one annotation file. By default, the data of the project in the working directory.
        novel: The novel classes, as a list or between commas. Synonyms follow a name after `=`.
        include: Paths or patterns within the data to read although ovd would ignore them.
        exclude: Paths or patterns to ignore.
        background: Sources whose images without a box show none of their classes.
        unfinished: Sources whose images without a box are not labeled yet.

    Returns:
        The counts, `sources`, `split` and `problems`. `usable` says whether `ingest` would accept the data.

    Raises:
        InputError: If `path` does not exist, or a name in `novel` looks mistyped.
    """
    options = PathOptions(include, exclude, background, unfinished)
    benchmark = "ws-ovd"
    if path is None:
        settings = reader.load_settings(layout.PARAMS)
        if settings.paths.data in layout.DEMO_DATA:
            raise InputError("This project draws its own scenes. Give a directory to check.")
        root = settings.paths.data
        config = settings.ingest
        benchmark = settings.benchmark
    else:
        root, only = split_data_path(Path(path))
        config = presets.get_default_ingest(only=only)
    config = options.apply_to(config, root)
    dataset = read_dataset(root, config)
    if novel is not None:
        config = config.model_copy(
            update=parse_novel_option(novel if isinstance(novel, str) else ",".join(novel), config.synonyms)
        )
    elif path is not None:
        config = config.model_copy(update=infer_class_split(dataset))
    return summarize_dataset(dataset, build_manifest(dataset, config, novel_tags=benchmark != "c-ovd"))
