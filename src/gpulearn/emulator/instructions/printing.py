"""`printf`. As on a card, the host's C library formats each value."""

from __future__ import annotations

import ctypes
import re
import struct

import numpy as np

from gpulearn.emulator.batch import Batch
from gpulearn.emulator.form import Form, Step
from gpulearn.emulator.inlining import call_parts
from gpulearn.emulator.instructions.runtime import MAX_TEXT, Thread, provided

_FIELD = re.compile(
    rb"%([-+ #0]*)(\*|\d{0,4})(\.(?:\*|\d{0,4}))?(hh|h|ll|l|z|j|t|)([diuoxXcfFeEgGaAsp%])"
)


class _Values:
    """C's rules: the values lie one after another, each aligned to its own size."""

    def __init__(self, thread: Thread, address: int) -> None:
        self.thread, self.address, self.count, self.mark = thread, address, 0, 0

    def take(self, code: str) -> int:
        size = struct.calcsize(code)
        start = self.address + -self.address % size
        self.address, self.count = start + size, self.count + 1
        if (place := self.thread.place(start, size)) and place[0].marks is not None:
            self.mark = max(self.mark, int(place[0].marks[place[1].start // place[0].grain]))
        return struct.unpack(code, self.thread.read(start, size))[0]

    def format(self, field: re.Match[bytes]) -> bytes:
        flags, width, precision, length, letter = field.groups(b"")
        if letter == b"%":
            return letter
        stars = range((width + precision).count(b"*"))
        arguments: list[object] = [max(-MAX_TEXT, min(self.take("i"), MAX_TEXT)) for _ in stars]
        if letter in b"fFeEgGaA":
            length, value = b"", ctypes.c_double(self.take("d"))
            arguments.append(value)
        elif letter in b"sp":
            length, address = b"", self.take("Q")
            is_text = letter == b"s" and address
            arguments.append(self.thread.string(address) if is_text else ctypes.c_void_p(address))
        elif letter != b"c" and length not in (b"", b"h", b"hh"):
            length = b"ll"
            arguments.append(ctypes.c_int64(self.take("q")))
        else:
            length = b"" if letter == b"c" else length
            arguments.append(self.take("i"))
        text, size = ctypes.create_string_buffer(MAX_TEXT), ctypes.c_size_t(MAX_TEXT)
        template = b"%" + flags + width + precision + length + letter
        ctypes.pythonapi.PyOS_snprintf(text, size, template, *arguments)
        return text.value


@provided("vprintf")
def print_values(form: Form) -> Step:
    """It returns how many values it took, where C's returns how many characters it wrote."""
    results, _, (template, pointer) = call_parts(form.instruction)
    for result in results:
        form.reader(result, "u64")  # gives it an address, even if nothing reads it
    form.touches_memory = True

    def step(batch: Batch) -> None:
        batch.memory.serial_steps += 8 * batch.active.count
        marks = np.zeros(batch.size, np.int64)
        for lane in batch.active.lanes.tolist():
            thread = Thread(batch, lane)
            values, address = _Values(thread, thread.pointer(pointer)), thread.pointer(template)
            text = _FIELD.sub(values.format, thread.string(address))
            marks[lane] = values.mark
            for observer in batch.observers:
                observer.on_print(text.decode(errors="replace"))
            for result in results:
                thread.give(result, struct.pack("i", values.count if address else -1))
        if batch.launch.kernel.language != "triton":  # whose spare threads print too
            batch.shadows.use(marks, batch.active, form.site, "prints")

    return step
