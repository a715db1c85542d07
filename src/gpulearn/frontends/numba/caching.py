"""`cache=True`: Numba's own disk cache, with entries that a real card never takes for its own."""

from __future__ import annotations

from typing import Any

from numba.cuda import dispatcher

from gpulearn.frontends import sources
from gpulearn.frontends.numba import naming

_FORMAT = "gpulearn 2"


class _Entries(dispatcher.CUDACacheImpl):
    """The names of a kernel's arrays are kept with it, in a form that loads without gpulearn."""

    def reduce(self, kernel: Any) -> Any:
        return super().reduce(kernel), naming.export(kernel.library)

    def rebuild(self, target_context: Any, payload: Any) -> Any:
        kernel = super().rebuild(target_context, payload[0])
        naming.restore(kernel.library, payload[1])
        return kernel


class _Cache(dispatcher.CUDACache):
    _impl_class = _Entries

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        # Line information holds the file's path, so a folder that has moved must compile again.
        return (*super()._index_key(sig, codegen), _FORMAT, self._py_func.__code__.co_filename)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        kernel = super().load_overload(sig, target_context)
        if kernel is not None:
            kernel.py_func = self._py_func
            kernel.bind()
        return kernel


def _enable(kernel: Any) -> None:
    """An answer's file need not be on disk, and grading must leave nothing beside it."""
    is_answer = kernel.py_func.__code__.co_filename in sources.registered
    if not is_answer:
        kernel._cache = _Cache(kernel.py_func)


def install() -> None:
    dispatcher.CUDADispatcher.enable_caching = _enable
