"""A copy of the project in which commands run as a user types them."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from ovd.pipeline.config import presets

ROOT = Path(__file__).parents[1]
TINY = {
    "ingest.demo_scenes": [8, 12],
    "batches.box.images": 2,
    "batches.micro_batches": 2,
    "train_final.image_batch.images": 2,
    "train_base.steps": 2,
    "train_rkd.steps": 2,
    "train_final.steps": 4,
    "evaluate.teacher": False,
}


class Project:
    def __init__(self, directory, **variables):
        self.directory = directory
        self.variables = {"OVD_DEVICE": "cpu", "COLUMNS": "200"} | variables

    @property
    def environment(self):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        return os.environ | {"PATH": path} | self.variables

    @classmethod
    def create(cls, directory, **variables):
        for name in ("ovd", "pipeline", "ovd_model", "stages", "losses", "proposers"):
            shutil.copytree(ROOT / name, directory / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
        (directory / ".dvc").mkdir()
        for name in ("dvc.yaml", ".gitignore", ".dvcignore", ".dvc/config", ".dvc/.gitignore"):
            shutil.copy(ROOT / name, directory / name)
        project = cls(directory, **variables)
        project.configure({})
        project.run("git init -q && git config user.name test && git config user.email test@example.com")
        project.commit()
        return project

    def copy(self, directory):
        shutil.copytree(self.directory, directory, symlinks=True)
        return Project(directory, **self.variables)

    def configure(self, changes):
        (self.directory / "params.yaml").write_text(presets.render_preset("demo", TINY | changes))

    def commit(self):
        self.run("git add -A && git commit -qm state")

    def run(self, command, *, fails=False):
        """Standard output and standard error together."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "stdin": subprocess.DEVNULL}
        done = subprocess.run(command, shell=True, cwd=self.directory, env=self.environment, text=True, **pipes)
        assert (done.returncode != 0) == fails, done.stdout
        assert "Traceback" not in done.stdout, done.stdout
        return done.stdout

    def list_executed_stages(self, command):
        return re.findall(r"^> python -m ovd.stages (\w+)", self.run(command), flags=re.MULTILINE)

    def count_new_queries(self, command):
        """How many queries each teacher stage had to put to its model."""
        return {stage: int(count) for stage, count in re.findall(r"(\w+): (\d+) new queries", self.run(command))}

    def read_teacher_outputs(self):
        """The bytes of the teachers' outputs."""
        files = (file for name in ("proposals", "regions") for file in self.directory.glob(f"data/{name}/*"))
        return {file.relative_to(self.directory): file.read_bytes() for file in files}

    def use_small_shards(self):
        self.run("sed -i.bak 's/^MEAN_SHARD_IMAGES = .*/MEAN_SHARD_IMAGES = 4/' pipeline/storage/shards.py")

    def read_json(self, path):
        return json.loads((self.directory / path).read_bytes())

    def read_weights(self, model):
        return (self.directory / f"data/models/{model}/weights.safetensors").read_bytes()


def read_code_examples(document_path, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / document_path).read_text(), flags=re.DOTALL)
