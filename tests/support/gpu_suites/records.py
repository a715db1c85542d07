"""Stores the outputs that a GPU gave, and compares a case's outputs with them."""

import json
import lzma
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np

FOLDER = Path(__file__).with_name("recorded")


@dataclass(frozen=True)
class Bound:
    """A tolerance: `epsilons` times the type's epsilon, relative to the value, plus `absolute`."""

    epsilons: float = 0
    absolute: float = 0


EXACT = Bound()


@dataclass(frozen=True)
class Output:
    """One result of a case, with its tolerance.

    A case is a function that returns these by label.
    """

    values: np.ndarray
    bound: Bound = EXACT

    def differences(self, recorded):
        """Return the index and both values wherever the GPU's bytes are out of tolerance."""
        ours = self.values.ravel()
        theirs = np.frombuffer(recorded, ours.dtype)
        assert ours.shape == theirs.shape, "the case has changed since it was recorded"
        if ours.dtype.kind in "iub":
            return [(i, ours[i].item(), theirs[i].item()) for i in np.flatnonzero(ours != theirs)]
        facts = ml_dtypes.finfo(ours.dtype)
        with np.errstate(all="ignore"):
            a, b = ours.astype(np.float64), theirs.astype(np.float64)
            agree = (a == b) & (np.signbit(a) == np.signbit(b)) | np.isnan(a) & np.isnan(b)
            if self.bound != EXACT:
                scale = np.maximum(np.abs(b), float(facts.smallest_normal))
                allowed = self.bound.epsilons * float(facts.eps) * scale + self.bound.absolute
                agree |= np.isfinite(b) & (np.abs(a - b) <= allowed)
        return [(i, a[i].item(), b[i].item()) for i in np.flatnonzero(~agree)]


def as_bytes(outputs):
    return {label: output.values.tobytes() for label, output in outputs.items()}


def save(suite, source, cases, folder=FOLDER):
    """Write a suite's record. `source` names the GPU and the libraries' versions."""
    texts = {name: {k: v.hex() for k, v in outputs.items()} for name, outputs in cases.items()}
    text = json.dumps({"source": source, "cases": texts})
    (folder / f"{suite}.json.xz").write_bytes(lzma.compress(text.encode(), preset=9))


def load(suite):
    """Return a suite's recorded bytes, by case and label."""
    texts = json.loads(lzma.decompress((FOLDER / f"{suite}.json.xz").read_bytes()))["cases"]
    return {
        name: {k: bytes.fromhex(v) for k, v in outputs.items()} for name, outputs in texts.items()
    }
