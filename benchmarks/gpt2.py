"""Measures the speed and accuracy of GPT-2, at its real size, on the reference kernels.

python benchmarks/gpt2.py speed            on a GPU: tokens a second, beside transformers
python benchmarks/gpt2.py logits [MODEL]   anywhere: real weights, against transformers' logits
"""

import sys

import torch

import gpulearn
from gpulearn import gpt2
from gpulearn.course.gpt2.weights import HUB_NAME
from gpulearn.notebook.solutions import references

PROMPT, COUNT = "A GPU is a kind of computer that", 8


def speed() -> None:
    """Print tokens a second. The weights are random, which does not change a step's time."""
    ops = references(*gpt2.KERNELS)
    rates = gpulearn.measure(
        "gpt2_speed", lambda: gpt2.tokens_per_second(gpt2.seeded(), ops)
    ).values
    for name, rate in rates.items():
        print(f"{name:26} {rate:7,.0f} tokens a second {rate / rates['transformers']:6.1f}×")


def logits(source: str = HUB_NAME) -> None:
    """Print how far the logits are from those of `transformers`, with real weights."""
    original, tokenizer = gpt2.load(source), gpt2.tokenizer(source)
    model = gpt2.Model(gpt2.weights_of(original), references(*gpt2.KERNELS))
    prompt = tokenizer.encode(PROMPT)
    ours = torch.stack([model.prefill(prompt), *(model.step() for _ in range(COUNT - 1))]).cpu()
    text = model.text[: len(prompt) + COUNT].cpu()
    with torch.no_grad():
        theirs = original(text[None, :-1]).logits[0, -COUNT:]
    print(repr(tokenizer.decode(text)))
    difference = (ours - theirs).abs().max()
    print(f"largest logit {theirs.abs().max():.0f}, largest difference {difference:.2f}")
    print(f"the same token at {(ours.argmax(1) == theirs.argmax(1)).sum()} of {COUNT} steps")


if __name__ == "__main__":
    if not (run := {"speed": speed, "logits": logits}.get("".join(sys.argv[1:2]))):
        sys.exit(__doc__)
    gpulearn.setup("triton")
    run(*sys.argv[2:])
