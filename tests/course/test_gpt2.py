"""GPT-2 on the course's kernels gives what `transformers` gives, and refuses what it cannot run."""

import json
import sys

import pytest
import torch
from support.commands import gpulearn as command

from gpulearn import gpt2
from gpulearn.course import catalogue
from gpulearn.findings import UsageError
from gpulearn.notebook.solutions import references
from gpulearn.workspace.files import Workspace

TINY = {"n_layer": 2, "n_head": 3, "n_embd": 48, "vocab_size": 100, "n_positions": 12}
PROMPT = [5, 17, 42, 8]
REAL = "distilbert/distilgpt2"  # GPT-2 with six blocks


@pytest.fixture(scope="module")
def ops():
    return references(*gpt2.KERNELS)


def difference(original, model, prompt, steps):
    """Return the largest difference between our logits and those of `transformers`."""
    ours = torch.stack([model.prefill(prompt), *(model.step() for _ in range(steps))]).cpu()
    with torch.no_grad():
        theirs = original(model.text[None, : len(prompt) + steps].cpu()).logits[0, -steps - 1 :]
    return (ours - theirs).abs().max()


@pytest.mark.parametrize("tied", [True, False])
def test_a_tiny_models_logits_are_those_of_transformers(ops, tied):
    tiny = gpt2.seeded(**TINY, tie_word_embeddings=tied)
    assert difference(tiny, gpt2.Model(gpt2.weights_of(tiny), ops), PROMPT, 2) < 0.01


def test_a_missing_bias_moves_the_logits_tens_of_times_as_far(ops):
    weights = gpt2.weights_of(tiny := gpt2.seeded(**TINY))
    rounding = difference(tiny, gpt2.Model(weights, ops), PROMPT, 0)
    weights.layers[0].out_bias.zero_()
    assert difference(tiny, gpt2.Model(weights, ops), PROMPT, 0) > 20 * rounding


def test_a_replayed_graph_writes_the_same_text_up_to_the_last_position(ops):
    tiny = gpt2.seeded(**TINY)
    model, text = gpt2.Model(gpt2.weights_of(tiny), ops), list(PROMPT)
    for _ in range(9):
        text.append(int(tiny(torch.tensor([text])).logits[0, -1].argmax()))
    assert list(model.generate(PROMPT, 9)) == text[4:]
    assert list(model.generate(text[:6], 3, graph=False)) == text[6:9]


@pytest.mark.parametrize(
    ("prompt", "count", "message"),
    [([], 1, "empty"), ([3, 100], 1, "not 100"), ([-1], 1, "not -1"), (PROMPT, 10, "at most 12")],
)
def test_a_prompt_that_cannot_be_run_is_refused_at_once(prompt, count, message):
    model = gpt2.Model(gpt2.weights_of(gpt2.seeded(**TINY)), None)
    with pytest.raises(UsageError, match=message):
        model.generate(prompt, count)


def test_a_saved_model_loads_whole_from_its_folder(tmp_path):
    (tiny := gpt2.seeded(**TINY)).save_pretrained(tmp_path)
    again = gpt2.load(tmp_path).state_dict()
    assert all(torch.equal(again[name], tensor) for name, tensor in tiny.state_dict().items())
    with pytest.raises(UsageError, match="tokenizer"):
        gpt2.tokenizer(tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"n_layer": 3}, "lacks 12 of its tensors"),
        ({"model_type": "bert"}, "a bert model"),
        ({"n_head": 4}, "heads of 16, 32, 64 or 128"),
        ({"activation_function": "relu"}, "relu"),
        ({"scale_attn_by_inverse_layer_idx": True}, "scales its attention"),
    ],
)
def test_another_kind_of_model_is_refused(tmp_path, change, message):
    gpt2.seeded(**TINY).save_pretrained(tmp_path)
    config = tmp_path / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(UsageError, match=message):
        gpt2.load(tmp_path)


def test_a_missing_folder_a_cut_file_and_a_missing_library_are_named(tmp_path, monkeypatch):
    with pytest.raises(UsageError, match="not a folder"):
        gpt2.load(tmp_path / "none")
    gpt2.seeded(**TINY).save_pretrained(tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(UsageError, match="Cannot load weights"):
        gpt2.load(tmp_path)
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(UsageError, match="pip install transformers"):
        gpt2.load(tmp_path)


@pytest.mark.emulator
def test_no_speed_is_given_without_a_gpu(ops):
    with pytest.raises(UsageError, match="only be measured on a GPU"):
        gpt2.tokens_per_second(gpt2.seeded(**TINY), ops)


@pytest.fixture(scope="module")
def real():
    try:
        return gpt2.load(REAL), gpt2.tokenizer(REAL)
    except UsageError as error:
        pytest.skip(f"needs the Hugging Face hub ({error})")


@pytest.mark.slow
def test_real_weights_give_the_logits_of_transformers(ops, real):
    original, tokenizer = real
    model = gpt2.Model(gpt2.weights_of(original), ops)
    assert difference(original, model, tokenizer.encode("The Eiffel Tower is in"), 1) < 0.3


@pytest.mark.slow
def test_the_command_writes_with_the_learners_kernel_and_says_so(tmp_path, real):
    tokenizer, workspace = real[1], Workspace(tmp_path / "course")
    tiny = gpt2.seeded(**TINY | {"vocab_size": len(tokenizer), "n_layer": 1})
    for part in (tiny, tokenizer):
        part.save_pretrained(tmp_path / "model")
    workspace.update()
    gelu = catalogue.exercise("triton/bias_gelu")
    workspace.answer(gelu).write_text(
        gelu.code("solution") + "\nraise SystemExit('an experiment')\n"
    )
    done = command(
        "generate", "[bold]Hi", "--tokens", "3", "--model", "../model", cwd=workspace.root
    )
    text = tiny.generate(torch.tensor([tokenizer.encode("[bold]Hi")]), max_new_tokens=3)[0]
    assert done.stdout.splitlines()[-1] == tokenizer.decode(text)
    assert "yours, from exercises/triton/bias_gelu.py" in done.stdout
    assert done.stdout.count("the reference") == len(gpt2.KERNELS) - 1
