"""Where an artifact runs: this computer, a Linux board, or a phone through android_bench or ios_bench."""

from .board import Board
from .device import Attached, Device, RunnerFailed
from .host import Host
from .jobs import Artifact, Outcome, Plan, run_artifact

__all__ = ["Artifact", "Attached", "Board", "Device", "Host", "Outcome", "Plan", "RunnerFailed", "run_artifact"]
