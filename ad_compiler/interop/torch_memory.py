"""Sharing GPU memory with PyTorch, through the CUDA array interface."""

from __future__ import annotations

import functools
import warnings
from typing import Any

from ad_compiler.runtime.objects import context
from ad_compiler.runtime.objects.tensor import Tensor


def borrowed(torch: Any, tensor: Any) -> Tensor:
    """Our work follows that of the default stream, so any other must have finished."""
    tensor = (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).detach().contiguous()
    stream = torch.cuda.current_stream(tensor.device)
    if stream != torch.cuda.default_stream(tensor.device):
        stream.synchronize()
    return Tensor(tensor)


def lent(torch: Any, tensor: Any, device: Any) -> Any:
    return torch.as_tensor(tensor, device=device)


def _ordinal(tensor: Any) -> int | None:
    return tensor.device.index if tensor.is_cuda else None


def is_shared(torch: Any, tensor: Any, requested: str | None) -> bool:
    """Whether a function that asks for the device `requested` can read a tensor where it is."""
    return (
        _ordinal(tensor) == context.settings["device_id"]
        and context.chosen_device(requested) == "cuda"
        and _proves_itself(torch, tensor.device)
    )


@functools.cache
def _proves_itself(torch: Any, device: Any) -> bool:
    """It has never run on hardware, unlike the way through the host."""
    try:
        sample = torch.arange(6.0).reshape(2, 3).to(device)
        ours = borrowed(torch, sample)
        if lent(torch, ours, device).tolist() == ours.tolist() == sample.tolist():
            return True
        fault = "gave other numbers"
    except Exception as error:
        fault = f"raised {error!r}"
    message = f"sharing GPU memory with PyTorch {fault}, so tensors go through the host"
    warnings.warn(message, RuntimeWarning, stacklevel=1)
    return False
