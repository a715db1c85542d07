"""Runs GPT-2 on the course's own kernels."""

from gpulearn.course.gpt2.model import KERNELS, Model
from gpulearn.course.gpt2.speed import kernel_times, tokens_per_second
from gpulearn.course.gpt2.weights import Layer, Weights, load, seeded, tokenizer, weights_of

__all__ = [
    "KERNELS",
    "Layer",
    "Model",
    "Weights",
    "kernel_times",
    "load",
    "seeded",
    "tokenizer",
    "tokens_per_second",
    "weights_of",
]
