"""Writes a run's loss history through DVCLive while it trains."""

import logging
from collections.abc import Callable
from pathlib import Path

from ovd.pipeline.runtime import layout
from ovd_model.training.loss_history import LogRecord

logger = logging.getLogger(__name__)


def create_live_writer(stage_name: str) -> Callable[[LogRecord], None]:
    """Return a function that appends a record to the DVCLive directory of `stage_name`."""
    from dvclive import Live

    logging.getLogger("dvclive").setLevel(logging.ERROR)
    # Never ended, because that would add the directory to git. The model's losses.json is the permanent copy.
    live = Live(str(layout.LIVE / stage_name), dvcyaml=None, save_dvc_exp=False)
    if not Path().samefile(layout.resolve_in_project(Path())):  # an experiment in a temporary copy
        logger.info("  Its curves are in %s", Path(live.dir).absolute())

    def write_record(record: LogRecord) -> None:
        live.step = int(record["step"])
        for name in record.keys() - {"step"}:
            live.log_metric(name, record[name])
        live.next_step()

    return write_record
