"""Defines `generate`, which runs GPT-2 on the learner's kernels."""

from __future__ import annotations

from typing import Annotated

import typer

from gpulearn.report.terminal import console, plain

UNFINISHED = "\N{REPLACEMENT CHARACTER}"  # a token may hold only part of a character


def generate(
    prompt: Annotated[str, typer.Argument(help="The text to continue.")],
    model: Annotated[
        str, typer.Option(help="A GPT-2 model's name on the Hugging Face hub, or its folder.")
    ] = "openai-community/gpt2",
    tokens: Annotated[
        int, typer.Option(min=1, help="The maximum number of tokens to generate.")
    ] = 20,
    graph: Annotated[bool, typer.Option(help="Replay each step as a CUDA graph.")] = True,
) -> None:
    """Generate text with GPT-2, using your kernels where they pass and the reference elsewhere."""
    import gpulearn
    from gpulearn.course import gpt2

    gpulearn.setup("triton")
    original, tokenizer = gpt2.load(model), gpt2.tokenizer(model)
    prompt = prompt.encode(errors="replace").decode()  # a shell may pass bytes that are no text
    prompt_ids = tokenizer.encode(prompt)
    gpt = gpt2.Model(gpt2.weights_of(original), None)
    generated = gpt.generate(
        prompt_ids, tokens, graph=graph
    )  # refuses a bad prompt before any grading
    gpt.ops = gpulearn.answers(*gpt2.KERNELS)

    out, shown, new = console(), "", []
    out.print(plain(f"\n{prompt}", "bold"), end="", soft_wrap=True)
    for token in generated:
        if token == tokenizer.eos_token_id:
            break
        new.append(token)
        if not (so_far := tokenizer.decode(new)).endswith(UNFINISHED):
            out.print(plain(so_far[len(shown) :]), end="", soft_wrap=True)
            shown = so_far
    out.print(plain(tokenizer.decode(new)[len(shown) :]), soft_wrap=True)
