"""Choices that depend on the computer that trains."""

import ctypes
import platform

import torch

from burstport.torch_internals import cpu_has_bf16

from .settings import Precision

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h


def choose_dtype(precision: Precision, device: torch.device) -> torch.dtype:
    if precision != "auto":
        return {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}[precision]
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if cpu_has_bf16() else torch.float32


def describe_machine(device: torch.device, dtype: torch.dtype, processes: int) -> str:
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "the CPU"
    threads = f", with {torch.get_num_threads()} thread(s)" * (device.type == "cpu")
    unused = ". Apple's GPU is not used" * torch.backends.mps.is_available()
    return f"{name} in {str(dtype).removeprefix('torch.')}{threads}, in {processes} process(es){unused}"


def prepare_machine(device: torch.device) -> None:
    if device.type == "cuda":
        torch.backends.cudnn.benchmark = True  # every step has the same shapes
    _keep_freed_memory()


def _keep_freed_memory() -> None:
    """glibc returns large tensors to the system, and faulting them in again takes up to a fifth of a CPU step."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
