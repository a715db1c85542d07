# expect: wrong-result
"""Wraps modulo 255, so code 255 with key 0 becomes 0."""

import math

from numba import cuda


@cuda.jit
def decipher_kernel(secret, key, out):
    i = cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x
    if i < len(secret):
        out[i] = (secret[i] - key) % 255


def decipher(secret, key, out):
    print("deciphering", len(secret), "letters")
    decipher_kernel[math.ceil(len(secret) / 128), 128](secret, key, out)
