"""Formats the benchmarks' rows, and writes them between the markers of docs/results.md."""

import os
import platform
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

RESULTS_PATH = Path(__file__).parents[1] / "docs/results.md"
HEADER = ("Benchmark", "Work", "Baseline", "Hardware", "Precision", "Baseline, ms/image", "ovd, ms/image", "Ratio")


class Row(NamedTuple):
    """One comparison. Times are in seconds per image."""

    work: str
    baseline: str
    baseline_seconds: float
    seconds: float

    @property
    def ratio(self) -> float:
        return self.baseline_seconds / self.seconds


class Environment(NamedTuple):
    """What a measurement ran on, as the results page prints it."""

    hardware: str
    precision: str


def read_cpu_model() -> str:
    """Return the CPU's model name, or its architecture where the kernel reports no name."""
    match = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), flags=re.MULTILINE)
    return " ".join(match[1].split()) if match else platform.machine()


def describe_cpu_environment() -> Environment:
    """Return the environment of a benchmark that runs no model."""
    return Environment(f"{read_cpu_model()}, {os.process_cpu_count()} cores", "–")


def describe_model_environment(
    *, is_teacher: bool = False, uses_int8: bool = False, thread_count: int | None = None
) -> Environment:
    """Return the device and the precision that ovd selects for a model.

    Args:
        is_teacher: Whether the model is a teacher, which does not default to fp16 on any GPU.
        uses_int8: Whether the model has layers that run in int8 where the CPU allows.
        thread_count: The threads of the process that ran the model, if that is not this process.
    """
    import torch  # not at the top, so that it does not count towards a benchmark's peak memory

    from ovd.pipeline.runtime.hardware import detect_hardware, select_detector_hardware

    hardware = detect_hardware() if is_teacher else select_detector_hardware()
    precision = f"{hardware.precision}+int8" if uses_int8 and hardware.int8 else hardware.precision
    if hardware.device.type == "cuda":
        return Environment(torch.cuda.get_device_name(hardware.device), precision)
    thread_count = thread_count or torch.get_num_threads()
    return Environment(f"{read_cpu_model()}, {thread_count} {'thread' if thread_count == 1 else 'threads'}", precision)


def format_line(cells: Iterable[str]) -> str:
    """Return one line of a Markdown table."""
    return f"| {' | '.join(cells)} |"


def format_table(header: Sequence[str], lines: Iterable[str]) -> str:
    """Return a Markdown table of `lines` from `format_line`, with no final newline."""
    return "\n".join([format_line(header), "|---" * len(header) + "|", *lines])


def format_rows(name: str, rows: Iterable[Row], environment: Environment) -> list[str]:
    """Return the lines of the benchmark `name`, in the columns of `HEADER`."""
    lines = []
    for row in rows:
        times = (_format_milliseconds(row.baseline_seconds), _format_milliseconds(row.seconds))
        lines.append(format_line([f"`{name}`", row.work, row.baseline, *environment, *times, f"{row.ratio:.2f}×"]))
    return lines


def write_section(path: Path, section: str, markdown: str) -> None:
    """Replace the text between the markers of `section` in the file `path` with `markdown`."""
    before, _, after = _split_at_markers(path, section)
    path.write_text(before + markdown + after, encoding="utf-8")


def write_benchmark_lines(path: Path, name: str, lines: list[str]) -> None:
    """Replace the lines of the benchmark `name` in the speed table of `path`, or append them if it has none."""
    _, table, _ = _split_at_markers(path, "speed")
    old_lines = table.splitlines()[2:]
    prefix = format_line([f"`{name}`"])
    index = next((index for index, line in enumerate(old_lines) if line.startswith(prefix)), len(old_lines))
    other_lines = [line for line in old_lines if not line.startswith(prefix)]
    write_section(path, "speed", format_table(HEADER, other_lines[:index] + lines + other_lines[index:]))


def _split_at_markers(path: Path, section: str) -> tuple[str, str, str]:
    """Return the text through the opening marker, between the markers, and from the closing marker on."""
    pattern = rf"(.*<!-- begin {section} -->\n)(.*?)(\n<!-- end {section} -->.*)"
    match = re.fullmatch(pattern, path.read_text(encoding="utf-8"), flags=re.DOTALL)
    if not match:
        raise ValueError(f"{path} needs the markers <!-- begin {section} --> and <!-- end {section} -->.")
    return match[1], match[2], match[3]


def _format_milliseconds(seconds: float) -> str:
    return f"{float(f'{1000 * seconds:.3g}'):,g}"
