"""The package from a wheel and from git, outside the checkout."""

import json
import os
import shutil
import sys
import sysconfig
import zipfile

import pytest

from ovd.pipeline.config import editing
from tests.project import ROOT, TINY, Project

PIP = f"{sys.executable} -m pip --quiet --disable-pip-version-check"
BUILD = "--no-deps --no-build-isolation"


class Installed(Project):
    @property
    def environment(self):
        variables = {name: value for name, value in super().environment.items() if name != "PYTHONPATH"}
        return variables | {"PATH": f"{self.variables['VENV']}/bin{os.pathsep}{variables['PATH']}"}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A source tree under git, and an environment that has its wheel and borrows all other packages."""
    directory = tmp_path_factory.mktemp("installed")
    (directory / "source").mkdir()
    source = Project.create(directory / "source")
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source.directory)
    source.commit()
    home = Installed(directory, VENV=str(directory / "venv"))
    home.run(f"{sys.executable} -m venv --without-pip venv && {PIP} wheel {BUILD} ./source")
    # --system-site-packages would give the base interpreter's packages, not those of the running environment.
    [site_directory] = directory.glob("venv/lib/python*/site-packages")
    (site_directory / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    home.run("python -m pip install --quiet --no-deps --ignore-installed ovd-*.whl")
    assert str(directory / "venv") in home.run("python -c 'import ovd; print(ovd.__file__)'")
    return home


def test_wheel_new_project_runs_and_upgrade_reruns_only_stages_whose_code_changed(home):
    home.run("ovd init demo")
    project = Installed(home.directory / "demo", **home.variables)
    small = TINY | {
        "ingest.demo_scenes": [3, 2],
        "train_rkd.steps": 0,
        "train_final.rkd": False,
        "embed_regions.boxes": 0,
    }
    (project.directory / "params.yaml").write_text(editing.apply_changes(project.directory / "params.yaml", small))
    for name in ("pipeline.py", "stages/__init__.py"):
        (project.directory / name).parent.mkdir(exist_ok=True)
        (project.directory / name).write_text("raise SystemExit('This is the user s module.')")
    assert "model-labelled boxes on 3 images" in project.run("ovd export labels")
    assert (
        "propose" not in project.list_executed_stages("dvc repro")
        and (project.directory / "data/results/report.html").exists()
    )

    source = Project(home.directory / "source")
    source.run("echo '# new' | tee -a stages/report.py stages/tag.py ovd/cli/app.py")
    source.commit()
    home.run(f"python -m pip install --quiet --ignore-installed {BUILD} git+{source.directory.as_uri()}")
    assert "Run `ovd upgrade`" in project.run("python -m ovd.stages tag", fails=True)
    assert "New code for: tag, report" in project.run("ovd upgrade")
    assert project.list_executed_stages("dvc repro") == ["tag", "report"]
    assert json.loads(project.run("dvc status --json")) == {}


def test_wheel_has_no_top_level_package_but_ovds_two(home):
    [wheel] = home.directory.glob("ovd-*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert {name.partition("/")[0] for name in names if ".dist-info" not in name} == {"ovd", "ovd_model"}
    assert {"ovd/stages/ingest.py", "ovd/pipeline/cache/release_0_3_sources.json.gz", "ovd/stages.yaml"} <= set(names)


@pytest.mark.parametrize(
    ("sabotage", "stage", "advice"),
    [
        ("sys.meta_path.insert(0, Without())", "train_base", "detectron2 is not installed. Run `ovd setup`"),
        ("sys.modules['ovd_demo_font'] = None", "ingest", "font Noto Color Emoji. Run `ovd setup`"),
    ],
)
def test_wheel_what_is_missing_takes_one_line(home, sabotage, stage, advice):
    home.run(f"ovd init {stage}")
    (home.directory / f"{stage}/run.py").write_text(f"""import runpy, sys, ovd.stages.ingest
class Without:
    def find_spec(self, name, *_):
        if name == "detectron2":
            raise ModuleNotFoundError(name=name)
{sabotage}
runpy.run_module("ovd.stages", run_name="__main__")
""")
    [line] = home.run(f"cd {stage} && python run.py {stage}", fails=True).splitlines()
    assert advice in line
