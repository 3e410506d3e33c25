"""Where a project keeps its files. `dvc.yaml` declares the same paths."""

from pathlib import Path

PRESETS = Path(__file__).parents[1] / "config/presets"
MAX_DETECTIONS = 3000  # in one image, for prediction and ONNX exports
SHOWN_SCORE = 0.35  # above which users are shown a detection of a class that has no stored threshold

PARAMS = Path("params.yaml")
IMPORTS = Path("imports")
EXTRA_LOSSES = Path("losses")  # the files that `train_final.extra_losses` names
PROPOSERS = Path("proposers")  # the files that `propose.proposer` can name
TEACHER_OUTPUT_CACHE = Path(".ovd/reuse.sqlite")
RUNS = Path(".ovd/runs")
SCORES = Path(".ovd/scores")
FEATURES = Path(".ovd/features")
LIVE = Path("dvclive")

CODE_DIGESTS = Path("code")  # in a project made by `ovd init`

DATA = Path("data")
MANIFEST = Path("data/manifest")
TAGS = Path("data/tags")
PROPOSALS = Path("data/proposals")
REGIONS = Path("data/regions")
TEXT = Path("data/text")
RELABELED = Path("data/relabeled")
MODELS = Path("data/models")
RESULTS = Path("data/results")

MODEL_NAMES = ("base", "rkd", "final")
METRICS = RESULTS / "metrics.json"
CLASS_AP = RESULTS / "plots/ap50_per_class.json"
RECALL = RESULTS / "rpn_recall.json"
SIMILARITY = RESULTS / "plots/similarity.png"
TEACHER = RESULTS / "teacher"
UNSCORED_EXAMPLES = RESULTS / "predictions/unlabelled.json"
REPORT = RESULTS / "report.html"

# DVC needs `paths.data` to exist, so the demo's points at the code that draws its scenes, or at a stand-in for it.
DEMO_DATA = (Path("pipeline/datasets/demo.py"), CODE_DIGESTS / "demo")


def get_image_root(data: Path) -> Path:
    """Return the directory that the manifest's image paths are relative to, where `data` is `paths.data`."""
    return MANIFEST / "scenes" if data in DEMO_DATA else data


def resolve_in_project(path: Path) -> Path:
    """Return `path` under the real project: a queued experiment runs in a copy that lacks ignored files."""
    # Imported here, because `ovd --help` imports this module and must not wait for pydantic.
    from ovd.pipeline.runtime.environment import read_environment

    return Path(read_environment().dvc_root, path).absolute()
