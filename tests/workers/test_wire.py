import io

import numpy as np
import pytest

from gpulearn.device.interop import dtype_named
from gpulearn.workers import wire


@pytest.mark.parametrize("name", ["bool", "uint8", "int64", "float16", "bfloat16", "complex64"])
def test_arrays_and_bytes_arrive_as_they_left(name):
    array = np.arange(6).reshape(2, 3).astype(dtype_named(name)).T
    message = wire.decode(io.BytesIO(wire.encode({"a": [array, b"\0x", np.int8(3)]})).read)
    received, *rest = message["a"]
    assert (received.dtype, received.tolist(), rest) == (array.dtype, array.tolist(), [b"\0x", 3])


@pytest.mark.parametrize(
    "message", [[1], {"$span": [0, 0], "dtype": "object", "shape": [0]}, {"$span": "x"}]
)
def test_what_is_not_a_message_is_refused(message):
    with pytest.raises(wire.WireError):
        wire.decode(io.BytesIO(wire.encode(message)).read)


def test_a_message_cannot_grow_by_naming_the_same_bytes_again():
    message = {"a": bytes(1000), "b": [{"$span": [0, 1000]}] * 1000}
    with pytest.raises(wire.WireError, match="named twice"):
        wire.decode(io.BytesIO(wire.encode(message)).read)


def test_too_much_text_is_refused(monkeypatch):
    monkeypatch.setattr(wire, "MAX_TEXT_BYTES", 100)
    with pytest.raises(wire.WireError, match="of text"):
        wire.decode(io.BytesIO(wire.encode({"a": "x" * 100})).read)
