"""What `ovd check` says about a data set: its counts, its split, and the account of every file."""

from collections import Counter, defaultdict
from posixpath import basename, dirname
from typing import Any

from ovd.pipeline.datasets.problems import format_examples
from ovd.pipeline.datasets.records import UNLABELED, Dataset, ImageRecord
from ovd.pipeline.datasets.tabulation import Manifest
from ovd.pipeline.runtime.errors import format_bullets

IGNORED = "ignored"
MAX_LINES = 40  # of each kind in the printed account


def summarize_dataset(dataset: Dataset, manifest: Manifest) -> dict[str, Any]:
    """Return the JSON of `ovd check` for `dataset` and its `manifest`, which `docs/reference/data.md` describes."""
    train_counts, val_counts = (
        Counter(label for name in names for label in manifest.tables[name]["label"].to_pylist())
        for names in (("train_boxes", "held_out_boxes"), ("val_boxes",))
    )
    images = [image for source in dataset.sources for image in source.images]
    return {
        "images": len({image.path for image in images}),
        "boxes": sum(len(image.boxes) for image in images),
        "classes": manifest.counts["classes"],
        "usable": not dataset.problems.errors,
        "problems": [*dataset.problems.errors, *dataset.problems.warnings],
        "notes": dataset.problems.notes,
        "sources": [*_list_read_sources(dataset), *_list_ignored_paths(dataset)],
        "validation": manifest.split.origin,
        "split": {name: count for name, count in manifest.counts.items() if name != "classes"},
        "per_class": [
            {"class": label, "role": role, "train": train_counts[label], "val": val_counts[label]}
            for label, role in zip(
                *manifest.tables["classes"].select(["label", "role"]).to_pydict().values(), strict=True
            )
        ],
    }


def format_summary(summary: dict[str, Any]) -> str:
    """Return `summary`, the result of `summarize_dataset`, as text for the terminal."""
    title = "{images} images, {boxes} boxes and {classes} classes".format(**summary)
    counts = (f"{count} {name.replace('_', ' ')}" for name, count in summary["split"].items() if count)
    lines = [format_bullets(title, _format_sources(summary["sources"])), format_bullets("Split:", counts)]
    lines.append(f"Validation set: {summary['validation']}")
    for role in ("base", "novel", "unscored"):
        if names := [row["class"] for row in summary["per_class"] if row["role"] == role]:
            lines.append(f"{len(names)} {role} classes: {format_examples(names)}")
    unmeasured = [row["class"] for row in summary["per_class"] if not row["val"] and row["role"] != "unscored"]
    if not summary["split"]["val_images"]:
        lines.append("There are no validation boxes, so AP cannot be measured.")
    elif unmeasured:
        names_text = format_examples(unmeasured)
        lines.append(f"{len(unmeasured)} classes have no validation box, so their AP cannot be measured: {names_text}")
    lines += summary["notes"]
    lines.append(format_bullets("Problems:", summary["problems"]) if summary["problems"] else "No problems.")
    if not summary["usable"]:
        lines.append("This data cannot be used until they are fixed.")
    return "\n".join(lines)


def _list_read_sources(dataset: Dataset) -> list[dict[str, Any]]:
    """Unlabeled images get a row for each directory."""
    rows = []
    for source in dataset.sources:
        images_by_name: dict[str, list[ImageRecord]] = defaultdict(list)
        for image in source.images:
            images_by_name[f"{dirname(image.path) or '.'}/" if source.format == UNLABELED else source.name].append(
                image
            )
        for name, images in (
            images_by_name if source.images or source.format == UNLABELED else {source.name: []}
        ).items():
            rows.append(
                {
                    "name": name,
                    "format": source.format,
                    "images": len(images),
                    "boxes": sum(len(image.boxes) for image in images),
                    "splits": dict(Counter(image.split for image in images if image.split)),
                }
            )
    return rows


def _list_ignored_paths(dataset: Dataset) -> list[dict[str, Any]]:
    """The files of one directory that have one reason share a row."""
    groups = defaultdict(list)
    for path, reason in sorted(dataset.ignored.items()):
        groups[dirname(path), reason].append(path)
    return [
        {
            "name": paths[0] if len(paths) == 1 else f"{directory or '.'}/",
            "format": IGNORED,
            "images": 0,
            "boxes": 0,
            "reason": reason,
            "paths": paths,
        }
        for (directory, reason), paths in groups.items()
    ]


def _format_sources(rows: list[dict[str, Any]]) -> list[str]:
    lines: list[str] = []
    for kinds in ("label sources", UNLABELED, IGNORED):
        selected = [
            row
            for row in rows
            if (row["format"] if row["format"] in (UNLABELED, IGNORED) else "label sources") == kinds
        ]
        lines += map(_format_source, selected[:MAX_LINES])
        if len(selected) > MAX_LINES:
            lines.append(f"… and {len(selected) - MAX_LINES} more lines ({kinds}), which --json lists")
    return lines


def _format_source(row: dict[str, Any]) -> str:
    name = row["name"] if len(row["name"]) < 200 else f"{row['name'][:100]}…"
    if row["format"] == IGNORED:
        file_names = [basename(path) for path in row["paths"]]
        files = (
            f" {len(file_names)} files ({', '.join(file_names[:3])}{', …' * (len(file_names) > 3)})"
            if file_names[1:]
            else ""
        )
        return f"{name}: ignored{files}: {row['reason']}"
    splits = ", ".join(f"{count} {split}" for split, count in row["splits"].items())
    description = (
        f"{row['images']} unlabeled images"
        if row["format"] == UNLABELED
        else "{format}, {images} images, {boxes} boxes".format(**row)
    )
    return f"{name}: {description}" + f" ({splits})" * bool(splits)
