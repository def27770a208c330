"""The Transformer: its layers, its encoder and its decoder."""

from __future__ import annotations

import copy
from typing import Any, Self

from ad_compiler import ops
from ad_compiler.initializer import initializer
from ad_compiler.nn import checks
from ad_compiler.nn.layer.activations import as_activation
from ad_compiler.nn.layer.attention import MultiheadAttention
from ad_compiler.nn.layer.basic import Dense, Dropout
from ad_compiler.nn.layer.containers import CellList
from ad_compiler.nn.layer.normalization import LayerNorm
from ad_compiler.runtime.objects.cell import Cell
from ad_compiler.runtime.objects.dtypes import float32
from ad_compiler.runtime.objects.tensor import Tensor


class _TransformerLayer(Cell):
    _attends_to_memory: bool
    _arguments: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        layer = super().__new__(cls)
        layer._arguments = (args, kwargs)
        return layer

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Any = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        dtype: Any = float32,
    ) -> None:
        super().__init__()
        self.norm_first = checks.flag("norm_first", norm_first)
        self.self_attn = MultiheadAttention(
            d_model, nhead, dropout, batch_first=batch_first, dtype=dtype
        )
        if self._attends_to_memory:
            self.multihead_attn = MultiheadAttention(
                d_model, nhead, dropout, batch_first=batch_first, dtype=dtype
            )
        self.dense1 = Dense(d_model, dim_feedforward, dtype=dtype)
        self.dense2 = Dense(dim_feedforward, d_model, dtype=dtype)
        self.norm1 = LayerNorm((d_model,), epsilon=layer_norm_eps, dtype=dtype)
        self.norm2 = LayerNorm((d_model,), epsilon=layer_norm_eps, dtype=dtype)
        if self._attends_to_memory:
            self.norm3 = LayerNorm((d_model,), epsilon=layer_norm_eps, dtype=dtype)
        self.dropout = Dropout(p=dropout)
        # Here the name means the exact function, though `GELU()` is the approximation.
        self.activation = ops.gelu if activation == "gelu" else as_activation(activation)

    def _another(self) -> Self:
        """A layer made with the same arguments, and so with initial weights of its own."""
        args, kwargs = copy.deepcopy(self._arguments)
        return type(self)(*args, **kwargs)

    def _attend(self, x: Tensor, mask: Any, padding_mask: Any) -> Tensor:
        return self.dropout(self.self_attn(x, x, x, padding_mask, False, mask)[0])

    def _feed_forward(self, x: Tensor) -> Tensor:
        return self.dropout(self.dense2(self.dropout(self.activation(self.dense1(x)))))


class TransformerEncoderLayer(_TransformerLayer):
    """Self-attention, then a two-layer network, each with a residual connection and a norm."""

    _attends_to_memory = False

    def construct(
        self,
        src: Tensor,
        src_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
    ) -> Tensor:
        if self.norm_first:
            x = src + self._attend(self.norm1(src), src_mask, src_key_padding_mask)
            return x + self._feed_forward(self.norm2(x))
        x = self.norm1(src + self._attend(src, src_mask, src_key_padding_mask))
        return self.norm2(x + self._feed_forward(x))


class TransformerEncoder(Cell):
    """`num_layers` new layers like `encoder_layer`, and then `norm`."""

    def __init__(
        self, encoder_layer: TransformerEncoderLayer, num_layers: int, norm: Cell | None = None
    ) -> None:
        super().__init__()
        checks.instance("encoder_layer", encoder_layer, TransformerEncoderLayer)
        self.num_layers = checks.count("num_layers", num_layers)
        self.layers = CellList(encoder_layer._another() for _ in range(num_layers))
        self.norm = norm

    def construct(
        self,
        src: Tensor,
        src_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
    ) -> Tensor:
        x = src
        for layer in self.layers:
            x = layer(x, src_mask, src_key_padding_mask)
        return x if self.norm is None else self.norm(x)


class TransformerDecoderLayer(_TransformerLayer):
    """An encoder's layer, with attention to `memory` between its two parts."""

    _attends_to_memory = True

    def _recall(self, x: Tensor, memory: Tensor, mask: Any, padding_mask: Any) -> Tensor:
        return self.dropout(self.multihead_attn(x, memory, memory, padding_mask, False, mask)[0])

    def construct(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
    ) -> Tensor:
        if self.norm_first:
            x = tgt + self._attend(self.norm1(tgt), tgt_mask, tgt_key_padding_mask)
            x = x + self._recall(self.norm2(x), memory, memory_mask, memory_key_padding_mask)
            return x + self._feed_forward(self.norm3(x))
        x = self.norm1(tgt + self._attend(tgt, tgt_mask, tgt_key_padding_mask))
        x = self.norm2(x + self._recall(x, memory, memory_mask, memory_key_padding_mask))
        return self.norm3(x + self._feed_forward(x))


class TransformerDecoder(Cell):
    """`num_layers` new layers like `decoder_layer`, and then `norm`."""

    def __init__(
        self, decoder_layer: TransformerDecoderLayer, num_layers: int, norm: Cell | None = None
    ) -> None:
        super().__init__()
        checks.instance("decoder_layer", decoder_layer, TransformerDecoderLayer)
        self.num_layers = checks.count("num_layers", num_layers)
        self.layers = CellList(decoder_layer._another() for _ in range(num_layers))
        self.norm = norm

    def construct(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
    ) -> Tensor:
        x = tgt
        for layer in self.layers:
            x = layer(
                x, memory, tgt_mask, memory_mask, tgt_key_padding_mask, memory_key_padding_mask
            )
        return x if self.norm is None else self.norm(x)


class Transformer(Cell):
    """An encoder and a decoder, each with a final norm. Matrices start as `XavierUniform`."""

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Any = "relu",
        custom_encoder: Cell | None = None,
        custom_decoder: Cell | None = None,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        dtype: Any = float32,
    ) -> None:
        super().__init__()
        self.d_model, self.nhead, self.batch_first = d_model, nhead, batch_first
        sizes = d_model, nhead, dim_feedforward
        options = dropout, activation, layer_norm_eps, batch_first, norm_first, dtype

        def stack(kind: Any, layer: Any, count: int) -> Cell:
            norm = LayerNorm((d_model,), epsilon=layer_norm_eps, dtype=dtype)
            return kind(layer(*sizes, *options), count, norm)

        if custom_encoder is None:
            custom_encoder = stack(TransformerEncoder, TransformerEncoderLayer, num_encoder_layers)
        if custom_decoder is None:
            custom_decoder = stack(TransformerDecoder, TransformerDecoderLayer, num_decoder_layers)
        self.encoder, self.decoder = custom_encoder, custom_decoder
        for each in self.get_parameters():
            if each.ndim > 1:
                each.set_data(initializer("xavier_uniform", each.shape, each.dtype))

    def construct(
        self,
        src: Tensor,
        tgt: Tensor,
        src_mask: Tensor | None = None,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
    ) -> Tensor:
        memory = self.encoder(src, src_mask=src_mask, src_key_padding_mask=src_key_padding_mask)
        return self.decoder(
            tgt,
            memory,
            tgt_mask=tgt_mask,
            memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask,
            memory_key_padding_mask=memory_key_padding_mask,
        )
