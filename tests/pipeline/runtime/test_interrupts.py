import subprocess
import sys

import pytest

STAGE = (
    "import signal, time; from ovd.pipeline.runtime.interrupts import stop_with_parent; stop_with_parent();"
    "signal.signal(signal.SIGTERM, lambda *_: exit(print('stopped'))); print(flush=True); time.sleep(60)"
)


@pytest.mark.parametrize("shell_line", ['exec "{}" stage.py', '"{}" stage.py; true'], ids=["replaced", "in between"])
def test_stop_with_parent_exits_when_launcher_is_killed(tmp_path, shell_line):
    (tmp_path / "stage.py").write_text(STAGE)
    command = ["/bin/sh", "-c", shell_line.format(sys.executable)]
    (tmp_path / "launcher.py").write_text(f"import subprocess; subprocess.run({command})")
    with subprocess.Popen([sys.executable, "launcher.py"], cwd=tmp_path, stdout=subprocess.PIPE, text=True) as launcher:
        launcher.stdout.readline()
        launcher.kill()
        assert launcher.stdout.read() == "stopped\n"
