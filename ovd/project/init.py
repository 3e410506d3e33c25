"""`ovd init`: a new git and DVC project that runs the installed package."""

import contextlib
import logging
import shlex
import shutil
import subprocess
from pathlib import Path

from ovd.pipeline.config import editing
from ovd.pipeline.runtime import layout
from ovd.pipeline.runtime.errors import InputError
from ovd.project import project_files, use
from ovd.project.data_settings import PathOptions
from ovd.project.settings_plan import plan_settings

logger = logging.getLogger(__name__)

IGNORED = (".ovd", "data", "datasets", "dvc_plots", "dvclive", "exports", "weights")
FILES = {
    Path(".gitignore"): "".join(f"/{name}/\n" for name in IGNORED) + "__pycache__/\n",
    Path(".dvcignore"): "__pycache__\n/.ovd\n",
    Path(".dvc/config"): "[core]\n    analytics = false\n    check_update = false\n",
    Path(".dvc/.gitignore"): "/config.local\n/tmp\n/cache\n",
}


def create_project(directory: Path, preset: str, *, data: Path | None, novel: str | None, options: PathOptions) -> None:
    """Create a git and DVC project, and make its first commit.

    Args:
        directory: The project's root, which is created if missing. No file in it is overwritten.
        preset: The name of the preset to write to `params.yaml`.
        data: A data directory or one annotation file. None keeps the preset's `paths.data`.
        novel: The text of `--novel`: comma-separated class names, with synonyms after `=`. None if not given.
        options: The paths and sources to add to the `ingest` settings.
    """
    files = FILES | project_files.build_code_files() | project_files.PLUGIN_READMES
    files |= {Path("dvc.yaml"): editing.format_document(project_files.build_dvc_document())}
    names = {".git", "dvc.lock", layout.DATA.name, layout.PARAMS.name, *(path.parts[0] for path in files)}
    taken = sorted(name for name in names if (directory / name).exists(follow_symlinks=False))
    if taken:
        raise InputError(f"{directory} already has {', '.join(taken)}. Choose a new directory; ovd overwrites nothing.")
    if not shutil.which("git"):
        raise InputError("A project needs git. Install it, and run this again.")
    plan = plan_settings(directory, preset, data=data, novel=novel, options=options)

    for path, text in files.items():
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).write_text(text, encoding="utf-8")
    with contextlib.chdir(directory):
        _run_git("init", "--quiet")
        use.write_settings(plan)
        _run_git("add", "--force", "--", layout.PARAMS.name, *map(str, files))
        # `dvc exp run` needs a commit, also where git does not know its user yet.
        known = subprocess.run(["git", "var", "GIT_COMMITTER_IDENT"], capture_output=True, check=False).returncode == 0
        _run_git(
            *(() if known else ("-c", "user.name=ovd", "-c", "user.email=")),
            "commit",
            "--quiet",
            "-m",
            "Start with ovd",
        )
    logger.info(f"Next: cd {shlex.quote(str(directory))} && dvc repro")


def _run_git(*arguments: str) -> None:
    done = subprocess.run(["git", *arguments], capture_output=True, text=True, check=False)
    if done.returncode:
        raise InputError(f"git failed in {Path.cwd()}: {done.stderr.strip()}")
