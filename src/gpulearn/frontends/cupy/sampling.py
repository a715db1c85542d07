"""`cupy.random`, on NumPy's generators. The distributions are CuPy's, and the values are not."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gpulearn.frontends.cupy.arrays import on_device

_TAKE_A_DTYPE = ("randint", "integers")


def _sampler(generator: Any, name: str) -> Callable[..., Any]:
    """CuPy's samplers take a `dtype` where NumPy's do not."""
    draw = getattr(generator, name)

    def sample(*arguments: Any, dtype: Any = None, **options: Any) -> Any:
        takes_dtype = name in _TAKE_A_DTYPE or "out" in options
        if dtype is not None and takes_dtype:
            options["dtype"] = dtype
        values = draw(*arguments, **options)
        return values if values is None or isinstance(values, bytes) else np.asarray(values, dtype)

    return on_device(sample, allow_host=True)


class _Samplers:
    _generator: Any

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        return _sampler(self._generator, name)


class RandomState(_Samplers):
    def __init__(self, seed: Any = None, method: Any = None) -> None:
        self._generator = np.random.RandomState()
        self.seed(seed)

    def seed(self, seed: Any = None) -> None:
        """It may have 64 bits."""
        self._generator.seed(None if seed is None else divmod(int(seed), 1 << 32))


class Generator(_Samplers):
    def __init__(self, seed: Any = None) -> None:
        self._generator = np.random.default_rng(getattr(seed, "_generator", seed))


_states = [RandomState()]


def find(name: str) -> Callable[..., Any]:
    name = "random_sample" if name in ("sample", "ranf") else name
    getattr(_states[0], name)
    return lambda *arguments, **options: getattr(_states[0], name)(*arguments, **options)


NAMES = {
    "RandomState": RandomState,
    **dict.fromkeys(("Generator", "default_rng", "XORWOW", "MRG32k3a", "Philox4x3210"), Generator),
    "get_random_state": lambda: _states[0],
    "set_random_state": lambda state: _states.__setitem__(0, state),
}
