"""`python -m ovd.project.code_dependencies` writes each stage's source files into `dvc.yaml`, from the import graph."""

from collections.abc import Collection
from pathlib import Path

import grimp

from ovd.pipeline.config import editing
from ovd.pipeline.config.dvc_file import DVC_FILE, is_code_dependency, resolve_code_path

# Each training stage adds its own part of these, so they are listed file by file.
PER_FILE_SUBPACKAGES = ("ovd_model.cake", "ovd_model.losses", "ovd_model.plans", "ovd.stages")
# The edges that a lazy registry hides from the graph.
REGISTRIES = {
    "ovd_model.core.registry": "ovd_model.architectures",
    "ovd.pipeline.teachers.proposers": "ovd.pipeline.teachers.proposers",
}


def render_dvc_file() -> str:
    """Return the text of the checkout's `dvc.yaml` with the code dependencies that its stages have now."""
    graph = grimp.build_graph("ovd", "ovd_model", exclude_type_checking_imports=True, cache_dir=None)
    for registry, package in REGISTRIES.items():
        for module in graph.find_descendants(package):
            graph.add_import(importer=registry, imported=module)
    document = editing.load_document(DVC_FILE)
    for name, stage in document["stages"].items():
        modules = {f"ovd.stages.{name}", *graph.find_upstream_modules(f"ovd.stages.{name}")}
        inputs = [dependency for dependency in stage["deps"] if not is_code_dependency(dependency)]
        stage["deps"] = [*inputs, *_list_paths(modules)]
    return editing.format_document(document)


def _list_paths(modules: Collection[str]) -> list[str]:
    paths = set()
    for module in modules:
        components = module.removeprefix("ovd.").split(".")
        path = Path(*(components if module.startswith(PER_FILE_SUBPACKAGES) else components[:2]))
        if not resolve_code_path(path.as_posix()).is_dir():
            paths.add(path.with_suffix(".py").as_posix())
        elif len(components) > 1 and not module.startswith(PER_FILE_SUBPACKAGES):
            paths.add(path.as_posix())
    return sorted(paths)


if __name__ == "__main__":
    DVC_FILE.write_text(render_dvc_file(), encoding="utf-8")
