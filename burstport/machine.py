"""The computer that a figure was measured on."""

import platform
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Machine:
    """A computer, phone or board. Results get shared, so it holds no serial number, host name or user name."""

    device: str  # "host", or a phone's or board's model
    chip: str
    system: str


def this_machine() -> Machine:
    return Machine("host", _processor(), f"{platform.system()} {platform.release()} {platform.machine()}")


def processor_name(cpuinfo: str) -> str | None:
    fields = dict(re.findall(r"^([\w ]+?)\s*: (.*)$", cpuinfo, re.MULTILINE))
    if "model name" in fields and "cpu family" in fields:  # a virtual machine's name alone can be vague
        return f"{fields['model name']} (family {fields['cpu family']}, model {fields['model']})"
    return None


def _processor() -> str:
    if platform.system() == "Darwin":
        return subprocess.check_output(["sysctl", "-n", "machdep.cpu.brand_string"], text=True).strip()
    named = processor_name(Path("/proc/cpuinfo").read_text()) if platform.system() == "Linux" else None
    return named or platform.processor() or platform.machine()
