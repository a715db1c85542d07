"""Loads GPT-2 with `transformers`, and converts its weights for the course's kernels."""

from __future__ import annotations

import importlib
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gpulearn.findings import UsageError

HUB_NAME = "openai-community/gpt2"
HEAD_SIZES, MAX_WIDTH = (16, 32, 64, 128), 4096  # what the exercises' statements promise
GELUS = ("gelu", "gelu_new", "gelu_pytorch_tanh")
Source = str | PathLike[str]


@dataclass(frozen=True)
class Layer:
    """The weights of one block. Norms are float32. The rest is float16, with a row per output."""

    norm1_weight: Tensor
    norm1_bias: Tensor
    qkv_weight: Tensor
    qkv_bias: Tensor
    out_weight: Tensor
    out_bias: Tensor
    norm2_weight: Tensor
    norm2_bias: Tensor
    up_weight: Tensor
    up_bias: Tensor
    down_weight: Tensor
    down_bias: Tensor
    eps: float


@dataclass(frozen=True)
class Weights:
    """The weights of a model. `scores` is the same tensor as `embeddings` if the two are tied."""

    embeddings: Tensor
    positions: Tensor
    layers: tuple[Layer, ...]
    norm_weight: Tensor
    norm_bias: Tensor
    scores: Tensor
    heads: int
    eps: float


def library() -> Any:
    """Import `transformers`, with its logging and progress bars turned off."""
    # In a notebook without widgets, tqdm warns on import about bars that are turned off below.
    warnings.filterwarnings("ignore", "IProgress not found")
    try:
        transformers = importlib.import_module("transformers")
    except ModuleNotFoundError:
        raise UsageError("GPT-2 needs the transformers package: pip install transformers") from None
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def _fetch(loader: Callable[..., Any], source: Source, what: str, **options: Any) -> Any:
    name = str(Path(source).expanduser()) if str(source).startswith("~") else str(source)
    if (name.startswith(("/", ".")) or Path(name).is_file()) and not Path(name).is_dir():
        raise UsageError(f"{name} is not a folder. Name the one that holds config.json.")
    try:
        return loader(name, **options)
    except Exception as error:  # the hub, its client and each file format have errors of their own
        reason = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise UsageError(f"Cannot load {what} from {name}: {reason}") from None


def _check(config: Any) -> None:
    if config.model_type != "gpt2":
        raise UsageError(f"This is a {config.model_type} model, and the kernels are for GPT-2.")
    if config.n_embd / config.n_head not in HEAD_SIZES or config.n_embd > MAX_WIDTH:
        raise UsageError(
            f"The kernels take heads of 16, 32, 64 or 128, and a width of up to {MAX_WIDTH}. This "
            f"model has {config.n_head} heads and a width of {config.n_embd}."
        )
    if config.activation_function not in GELUS:
        raise UsageError(f"The kernels have GELU, and this model {config.activation_function}.")
    if config.scale_attn_by_inverse_layer_idx or not config.scale_attn_weights:
        raise UsageError("This model scales its attention scores in a way that the kernels do not.")


def load(source: Source = HUB_NAME) -> Any:
    """Load the `transformers` model of that name on the Hugging Face hub, or in that folder."""
    transformers = library()
    _check(_fetch(transformers.AutoConfig.from_pretrained, source, "a model"))
    loader = transformers.GPT2LMHeadModel.from_pretrained
    model, loading = _fetch(
        loader, source, "weights", dtype=torch.float32, output_loading_info=True
    )
    if missing := sorted(loading["missing_keys"]):  # which would be left as random numbers
        raise UsageError(f"{source} lacks {len(missing)} of its tensors, such as {missing[0]}.")
    return model.eval()


def tokenizer(source: Source = HUB_NAME) -> Any:
    """Load the tokenizer of that model."""
    found = _fetch(library().AutoTokenizer.from_pretrained, source, "a tokenizer")
    if not found.encode("a"):  # a folder without its files gives one that knows no token
        raise UsageError(f"{source} has no tokenizer: save one there with save_pretrained.")
    return found


def seeded(**sizes: int) -> Any:
    """Return a `transformers` GPT-2 with seeded random weights. `sizes` go to `GPT2Config`."""
    transformers, generator = library(), np.random.default_rng(0)
    config = transformers.GPT2Config(bos_token_id=None, eos_token_id=None, **sizes)
    with torch.device("meta"):
        model = transformers.GPT2LMHeadModel(config)
    model.to_empty(device="cpu").tie_weights()
    # As it starts for training, each bias is 0 and each gain 1, which would hide mistakes.
    for name, parameter in model.named_parameters():
        values = torch.from_numpy(generator.standard_normal(parameter.shape, np.float32))
        spread = 0.1 if values.dim() == 1 else config.n_embd**-0.5
        parameter.data.copy_(values * spread + (".ln_" in name and name.endswith("weight")))
    return model.eval()


def weights_of(model: Any) -> Weights:
    """Copy a `transformers` model's weights to the device, in the layout that the kernels take."""
    _check(model.config)
    body, eps = model.transformer, model.config.layer_norm_epsilon

    def on_device(tensor: Tensor, dtype: torch.dtype = torch.float16) -> Tensor:
        return tensor.detach().to(dtype).contiguous().to("cuda", copy=True)

    def norm(module: Any) -> tuple[Tensor, Tensor]:
        return on_device(module.weight, torch.float32), on_device(module.bias, torch.float32)

    def linear(module: Any) -> tuple[Tensor, Tensor]:
        return on_device(module.weight.T), on_device(module.bias)  # GPT-2 has a row for each input

    layers = tuple(
        Layer(
            *norm(block.ln_1),
            *linear(block.attn.c_attn),
            *linear(block.attn.c_proj),
            *norm(block.ln_2),
            *linear(block.mlp.c_fc),
            *linear(block.mlp.c_proj),
            eps,
        )
        for block in body.h
    )
    embeddings, is_tied = on_device(body.wte.weight), model.lm_head.weight is body.wte.weight
    scores = embeddings if is_tied else on_device(model.lm_head.weight)
    positions = on_device(body.wpe.weight, torch.float32)
    return Weights(
        embeddings, positions, layers, *norm(body.ln_f), scores, model.config.n_head, eps
    )
