"""Which of NumPy's functions, by name, treat host arrays or layouts differently in CuPy."""

_LIKE = {"zeros_like", "ones_like", "full_like", "zeros", "ones", "full"}
# Where CuPy converts a host array, or reads only its shape. Everywhere else it refuses one.
TAKE_HOST_ARRAYS = _LIKE | {
    *("allclose", "isclose", "append", "around", "average", "cov", "cross", "delete", "diag"),
    *("diff", "fftshift", "ifftshift", "gradient", "linspace", "real", "imag", "require"),
    *("reshape", "resize", "tile", "tril", "triu", "vander", "pad", "take", "repeat"),
}
# Any other result is C-contiguous in CuPy, where NumPy's would follow its inputs' layout.
KEEP_ORDER = _LIKE | {"array", "astype", "copy", "asfortranarray", "require", "eye"}
