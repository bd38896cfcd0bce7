"""Choices that depend on the computer that trains."""

import torch

from burstport.allocator import keep_all_freed_memory
from burstport.torch_internals import cpu_has_bf16

from .settings import Precision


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
        torch.backends.cudnn.allow_tf32 = False  # what a network keeps out of autocast needs more than 10 bits
    keep_all_freed_memory()
