"""A Llama language model in Cells, with the Parameter names of Hugging Face's checkpoints."""

import json
from dataclasses import dataclass, fields

import numpy as np

import ad_compiler as ad
from ad_compiler import Parameter, Tensor, nn, ops
from ad_compiler.mint.nn import Embedding, Linear

# Other values of these settings need layers that are not written here.
ASSUMED = {
    "model_type": "llama",
    "hidden_act": "silu",
    "attention_bias": False,
    "mlp_bias": False,
    "tie_word_embeddings": True,
    "rope_scaling": None,
    "rope_type": "default",
}


@dataclass(frozen=True)
class Config:
    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int
    rms_norm_eps: float
    rope_theta: float
    eos_token_id: int

    @classmethod
    def read(cls, path):
        given = json.loads(path.read_text(encoding="utf-8"))
        given |= given.get("rope_parameters") or {}
        for name, value in ASSUMED.items():
            if given.get(name, value) != value:
                raise ValueError(f"{path} has {name}={given[name]!r}, not {value!r}")
        if missing := [field.name for field in fields(cls) if field.name not in given]:
            raise ValueError(f"{path} lacks {', '.join(missing)}")
        return cls(**{field.name: given[field.name] for field in fields(cls)})

    @property
    def head_size(self):
        return self.hidden_size // self.num_attention_heads


class RMSNorm(nn.Cell):
    def __init__(self, config):
        super().__init__()
        self.weight = Parameter(ops.ones(config.hidden_size))
        self.eps = config.rms_norm_eps

    def construct(self, x):
        return x * ops.rsqrt((x * x).mean(-1, True) + self.eps) * self.weight


def rotate(x, cos, sin):
    """Turn each pair of features by an angle that grows with the position."""
    first, second = x.chunk(2, -1)
    return ops.cat([first * cos - second * sin, second * cos + first * sin], -1)


class Attention(nn.Cell):
    """Each head of keys and values serves a group of heads of queries."""

    def __init__(self, config):
        super().__init__()
        width, self.groups = config.hidden_size, config.num_key_value_heads
        self.head_size = config.head_size
        self.q_proj = Linear(width, width, bias=False)
        self.k_proj = Linear(width, self.groups * self.head_size, bias=False)
        self.v_proj = Linear(width, self.groups * self.head_size, bias=False)
        self.o_proj = Linear(width, width, bias=False)

    def heads(self, x):
        """(batch, time, features) as (batch, group, head, time, features)."""
        return x.reshape(*x.shape[:2], self.groups, -1, self.head_size).permute(0, 2, 3, 1, 4)

    def construct(self, x, rotation, future, cache):
        q = rotate(self.heads(self.q_proj(x)), *rotation)
        k = rotate(self.heads(self.k_proj(x)), *rotation)
        v = self.heads(self.v_proj(x))
        if cache is not None:
            new, seen = future.shape
            cache[0, ..., seen - new : seen, :] = k
            cache[1, ..., seen - new : seen, :] = v
            k, v = cache[0, ..., :seen, :], cache[1, ..., :seen, :]
        scores = q @ k.mT * self.head_size**-0.5
        mixed = scores.masked_fill(future, -np.inf).softmax(-1) @ v
        return self.o_proj(mixed.permute(0, 3, 1, 2, 4).reshape(x.shape))


class FeedForward(nn.Cell):
    def __init__(self, config):
        super().__init__()
        self.gate_proj = Linear(config.hidden_size, config.intermediate_size, bias=False)
        self.up_proj = Linear(config.hidden_size, config.intermediate_size, bias=False)
        self.down_proj = Linear(config.intermediate_size, config.hidden_size, bias=False)

    def construct(self, x):
        return self.down_proj(ops.silu(self.gate_proj(x)) * self.up_proj(x))


class Layer(nn.Cell):
    def __init__(self, config):
        super().__init__()
        self.input_layernorm, self.self_attn = RMSNorm(config), Attention(config)
        self.post_attention_layernorm, self.mlp = RMSNorm(config), FeedForward(config)

    def construct(self, x, rotation, future, cache):
        x = x + self.self_attn(self.input_layernorm(x), rotation, future, cache)
        return x + self.mlp(self.post_attention_layernorm(x))


class Llama(nn.Cell):
    def __init__(self, config):
        super().__init__()
        self.config = config
        self.embed_tokens = Embedding(config.vocab_size, config.hidden_size)
        self.layers = nn.CellList([Layer(config) for _ in range(config.num_hidden_layers)])
        self.norm = RMSNorm(config)
        exponents = np.arange(0, config.head_size, 2) / config.head_size
        self.frequencies = Tensor(config.rope_theta**-exponents, ad.float32)

    def construct(self, ids, cache=None, start=0):
        """Logits for the token after each of `ids`. `cache` holds `start` earlier tokens."""
        seen = ops.arange(start + ids.shape[1])
        positions = start + ops.arange(ids.shape[1])[:, None]
        angles, future = positions * self.frequencies, positions < seen
        rotation = angles.cos(), angles.sin()
        x = self.embed_tokens(ids)
        for number, layer in enumerate(self.layers):
            x = layer(x, rotation, future, None if cache is None else cache[number])
        return self.norm(x) @ self.embed_tokens.weight.T

    def empty_cache(self, length):
        """Room for each layer's keys and values of one text."""
        layers, groups = self.config.num_hidden_layers, self.config.num_key_value_heads
        return ops.zeros((layers, 2, 1, groups, 1, length, self.config.head_size))

    @ad.compile
    def next_token(self, ids, cache, start):
        return self(ids, cache, start)[:, -1:].argmax(-1)

    def generate(self, prompt, count):
        """The likeliest `count` tokens after `prompt`, one at a time."""
        ids, cache, start = Tensor([prompt]), self.empty_cache(len(prompt) + count), 0
        for _ in range(count):
            ids, start = self.next_token(ids, cache, start), start + ids.shape[1]
            yield ids.item()


def load(folder):
    """The model in a folder of Hugging Face's layout. Its weights become float32."""
    model = Llama(Config.read(folder / "config.json"))
    ad.load_checkpoint(folder / "model.safetensors", model)
    return model
