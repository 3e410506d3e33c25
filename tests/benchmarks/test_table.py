import json
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from benchmarks import table
from benchmarks.__main__ import NAMES, main


@pytest.fixture
def results_path(tmp_path):
    return Path(shutil.copy(table.RESULTS_PATH, tmp_path))


def split_lines(path, name):
    """Return the speed table's lines for the benchmark `name`, and all other lines of the page."""
    lines = path.read_text().splitlines()
    matching_lines = [line for line in lines if line.startswith(f"| `{name}` |") and line.count("|") == 9]
    return matching_lines, [line for line in lines if line not in matching_lines]


@pytest.mark.parametrize(("name", "precision"), [("predict", "fp32"), ("teachers", "fp32"), ("evaluate", "–")])
def test_main_replaces_only_the_rows_of_its_benchmark(results_path, monkeypatch, capsys, name, precision):
    monkeypatch.setattr("os.environ", {"OVD_DEVICE": "cpu", "OVD_PRECISION": "fp32"})
    rows = [table.Row("First", "reference", 2.0, 0.5), table.Row("Second", "reference", 1.0, 1.0)]
    monkeypatch.setitem(sys.modules, f"benchmarks.{name}", SimpleNamespace(run=lambda scratch: rows))
    _, expected_other_lines = split_lines(results_path, name)
    for _ in range(2):
        main([name], results_path)
    (first_line, second_line), other_lines = split_lines(results_path, name)
    assert other_lines == expected_other_lines
    assert first_line.startswith(f"| `{name}` | First | reference | {table.read_cpu_model()}, ")
    assert first_line.endswith(f"| {precision} | 2,000 | 500 | 4.00× |")
    assert f"{first_line}\n{second_line}\n| `" in results_path.read_text()  # in place, not at the end of the table
    last_output_line = capsys.readouterr().out.splitlines()[-1]
    assert json.loads(last_output_line) == {"name": name, "ours": 0.5, "baseline": 2.0, "ratio": 4.0}


def test_results_page_has_a_row_for_every_benchmark():
    assert [name for name in NAMES if not split_lines(table.RESULTS_PATH, name)[0]] == []


def test_write_section_rejects_a_page_without_markers(results_path):
    with pytest.raises(ValueError, match="<!-- begin missing -->"):
        table.write_section(results_path, "missing", "text")
