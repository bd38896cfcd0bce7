"""ExecuTorch's ARM kernels on an emulated Cortex-A76. They round differently from x86's, above all in fp16."""

from pathlib import Path

from burstport.machine import Machine

from ..runtime.devices import native
from ..runtime.devices.device import Device, Exit, find_tool, run_here
from ..runtime.devices.protocol import Condition, Request

CPU = "cortex-a76"  # QEMU 7.2's "max" gets int8 wrong
LIBRARIES = "/usr/aarch64-linux-gnu"  # where Debian's and Ubuntu's cross compiler keeps them


class Qemu(Device):
    name, evidence = "qemu", "emulated"
    machine = Machine("QEMU", "Arm Cortex-A76", "Linux aarch64")

    def __init__(self) -> None:
        self.qemu = find_tool("qemu-aarch64", "Install it: apt install qemu-user g++-aarch64-linux-gnu.")

    def default_threads(self) -> int:
        return 1

    def condition(self) -> Condition:
        return Condition()

    def launch(self, job: Path, request: Request) -> Exit:
        program = native.find_native_runner("linux-aarch64", request.target) / native.PROGRAM
        return run_here([self.qemu, "-cpu", CPU, "-L", LIBRARIES, program, job], request)
