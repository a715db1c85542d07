"""What TF32 does to the factors of a product, seen by multiplying them by the identity."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from gpulearn.device import emulated

PRODUCTS = {
    "left": lambda x, eye: x @ eye,
    "right": lambda x, eye: (eye @ x.T).T,
    "linear": lambda x, eye: functional.linear(x, eye, torch.zeros_like(eye[0])),
    "in place": lambda x, eye: torch.zeros_like(x).addmm_(x, eye),
    "batched": lambda x, eye: torch.bmm(torch.stack([x, x]), torch.stack([eye, eye]))[1],
}
each_product = pytest.mark.parametrize("product", PRODUCTS.values(), ids=PRODUCTS)


@pytest.fixture(autouse=True)
def _allow_tf32():
    if (
        torch.cuda.get_device_name() != emulated.current_target().device_name
        and torch.cuda.get_device_capability()[0] != 9
    ):
        pytest.skip("the rounding is that of an H100")
    before = torch.backends.cuda.matmul.fp32_precision
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    yield
    torch.backends.cuda.matmul.fp32_precision = before


def through(product, values):
    eye = torch.eye(values.shape[1], device="cuda")
    return product(torch.from_numpy(values).cuda(), eye).cpu().numpy()


def factors(rows, columns):
    """Return values of every magnitude, with a rounding tie in every other column."""
    rng = np.random.default_rng(0)
    values = rng.standard_normal((rows, columns)) * 10.0 ** rng.integers(-20, 20, (rows, columns))
    bits = values.astype(np.float32).view(np.int32)
    bits[:, ::2] = bits[:, ::2] & -8192 | 4096
    return bits.view(np.float32)


@each_product
@pytest.mark.parametrize("size", [256, 1024])  # cuBLAS may do a tiny one on CUDA cores
def test_factors_are_rounded_to_the_nearest_with_ties_to_even(product, size):
    values = factors(size, size)
    fraction, exponent = np.frexp(values)
    nearest = np.ldexp(np.rint(fraction * 2048), exponent - 11)
    np.testing.assert_array_equal(through(product, values), nearest)


@each_product
def test_a_product_with_one_row_or_column_is_not_rounded(product):
    values = factors(1, 512)
    np.testing.assert_array_equal(through(product, values), values)


@pytest.mark.parametrize(
    ("given", "taken"),
    [(0x3FFFFFFF, 0x40000000), (0x7F7FFFFF, 0x7F800000), (0x3000, 0x4000)],
    ids=["into the exponent", "to infinity", "below the normal numbers"],
)
def test_rounding_carries(given, taken):
    bits = np.zeros((256, 256), np.int32)
    bits[0, 0] = given
    assert through(PRODUCTS["left"], bits.view(np.float32)).view(np.int32)[0, 0] == taken


def test_nan_stays_nan():
    bits = np.full((256, 256), 0x7FFFFFFF, np.int32)
    assert np.isnan(through(PRODUCTS["left"], bits.view(np.float32))).all()
