"""A tiny language model with random bfloat16 weights, in Hugging Face's layout."""

import json
from pathlib import Path

import numpy as np
from ml_dtypes import bfloat16
from safetensors.numpy import save_file

EXAMPLES = Path(__file__).parents[2] / "examples"
WORDS = ["end", "red", "green", "blue", "black", "white", "grey"]
CONFIG = {
    "vocab_size": len(WORDS),
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "rms_norm_eps": 1e-5,
    "rope_theta": 100,
    "eos_token_id": 0,
}
LAYER = {
    "input_layernorm": (16,),
    "self_attn.q_proj": (16, 16),
    "self_attn.k_proj": (8, 16),
    "self_attn.v_proj": (8, 16),
    "self_attn.o_proj": (16, 16),
    "post_attention_layernorm": (16,),
    "mlp.gate_proj": (24, 16),
    "mlp.up_proj": (24, 16),
    "mlp.down_proj": (16, 24),
}
SHAPES = {f"layers.{k}.{name}": shape for k in range(2) for name, shape in LAYER.items()}
SHAPES |= {"embed_tokens": (len(WORDS), 16), "norm": (16,)}
_random = np.random.default_rng(0)
_STORED = {name: _random.normal(0, 0.6, s).astype(bfloat16) for name, s in SHAPES.items()}
WEIGHTS = {name: value.astype(float) for name, value in _STORED.items()}


def write(folder):
    (folder / "config.json").write_text(json.dumps(CONFIG))
    weights = {f"model.{name}.weight": value for name, value in _STORED.items()}
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder
