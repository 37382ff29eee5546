"""Choosing a device, a precision and batch sizes that suit them."""

import logging
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor

from mlx.base.errors import MlxError, require

log = logging.getLogger(__name__)

_HALF_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


def pick_device(name: str = "auto") -> torch.device:
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name == "auto":
        if available["cuda"] and (problem := _missing_kernels(0)):
            log.warning(f"{problem}; running on the CPU instead")
            return torch.device("cpu")
        return torch.device(next(kind for kind, present in available.items() if present))
    kind, _, index = name.partition(":")
    if kind not in available or (index and not index.isdecimal()):
        raise MlxError(f"there is no device {name!r}; choose from auto, cpu, cuda, cuda:N, mps")
    present = available[kind] and (kind != "cuda" or int(index or 0) < torch.cuda.device_count())
    require(present, f"the device {name} is not available on this machine")
    if kind == "cuda" and (problem := _missing_kernels(int(index or 0))):
        raise MlxError(problem)
    return torch.device(name)


def _missing_kernels(index: int) -> str | None:
    """Return a message if this build of torch has no kernels for the GPU, which it still calls available."""
    built_for = [int(name[3:].rstrip("af")) for name in torch.cuda.get_arch_list() if name.startswith("sm_")]
    major, minor = torch.cuda.get_device_capability(index)
    if 10 * major + minor >= min(built_for, default=0):
        return None
    return (
        f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(index)} (sm_{major}{minor}), "
        f"only for sm_{min(built_for)} and later; install a build of torch for an older CUDA version"
    )


def fastest_precision(device: torch.device) -> str:
    """Return half precision if the hardware has instructions for it. Emulated, it is slower than fp32."""
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return "bf16" if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else "fp32"


def check_precision(precision: str, device: torch.device) -> None:
    require(precision in ("fp32", *_HALF_TYPES), f"trainer.precision must be fp32, bf16 or fp16, not {precision!r}")
    require(precision != "fp16" or device.type != "cpu", "trainer.precision=fp16 needs a GPU; try bf16")


def memory_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    import psutil

    return psutil.virtual_memory().total


def used_memory(device: torch.device) -> dict[str, int]:
    """Return the bytes that this process holds, and the most that its tensors have taken of a GPU."""
    import psutil

    on_gpu = {"gpu_peak": torch.cuda.max_memory_allocated(device)} if device.type == "cuda" else {}
    return {"process": psutil.Process().memory_info().rss} | on_gpu


def batch_multiple(device: torch.device) -> int:
    """Return by how much to multiply a CPU's batch size on this device."""
    gigabytes = memory_bytes(device) / 1e9 if device.type == "cuda" else 0
    return 4 if gigabytes > 60 else 2 if gigabytes > 30 else 1


def to_device(tensor: Tensor, device: torch.device | str) -> Tensor:
    """Copy without waiting where that is safe. On MPS the source could be freed before it is read."""
    return tensor.to(device, non_blocking=torch.device(device).type == "cuda")


@dataclass(frozen=True)
class Inference:
    """How encoders run outside the training steps: in which precision, and on how many rows at once at most."""

    precision: str = "fp32"
    batch_size: int | None = None

    def __post_init__(self) -> None:
        size = self.batch_size
        require(size is None or (type(size) is int and size > 0), "trainer.eval_batch_size must be at least 1")

    def autocast(self, device: torch.device) -> AbstractContextManager:
        half = _HALF_TYPES.get(self.precision)
        return torch.autocast(device.type, half) if half else nullcontext()

    def rows_at_once(self, usual: int) -> int:
        return min(usual, self.batch_size or usual)
