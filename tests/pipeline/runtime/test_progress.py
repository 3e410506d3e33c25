import re
import sys

from ovd.pipeline.runtime import progress


def test_track_progress_writes_plain_lines_without_terminal(capsys, monkeypatch):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
    assert list(progress.track_progress("ab", title="work", total=2, unit="images")) == ["a", "b"]
    assert re.fullmatch(r"(work: \d/2, [\d.]+ images/s, \d\d:\d\d left\n){2}", capsys.readouterr().err)


def test_track_progress_draws_bar_on_terminal(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    list(progress.track_progress("ab", title="work", total=2, unit="images"))
    assert re.search(r"\rwork: 100%\|.*\| 2/2 \[.*<.*images/s\]", capsys.readouterr().err)
