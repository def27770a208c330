"""Convolution and fused attention by cuDNN, through its Python frontend.

Only engines that keep the operands' precision are used. They give the same bits in every run, but
for the adjoint of attention, which would need a workspace as large as the scores to do so.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import cudnn

from ad_compiler.codegen.cuda.repairs import DEEPEST_HEAD
from ad_compiler.ir.types import HALVES, accumulator_dtype
from ad_compiler.runtime.cuda.programs import Dense

_TYPES = {"float16": "HALF", "bfloat16": "BFLOAT16", "float32": "FLOAT", "float64": "DOUBLE"}
_INEXACT = ["DOWN_CONVERT_INPUTS", "REDUCED_PRECISION_REDUCTION"]
# These spread the rounding error of a large element, or a NaN, over its neighbours.
_TRANSFORMS = ["FFT", "WINOGRAD"]


class Plan(NamedTuple):
    """`call(workspace, *operands, *results)` takes addresses."""

    call: Callable[..., None]
    workspace: int


def _type(dtype: Any) -> Any:
    return getattr(cudnn.data_type, _TYPES[dtype.name])


def _geometry(slides: Any, margins: Any, **_: Any) -> dict[str, list[int]]:
    """cuDNN finds the groups from the channels."""
    (stride, dilation), (before, after) = (
        map(list, zip(*x, strict=True)) for x in (slides, margins)
    )
    return {"pre_padding": before, "post_padding": after, "stride": stride, "dilation": dilation}


def _attention(graph: Any, q: Any, k: Any, v: Any, bias: Any = None, **attrs: Any) -> Any:
    return graph.sdpa(q=q, k=k, v=v, bias=bias, attn_scale=attrs["scale"], generate_stats=True)


def _attention_adjoint(graph: Any, d: Any, y: Any, sums: Any, *rest: Any, **attrs: Any) -> Any:
    given = dict(zip(("q", "k", "v", "bias"), rest, strict=False))
    return graph.sdpa_backward(**given, o=y, dO=d, stats=sums, attn_scale=attrs["scale"])


_NODES: dict[str, Callable[..., Sequence[Any]]] = {
    "convolution": lambda graph, x, w, **attrs: [
        graph.conv_fprop(image=x, weight=w, **_geometry(**attrs))
    ],
    "convolution_input_adjoint": lambda graph, w, y, **attrs: [
        graph.conv_dgrad(loss=y, filter=w, **_geometry(**attrs))
    ],
    "convolution_weight_adjoint": lambda graph, x, y, **attrs: [
        graph.conv_wgrad(image=x, loss=y, **_geometry(**attrs))
    ],
    "attention": _attention,
    "attention_adjoint": _attention_adjoint,
}


class Dnn:
    def __init__(self, device: Any) -> None:
        self._device, self._handle = device, cudnn.create_handle()

    def planned(
        self, name: str, operands: Sequence[Dense], results: Sequence[Dense], attrs: Any
    ) -> Plan | None:
        """None if cuDNN has no engine for it."""
        dtype = operands[0].dtype
        if name.startswith("attention"):
            q, _, v = operands[:3] if name == "attention" else operands[3:6]
            depths = q.shape[3], v.shape[3]
            if dtype not in HALVES or any(n % 8 or n > DEEPEST_HEAD for n in depths):
                return None
        wide = _type(accumulator_dtype(dtype))
        graph = cudnn.pygraph(
            io_data_type=_type(dtype),
            intermediate_data_type=wide,
            compute_data_type=wide,
            handle=self._handle,
        )
        tensors = [
            graph.tensor(dim=list(x.shape), stride=x.strides, data_type=_type(x.dtype))
            for x in operands
        ]
        for tensor, x in zip(_NODES[name](graph, *tensors, **attrs), results, strict=True):
            tensor.set_output(True).set_dim(list(x.shape)).set_stride(x.strides)
            tensor.set_data_type(_type(x.dtype))
            tensors.append(tensor)
        # For float32, a tensor core means TF32.
        unwanted = [*_INEXACT, *_TRANSFORMS, *["TENSOR_CORE"] * (dtype.name == "float32")]
        unwanted += ["NONDETERMINISTIC"] * (name != "attention_adjoint")
        try:
            graph.validate()
            graph.build_operation_graph()
            graph.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
            graph.deselect_numeric_notes([getattr(cudnn.numerical_note, x) for x in unwanted])
            graph.check_support()
            graph.build_plans()
        except cudnn.cudnnGraphNotSupportedError:
            return None

        def call(workspace: int, *addresses: int) -> None:
            cudnn.set_stream(handle=self._handle, stream=int(self._device.stream))
            graph.execute(
                dict(zip(tensors, addresses, strict=True)), workspace, handle=self._handle
            )

        return Plan(call, graph.get_workspace_size())
