"""Where an artifact runs: this computer, a Linux board, or a phone through android_bench or ios_bench."""

from .board import Board
from .device import Attached, Device, RunnerFailed
from .engine import DeviceEngine
from .host import Host
from .jobs import Outcome, run_artifact
from .plan import Artifact, Plan

__all__ = [
    "Artifact",
    "Attached",
    "Board",
    "Device",
    "DeviceEngine",
    "Host",
    "Outcome",
    "Plan",
    "RunnerFailed",
    "run_artifact",
]
