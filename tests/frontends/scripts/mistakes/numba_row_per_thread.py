# expect: uncoalesced
"""Scores every customer as a weighted sum of features, one thread each. The table
is row-major, so neighbouring threads read addresses a whole row apart."""

import sys

import numpy as np
from numba import cuda, float32


@cuda.jit
def score(table, weights, out):
    who = cuda.grid(1)
    if who < out.size:
        acc = float32(0)
        for f in range(weights.size):
            acc += table[who, f] * weights[f]  # <- here
        out[who] = acc


@cuda.jit
def score_fixed(by_feature, weights, out):
    who = cuda.grid(1)
    if who < out.size:
        acc = float32(0)
        for f in range(weights.size):
            acc += by_feature[f, who] * weights[f]
        out[who] = acc


rng = np.random.default_rng(10)
customers, features = 992, 45
table = rng.random((customers, features), dtype=np.float32)
weights = rng.random(features, dtype=np.float32)
d_weights = cuda.to_device(weights)
d_out = cuda.device_array(customers, dtype=np.float32)
blocks = (customers + 127) // 128

if "--fixed" in sys.argv:
    score_fixed[blocks, 128](cuda.to_device(np.ascontiguousarray(table.T)), d_weights, d_out)
else:
    score[blocks, 128](cuda.to_device(table), d_weights, d_out)

if not np.allclose(d_out.copy_to_host(), table @ weights, rtol=1e-4):
    sys.exit("scores differ from NumPy")
print("ok")
