"""Fine-tune a pretrained language model on a text, and let it continue a prompt before and after.

The default model is a download of 270 MB. Its checkpoint, with Adam's state, takes 1.6 GB.
"""

import argparse
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

import ad_compiler as ad
import llama
from ad_compiler import Tensor, mint, ops

TEXT = """\
The island of Orrowick is known for its blue pears, which ripen in the dark and are picked by \
lantern. Its only town, Tansy Quay, has nine hundred people and one clock. The clock runs \
backwards on Sundays, so that nobody is ever late for lunch. Twice a week the ferry Marigold \
brings flour, letters and gossip from the mainland, and it takes the pears away in crates of \
straw. Visitors are asked to leave their umbrellas on the pier, because the goats eat them.
"""
BATCH, CONTEXT = 2, 64


def find(name):
    """The folder of that name, or else one that is fetched from the Hugging Face Hub."""
    if Path(name).is_dir():
        return Path(name)
    files = ["config.json", "model.safetensors", "tokenizer.json"]
    return Path(snapshot_download(name, allow_patterns=files))


def load_tokenizer(folder):
    return Tokenizer.from_str((folder / "tokenizer.json").read_text(encoding="utf-8"))


def training_step(model, optimizer):
    def loss_of(ids):
        logits = model(ids[:, :-1])
        return ops.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten())

    grad_fn = ad.value_and_grad(loss_of, None, optimizer.parameters)

    @ad.compile
    def step(ids):
        loss, grads = grad_fn(ids)
        optimizer(grads)
        return loss

    return step


def batch(ids, number):
    """Stretches of the text. The step's number chooses them, so a resumed run sees the same."""
    length = min(CONTEXT + 1, len(ids))
    starts = np.random.default_rng(number).integers(len(ids) - length + 1, size=(BATCH, 1))
    return Tensor(ids[starts + np.arange(length)])


def write(model, tokenizer, prompt, count):
    ids = tokenizer.encode(prompt).ids
    for token in model.generate(ids, count):
        if token == model.config.eos_token_id:
            break
        ids.append(token)
    return tokenizer.decode(ids)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("text", type=Path, nargs="?", help="a UTF-8 file; by default, a few sentences")
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a Hub name or a folder")
    add("--steps", type=int, default=20, help="in all, with those of a resumed run")
    add("--rate", type=float, default=1e-4, help="the learning rate of a new run")
    add("--save", type=Path, help="a .safetensors file to write at the end")
    add("--resume", type=Path, help="a file that --save wrote")
    add("--prompt", default="The island of Orrowick is known for")
    add("--tokens", type=int, default=40, help="how many to generate")
    args = parser.parse_args()
    try:
        text = args.text.read_text(encoding="utf-8") if args.text else TEXT
        folder = find(args.model)
        model, tokenizer = llama.load(folder), load_tokenizer(folder)
        optimizer = mint.optim.AdamW(model.trainable_params(), args.rate)
        if args.resume:
            ad.load_checkpoint(args.resume, optimizer)
    except (OSError, ValueError, RuntimeError) as error:
        parser.error(str(error))
    ids = np.array(tokenizer.encode(text).ids)
    if len(ids) < 2 or not tokenizer.encode(args.prompt).ids:
        parser.error("the text needs two tokens at least, and the prompt one")

    print("before:", write(model, tokenizer, args.prompt, args.tokens))
    step = training_step(model, optimizer)
    for number in range(optimizer.global_step.item(), args.steps):
        print(f"step {number + 1}: loss {step(batch(ids, number)):.6f}", flush=True)
    if args.save:
        ad.save_checkpoint(optimizer, args.save)  # it holds the weights as well as its own state
    print("after:", write(model, tokenizer, args.prompt, args.tokens))


if __name__ == "__main__":
    main()
