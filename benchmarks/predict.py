"""From a JPEG file to 100 detections on the CPU, with 1,000 proposals."""

from pathlib import Path

from benchmarks import stock, workload
from benchmarks.table import Row
from ovd.pipeline.runtime.hardware import select_detector_hardware
from ovd_model.data.training_set import TrainingSet
from ovd_model.inference.prediction import predict_images

ROUNDS = {"cpu": (5, 1), "cuda": (7, 5)}
BATCH = {"cpu": 1, "cuda": 8}  # images in a step, which are as many as ours takes at once


def run(scratch: Path) -> list[Row]:
    data = workload.create_dataset(scratch)
    device = select_detector_hardware().device
    rows = []
    for kind in workload.ARCHITECTURES:
        seconds = (workload.run_in_subprocess(side, kind, data) for side in (_time_stock, _time_ovd))
        rows.append(Row(f"Prediction with R50-{kind.upper()}", stock.get_name(device), *seconds))
    return sorted(rows, key=lambda row: row.ratio)


def _time_stock(kind: str, data: TrainingSet) -> float:
    device = select_detector_hardware().device
    batch = BATCH[device.type]
    return (
        workload.time_call(stock.create_prediction_step(kind, data, device, batch=batch), ROUNDS[device.type]) / batch
    )


def _time_ovd(kind: str, data: TrainingSet) -> float:
    detector = workload.build_detector(workload.ARCHITECTURES[kind]).eval()
    batch = BATCH[detector.device.type]
    results = predict_images(
        detector, list(data.images) * 100, resizer=workload.SIZES["box"][1], score_threshold=0.05, max_detections=100
    )
    return workload.time_call(lambda: [next(results) for _ in range(batch)], ROUNDS[detector.device.type]) / batch
