# expect: wrong-result
"""Keeps the result in the ASCII range, which codes from 128 up are not in."""

from numba import cuda


@cuda.jit
def decipher_kernel(secret, key, out):
    i = cuda.threadIdx.x  # this thread's number
    out[i] = (secret[i] - key) % 128


def decipher(secret, key, out):
    decipher_kernel[1, secret.size](secret, key, out)  # a thread for each letter
