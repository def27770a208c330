"""The language model of `examples/llama.py` against eager PyTorch with `transformers`.

Both load the same weights in float32. Their logits, their greedy tokens and their losses over the
training steps must agree. Then they take turns, with the same threads, batches and AdamW.
It needs `pip install ".[llm]" torch "transformers>=5.27"`.
"""

import argparse
import os
import statistics
import sys
import time
from pathlib import Path

import harness

# In place of this folder, whose `kernels` would hide the package that `transformers` imports.
sys.path[0] = str(Path(__file__).parents[1] / "examples")

PROMPT_TOKENS = 16
# Each side's idle threads spin for a while after its turn, and would slow the other's.
PAUSE = 0.25


def timed(clock, function, *arguments):
    start = clock()
    result = function(*arguments)
    return clock() - start, result


def in_turns(turns, rounds):
    """What each turn returns in each round. The order is reversed in every other round."""
    results = {name: [] for name in turns}
    for number in range(rounds):
        for name in list(turns)[:: -1 if number % 2 else 1]:
            time.sleep(PAUSE)
            results[name].append(turns[name](number))
    return results


def demand(holds, message):
    if not holds:
        sys.exit(f"the two disagree: {message}")


def compare_logits(ours, theirs, ids):
    import torch

    import ad_compiler as ad

    with torch.inference_mode():
        expected = theirs(torch.from_numpy(ids.asnumpy())).logits.numpy()
    found = ad.compile(lambda ids: ours(ids))(ids).asnumpy()
    error, size = abs(found - expected).max(), abs(expected).max()
    demand(error <= 1e-4 * size, f"logits of up to {size} differ by {error}")
    return {"largest_logit": float(size), "logit_error": float(error)}


def race_tokens(ours, theirs, prompt, count, rounds, clock):
    """Seconds for each token after the first, which also reads the prompt."""
    import torch

    def generate(prompt, count):
        """A bare loop, which is faster than `transformers`' own `generate`."""
        ids, cache = torch.tensor([prompt]), None
        for _ in range(count):
            with torch.inference_mode():
                output = theirs(ids, cache=cache, use_cache=True, logits_to_keep=1)
                ids, cache = output.logits.argmax(-1), output.cache
            yield ids.item()

    def turn(generate):
        tokens = generate(prompt, count + 1)
        first = next(tokens)
        seconds, rest = timed(clock, list, tokens)
        return seconds / count, [first, *rest]

    turns = {"ad_compiler": lambda _: turn(ours.generate), "torch": lambda _: turn(generate)}
    results = in_turns(turns, rounds + 1)
    written = [runs[0][1] for runs in results.values()]
    demand(written[0] == written[1], f"they write {written}")
    return {name: [seconds for seconds, _ in runs[1:]] for name, runs in results.items()}


def race_steps(ours, theirs, batches, fused, clock):
    """Seconds for each step after the first, which compiles or allocates; and all the losses."""
    import torch

    from ad_compiler import mint
    from finetune_language_model import training_step

    our_step = training_step(ours, mint.optim.AdamW(ours.trainable_params(), 1e-4))
    optimizer = torch.optim.AdamW(theirs.parameters(), 1e-4, fused=fused)

    def their_step(ids):
        ids = torch.from_numpy(ids.asnumpy())
        logits = theirs(ids[:, :-1], use_cache=False).logits
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss

    turns = {
        "ad_compiler": lambda number: timed(clock, our_step, batches[number]),
        "torch": lambda number: timed(clock, their_step, batches[number]),
    }
    results = in_turns(turns, len(batches))
    losses = [[loss.item() for _, loss in runs] for runs in results.values()]
    demand(all(abs(a - b) <= 1e-3 for a, b in zip(*losses, strict=True)), f"losses of {losses}")
    return {name: [seconds for seconds, _ in runs[1:]] for name, runs in results.items()}, losses


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a Hub name or a folder")
    add("--threads", type=int, default=int(os.getenv("AD_COMPILER_NUM_THREADS", os.cpu_count())))
    add("--rounds", type=int, default=7)
    add("--tokens", type=int, default=32, help="how many to time in a round")
    add("--unfused", action="store_true", help="PyTorch's default AdamW, not its faster fused one")
    add("--cpu-time", action="store_true", help="for one thread on a busy machine")
    add("--json", type=Path)
    args = parser.parse_args()
    # The libraries read these as they are imported.
    for name in ("AD_COMPILER", "OMP", "OPENBLAS", "MKL"):
        os.environ[f"{name}_NUM_THREADS"] = str(args.threads)
    import numpy as np
    import torch
    import transformers

    import llama
    from finetune_language_model import TEXT, batch, find, load_tokenizer

    figures = harness.machine() | {"threads": args.threads, "cpu_time": args.cpu_time}
    figures |= {"torch": torch.__version__, "transformers": transformers.__version__}
    folder = find(args.model)
    ours, tokenizer = llama.load(folder), load_tokenizer(folder)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    ids = np.array(tokenizer.encode(TEXT).ids)
    batches = [batch(ids, number) for number in range(args.rounds + 1)]
    clock = time.process_time if args.cpu_time else time.perf_counter

    figures |= compare_logits(ours, theirs, batches[0][:, :-1])
    prompt = ids[:PROMPT_TOKENS].tolist()
    tokens = race_tokens(ours, theirs, prompt, args.tokens, args.rounds, clock)
    steps, losses = race_steps(ours, theirs, batches, not args.unfused, clock)
    figures["loss_error"] = float(np.ptp(losses, axis=0).max())
    print(*(f"{name}: {value}" for name, value in figures.items()), "", sep="\n")

    rows, (size, length) = [], batches[0].shape
    for name, times in {"A token": tokens, f"A step on {size} x {length - 1}": steps}.items():
        here, there = (1e3 * statistics.median(times[side]) for side in ("ad_compiler", "torch"))
        rows.append([name, here, there, there / here])
    harness.print_table(["Median, ms", "ad_compiler", "PyTorch", "Times as fast"], rows)
    harness.save(args.json, figures | {"tokens": tokens, "steps": steps, "losses": losses})


if __name__ == "__main__":
    main()
