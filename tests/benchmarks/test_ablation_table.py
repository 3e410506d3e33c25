import shutil
from pathlib import Path

import pytest

from benchmarks import quick_ablations
from benchmarks.ablations import CHECKS, COLUMNS, ROWS, TABLES, format_ablation_table
from benchmarks.table import RESULTS_PATH, write_section
from ovd.pipeline.config import presets, reader

QUICK_TABLES = {name: quick_ablations.list_row_names(cases) for name, (cases, _) in quick_ablations.TABLES.items()}


@pytest.mark.parametrize(("section", "names"), [*TABLES.items(), *QUICK_TABLES.items()])
def test_ablation_table_replaces_only_its_section(tmp_path, monkeypatch, section, names):
    monkeypatch.setenv("OVD_PRECISION", "fp32")
    path = Path(shutil.copy(RESULTS_PATH, tmp_path))
    old_text = path.read_text()
    results = [(name, dict.fromkeys(COLUMNS, value)) for value in (1.0, 6.0, 2.0) for name in names]
    section_text = format_ablation_table(names, COLUMNS, results, thread_count=1)
    assert section_text.splitlines()[2:-2] == [f"| {name}{' | 3.0 (1.0–6.0)' * len(COLUMNS)} |" for name in names]
    assert section_text.endswith(", in fp32.")
    write_section(path, section, section_text)
    before, after = path.read_text().split(section_text)
    assert old_text.startswith(before) and before.endswith(f"<!-- begin {section} -->\n")
    assert old_text.endswith(after) and after.startswith(f"\n<!-- end {section} -->")


def test_ablation_rows_have_distinct_valid_settings(tmp_path):
    rows = ROWS | CHECKS
    seen = set()
    for changes in rows.values():
        (tmp_path / "params.yaml").write_text(presets.render_preset("demo", changes))
        seen.add(reader.load_settings(tmp_path / "params.yaml").model_dump_json())
    assert len(seen) == len(rows)
