"""This computer."""

import sys
from pathlib import Path

from burstport.errors import BurstportError
from burstport.machine import this_machine

from ..engine import thread_count
from . import sensors, worker
from .device import Device, RunnerExit
from .protocol import Condition, Request
from .tools import Command


class Host(Device):
    """Runs each job in a fresh process, so that load time and memory are true and a crash ends only the job.

    With `in_process`, jobs that are not timed run in this process. That saves importing the runtime again, and gives
    up the timeout.
    """

    name, evidence, cool_down_seconds = "host", "host", 0.0

    def __init__(self, *, in_process: bool = False) -> None:
        self.machine, self.in_process = this_machine(), in_process

    def default_threads(self) -> int:
        return thread_count(None)

    def condition(self) -> Condition:
        return sensors.read_here()

    def describe_runner(self, target: str) -> str:
        return worker.describe_runner(target, hardware_only=False)

    def command(self, job: Path, request: Request) -> Command:
        # -P keeps the working folder, which may be a bundle, off the import path.
        return [sys.executable, "-P", "-c", f"from {worker.__name__} import main; main()", job]

    def launch(self, job: Path, request: Request) -> RunnerExit:
        if not self.in_process or request.max_runs or request.cores:
            return super().launch(job, request)
        try:
            worker.serve(job, request)
        except BurstportError as error:
            return RunnerExit(2, worker.error_line(error))
        return RunnerExit(0, "")
