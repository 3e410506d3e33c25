"""`torchrun` without its failure report, which would bury the one-line error of a worker. Run by `launcher`."""

import logging
import os
import signal
import sys

from ovd.pipeline.runtime.errors import InputError
from ovd.pipeline.runtime.interrupts import forward_stop_signals, stop_with_parent

AGENT_VARIABLE = "OVD_TORCHRUN_AGENT"  # set for the workers, whose recorded errors the launcher will print

# Exit statuses.
FAILED = 1
WORKER_KILLED = 3
STOPPED = 4


def run_agent(arguments: list[str]) -> int:
    """Run torchrun with the command-line `arguments`, and return an exit status."""
    import torch.distributed as dist
    from torch.distributed import run as torchrun
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    try:
        torchrun.run(torchrun.parse_args(arguments))
    except SignalException:
        return STOPPED
    except ChildFailedError as error:
        _, failure = error.get_first_failure()
        return WORKER_KILLED if failure.exitcode == -signal.SIGKILL else FAILED
    except dist.DistError as error:
        raise InputError(f"The machines cannot reach each other: {str(error).splitlines()[0]}") from None
    return 0


def main() -> int:
    """Run torchrun with the arguments in `sys.argv`, forwarding stop signals, and return an exit status."""
    os.environ[AGENT_VARIABLE] = "1"
    logging.disable(logging.ERROR)
    stop_with_parent()
    try:
        with forward_stop_signals():
            from torch.distributed.elastic.multiprocessing.errors import record

            return record(run_agent)(sys.argv[1:]) or 0
    except InputError:
        return FAILED
    except KeyboardInterrupt:
        return STOPPED


if __name__ == "__main__":
    sys.exit(main())
