"""A box step of the real training loop, loading included, beside a step of detectron2's trainer."""

from pathlib import Path

from benchmarks import stock, workload
from benchmarks.table import Row
from ovd.pipeline.runtime.hardware import select_detector_hardware
from ovd_model.data.training_set import TrainingSet


def compare_box_steps(kind: str, scratch: Path) -> list[Row]:
    data = workload.create_dataset(scratch)
    seconds = (workload.run_in_subprocess(side, kind, data) / workload.IMAGES for side in (_time_stock, _time_ovd))
    return [Row(f"A box step of R50-{kind.upper()}", stock.get_name(select_detector_hardware().device), *seconds)]


def _time_stock(kind: str, data: TrainingSet) -> float:
    return workload.time_call(stock.create_training_step(kind, data, select_detector_hardware().device))


def _time_ovd(kind: str, data: TrainingSet) -> float:
    detector = workload.build_detector(workload.ARCHITECTURES[kind])
    losses = [workload.create_detection_loss(detector)]
    return workload.time_training_step(
        detector, losses, workload.generate_batches(TrainingSet(data.images, data.ground_truth), ["box"])
    )
