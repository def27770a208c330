"""The example that fine-tunes a language model, in native code."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers
from train.tiny_llama import EXAMPLES, WEIGHTS, WORDS, write

import ad_compiler as ad

pytestmark = pytest.mark.thorough


def test_the_script_learns_a_text_and_resumes_exactly(tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(EXAMPLES)
    tokenizer = Tokenizer(models.WordLevel({word: k for k, word in enumerate(WORDS)}, "end"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    monkeypatch.chdir(write(tmp_path))
    Path("text").write_text("red green blue black white " * 30)

    def run(options):
        common = "text --model . --rate 0.02 --prompt green --tokens 5"
        monkeypatch.setattr(sys, "argv", ["script", *common.split(), *options.split()])
        runpy.run_path(str(EXAMPLES / "finetune_language_model.py"), run_name="__main__")
        output = capsys.readouterr().out
        return re.findall(r"step .*", output), re.findall(r"(?:before|after): (.*)", output)

    steps, (before, after) = run("--steps 40 --save whole.safetensors")
    assert before != after == "green blue black white red green"
    first, _ = run("--steps 7 --save part.safetensors")
    rest, _ = run("--steps 40 --resume part.safetensors --save resumed.safetensors")
    assert first + rest == steps
    whole, resumed = (ad.load_checkpoint(f"{name}.safetensors") for name in ("whole", "resumed"))
    assert len(whole) > 3 * len(WEIGHTS)
    assert all(np.array_equal(resumed[name], value) for name, value in whole.items())
