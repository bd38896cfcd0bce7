"""ExecuTorch's ARM kernels on an emulated Cortex-A76. They round differently from x86's, above all in fp16."""

from pathlib import Path

from burstport.machine import Machine

from ..runtime.devices import Artifact, native
from ..runtime.devices.device import Device
from ..runtime.devices.protocol import Condition, Request
from ..runtime.devices.tools import Command, find_tool

PLATFORM = "linux-aarch64"
CPU = "cortex-a76"  # QEMU 7.2's "max" gets int8 wrong
LIBRARIES = "/usr/aarch64-linux-gnu"  # where Debian's and Ubuntu's cross compiler keeps them


class Qemu(Device):
    name, kind, evidence = "qemu", "qemu", "emulated"
    machine = Machine("QEMU", "Arm Cortex-A76", "Linux aarch64")

    def __init__(self) -> None:
        self.qemu = find_tool("qemu-aarch64", "Install it: apt install qemu-user g++-aarch64-linux-gnu.")

    def default_threads(self) -> int:
        return 1

    def condition(self) -> Condition:
        return Condition()

    def describe_runner(self, target: str) -> str:
        return native.find_build(PLATFORM, target).describe()

    def check(self, artifact: Artifact) -> None:
        super().check(artifact)
        native.find_build(PLATFORM, artifact.target)

    def command(self, job: Path, request: Request) -> Command:
        return [self.qemu, "-cpu", CPU, "-L", LIBRARIES, native.runner_folder(PLATFORM) / native.PROGRAM, job]
