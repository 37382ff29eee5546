"""Choosing a device and a precision."""

import torch

from mlx.errors import MlxError, require


def pick_device(name: str = "auto") -> torch.device:
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name == "auto":
        return torch.device(next(kind for kind, present in available.items() if present))
    kind, _, index = name.partition(":")
    if kind not in available or (index and not index.isdecimal()):
        raise MlxError(f"there is no device {name!r}; choose from auto, cpu, cuda, cuda:N, mps")
    present = available[kind] and (kind != "cuda" or int(index or 0) < torch.cuda.device_count())
    require(present, f"the device {name} is not available on this machine")
    return torch.device(name)


def fastest_precision(device: torch.device) -> str:
    """Half precision where the hardware has instructions for it; emulated, it is slower than fp32."""
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return "bf16" if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else "fp32"


def memory_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    import psutil

    return psutil.virtual_memory().total
