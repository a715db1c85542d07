"""Forwards names to their importers until those have moved."""

from gpulearn.workers.channel import ChannelError as WireError
from gpulearn.workers.channel import decode, encode

__all__ = ["WireError", "decode", "encode"]
