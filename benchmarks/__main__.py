"""`python -m benchmarks [NAME...]` runs benchmarks, and writes their rows to docs/results.md.

It prints those rows, and then a line of JSON for the first row of each benchmark.
"""

import importlib
import json
import os
import sys
import tempfile
from pathlib import Path

from benchmarks import table

NAMES = (
    "train_c4",
    "train_fpn",
    "train_mixed",
    "predict",
    "student",
    "evaluate",
    "cake",
    "lvis",
    "teachers",
    "teacher_quality",
    "readers",
    "ingest",
)
WITHOUT_MODEL = ("evaluate", "readers", "ingest")
TEACHER_BENCHMARKS = ("teachers", "teacher_quality")


def describe_environment(name: str) -> table.Environment:
    """Return the hardware and the precision with which the benchmark `name` runs."""
    if name in WITHOUT_MODEL:
        return table.describe_cpu_environment()
    is_teacher = name in TEACHER_BENCHMARKS
    return table.describe_model_environment(is_teacher=is_teacher, uses_int8=is_teacher or name == "student")


def main(names: list[str], results_path: Path = table.RESULTS_PATH) -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("PYTHONWARNINGS", "ignore")  # detectron2 raises several in each process
    unknown_names = [name for name in names if name not in NAMES]
    if unknown_names:
        sys.exit(f"There is no benchmark '{unknown_names[0]}'. Choose from {', '.join(NAMES)}.")
    first_rows = {}
    all_lines = []
    for name in names:
        print(f"Running {name}", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            rows = importlib.import_module(f"benchmarks.{name}").run(Path(scratch))
        lines = table.format_rows(name, rows, describe_environment(name))
        table.write_benchmark_lines(results_path, name, lines)
        first_rows[name] = rows[0]
        all_lines += lines
    print(f"\n{table.format_table(table.HEADER, all_lines)}\n\nWrote these rows to {results_path}.")
    for name, row in first_rows.items():
        print(json.dumps({"name": name, "ours": row.seconds, "baseline": row.baseline_seconds, "ratio": row.ratio}))


if __name__ == "__main__":
    main(sys.argv[1:] or list(NAMES))
