"""Counting the instructions of one run on ARM, under QEMU. A count knows nothing of caches or threads."""

import os
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from burstport.android_bench import Qemu
from burstport.android_bench.qemu import PLATFORM
from burstport.errors import BurstportError
from burstport.runtime.devices import Artifact, Plan, native
from burstport.runtime.devices.plan import MAX_SECONDS
from burstport.runtime.devices.replies import read_reply
from burstport.runtime.devices.staging import make_request, staged_job
from burstport.runtime.devices.tools import find_tool

PLUGIN_SOURCE = Path(__file__).with_name("count_instructions.c")
KERNELS = "libexecutorch_backend_xnnpack.so"
NOP = 0xD503201F
PRODUCTS = {0x0F801000: 0xBFC0F400, 0x0F80E000: 0xBFC0F400}  # FMLA and SDOT by element: the encoding, and its mask


def count_instructions(
    program: Path, inputs: Sequence[np.ndarray], *, quick: bool = False
) -> tuple[int, list[np.ndarray]]:
    """Run a .pte twice on an emulated Cortex-A76. Return the second run's count, which has no set-up, and outputs.

    A `quick` run steps through its matrix kernels without multiplying, so its outputs mean nothing.
    """
    device, artifact, cases = Qemu(), Artifact("executorch", program), [inputs, inputs]
    request = make_request(device, artifact, cases, Plan(timed=False, timeout=MAX_SECONDS))
    with staged_job(device, artifact, request, cases) as job:
        compiler, plugin = find_tool("cc", "Install a C compiler."), job / "count.so"
        subprocess.run([compiler, "-O2", "-shared", "-fPIC", PLUGIN_SOURCE, "-o", plugin], check=True)
        environment = os.environ | {"QEMU_PLUGIN": str(plugin)}
        if quick:
            write_idle_kernels(job)
            environment["QEMU_SET_ENV"] = f"LD_LIBRARY_PATH={job}"
        done = subprocess.run(device.command(job, request), env=environment, capture_output=True, text=True)
        if done.returncode:
            raise BurstportError(
                f"QEMU could not count {program}: {done.stdout}{done.stderr[-500:]}"
                "It must be built with plug-ins, as Debian 12's qemu-user is."
            )
        _, outputs = read_reply(job, device, request)
    # The runner writes after each run, and does little else from its first write on.
    counts = [int(count) for count in re.findall(r"^instructions: (\d+)$", done.stderr, re.MULTILINE)]
    return int(np.diff(counts).max()), outputs[1]


def write_idle_kernels(folder: Path) -> None:
    """Copy XNNPACK with a NOP for each product in its matrix kernels. Emulating those takes most of QEMU's time."""
    library = native.runner_folder(PLATFORM) / KERNELS
    sections = subprocess.check_output([find_tool("readelf", "Install binutils."), "-SW", library], text=True)
    offset, size = (int(field, 16) for field in sections.split(" .text ")[1].split()[2:4])
    data = bytearray(library.read_bytes())
    code = np.frombuffer(data, "<u4", size // 4, offset)
    for encoding, mask in PRODUCTS.items():
        code[code & mask == encoding] = NOP
    (folder / KERNELS).write_bytes(data)
