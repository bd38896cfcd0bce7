"""This computer."""

import sys
from pathlib import Path

from burstport.errors import BurstportError
from burstport.machine import this_machine

from ..latency import worker
from ..loader import thread_count
from . import sensors
from .device import Device, Exit, run_here
from .protocol import Condition, Request


class Host(Device):
    """Runs each job in a fresh process, so that load time and memory are true and a crash is only the job's.

    `in_process` saves importing the runtime again, for jobs that are not timed. It gives up the timeout.
    """

    name, evidence, cool_down_seconds = "host", "host", 0.0

    def __init__(self, *, in_process: bool = False) -> None:
        self.machine, self.in_process = this_machine(), in_process

    def default_threads(self) -> int:
        return thread_count(None)

    def condition(self) -> Condition:
        return sensors.read_here()

    def launch(self, job: Path, request: Request) -> Exit:
        if self.in_process and not request.most_runs and not request.cores:
            try:
                worker.serve(job, request)
            except BurstportError as error:
                return Exit(2, worker.error_line(error))
            return Exit(0, "")
        # -P keeps the working folder, which may be a bundle, off the import path.
        return run_here([sys.executable, "-P", "-c", f"from {worker.__name__} import main; main()", job], request)
