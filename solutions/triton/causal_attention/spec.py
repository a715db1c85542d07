import numpy as np

from gpulearn.grading.spec import (
    Benchmark,
    Case,
    Exercise,
    Sampled,
    Slip,
    Tolerance,
    Values,
    at_least,
    at_most,
    normal,
    within,
)


def heads(*shape):
    q, k, v = (normal(*shape, dtype="float16") for _ in range(3))
    return Case(q=q, k=k, v=v)


def close_contests(*shape):
    """Large scores with a different rounding error for each key, and near ties in some rows."""
    q, k = (normal(*shape, spread=7.5, dtype="float16") for _ in range(2))
    name = f"q, k, v[{' × '.join(map(str, shape))}], with scores in the hundreds"
    return Case(q=q, k=k, v=normal(*shape, dtype="float16")).named(name)


def extremes(length, size, high_keys):
    """Scores at both ends of the range, ties, and values whose plain sum overflows float16."""
    shape, unit = (1, 1, length, size), 7 * size**0.5  # times a key's 56, this scores 392

    def queries(rng, shape):
        q = rng.standard_normal(shape)
        kind = np.arange(length) % 5
        q[..., 0] = np.where(kind == 0, unit, -unit)  # moves a whole row of scores
        q[..., 1], q[..., 2] = 2 * unit * (kind == 1), 2 * unit * (kind == 2)  # lifts one key
        q[..., kind == 3, :] = 0
        return q

    def keys(rng, shape):
        k = rng.standard_normal(shape)
        k[..., 0], k[..., 1:3] = 56, 0
        k[..., high_keys, [1, 2]] = 56
        return k

    def values(rng, shape):
        return rng.standard_normal(shape) + 1000 * (np.arange(size) == 0)

    q, k, v = (Values(shape, "float16", draw) for draw in (queries, keys, values))
    name = f"q, k, v[{' × '.join(map(str, shape))}], with scores from -400 to 400"
    return Case(q=q, k=k, v=v).named(name)


def attend(q, k, v, may_see):
    """`may_see` takes the places of the queries, as a column, and of the keys, as a row."""
    places = np.arange(q.shape[2])
    scores = q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1])
    scores = np.where(may_see(places[:, None], places), scores, -np.inf)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True) @ v


def expected(q, k, v):
    return attend(q, k, v, lambda row, key: key <= row)


def head_by_head(q, k, v):
    out, length = q.new_empty(q.shape), q.shape[2]
    later = q.new_full((length, length), -np.inf).triu(1)
    for head in np.ndindex(q.shape[:2]):
        out[head] = (q[head] @ k[head].T / q.shape[-1] ** 0.5 + later).softmax(dim=1) @ v[head]
    return out


def seeing(may_see, hint):
    return Slip(lambda q, k, v: attend(q, k, v, may_see), hint)


def whole_tiles(side):
    return seeing(
        lambda row, key: key // side <= row // side,
        "Queries saw later keys of their own tile. Stopping the loop is not enough: the tiles "
        "on the diagonal need a mask too.",
    )


def blend_not_mended(step):
    def slip(q, k, v):
        scores = q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1])
        scores = np.where(np.tri(k.shape[2], dtype=bool), scores, -np.inf)
        ends = np.minimum((np.arange(k.shape[2]) // step + 1) * step, k.shape[2])
        peaks = np.maximum.accumulate(scores, axis=-1)[..., ends - 1]  # as of each key's tile
        total = np.exp(scores - peaks[..., -1:]).sum(axis=-1, keepdims=True)
        return np.exp(scores - peaks) @ v / total

    return Slip(
        slip,
        "The total was mended when the peak rose, but the blend was not. Multiply each row of the "
        "blend by the same factor.",
    )


def flash_backend(q, k, v):
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel

    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)


EXERCISE = Exercise(
    entry="causal_attention",
    dtype="float16",
    # Triton compiles again for each head size, for a length of 1, and for multiples of 16.
    cases=[
        heads(2, 3, 70, 16),
        heads(3, 1, 1, 32),
        heads(1, 2, 37, 128),
        extremes(261, 128, high_keys=[40, 259]),
        heads(1, 1, 1024, 64),
    ],
    extra_cases=[heads(1, 1, 320, 64), heads(2, 1, 160, 32), close_contests(2, 1, 160, 32)],
    sampled=[Sampled(heads(65_535, 1, 333, 16), rows=["q", "k", "v"])],
    expected=expected,
    tolerance=Tolerance(relative=3e-3, absolute=3e-3),
    if_wrong=(
        "Check that the loop reaches the last query of the tile, and that the mask compares places "
        "in the whole sequence, with queries down the rows and keys along them. Hidden scores "
        "must become -inf before the maximum is taken, and the peak must start below any score."
    ),
    slips=[
        seeing(lambda row, key: key >= 0, "Every query saw every key. Hide the later ones."),
        seeing(
            lambda row, key: key < row,
            "A query must see its own key too, so compare with <= and not <. The first query was "
            "left with no key at all, which gave nan.",
        ),
        *map(whole_tiles, (16, 32, 64)),
        *map(blend_not_mended, (32, 64, 128)),
        Slip(
            lambda q, k, v: expected(q * np.log(2), k, v),
            "tl.exp2 raises 2, and not e. Multiply the scale by log2(e), which is 1.44269504.",
        ),
        Slip(
            lambda q, k, v: expected(q * np.sqrt(q.shape[-1]), k, v),
            "The scores were not divided by the square root of the head size.",
        ),
    ],
    budgets=[
        within(
            1.25,
            "global_store_sectors",
            "Store only the result, and only once. A tile of scores should be made, used and "
            "dropped in registers.",
        ),
        at_least(
            0.9,
            "tensor_flops",
            "Both products belong on Tensor Cores: the scores, and the weights times the values. "
            "Use tl.dot for each, and convert the weights to float16 for the second.",
        ),
        within(
            1.3,
            "tensor_flops",
            "A mask hides scores, but they are still worked out. End each program's one loop at "
            "its own last query, so that the tiles above the diagonal are never visited.",
        ),
        within(
            2.1,
            "global_load_sectors",
            "Load no keys or values beyond the tile's last query, and load the queries once. "
            "Taller tiles of queries mean fewer copies of the rest.",
        ),
        at_most(
            0,
            "library_launches",
            "Scale, transpose and mask inside your kernel, where it costs no pass, and allocate "
            "with torch.empty_like.",
        ),
    ],
    benchmark=Benchmark(
        heads(4, 16, 4096, 128),
        library_name="PyTorch's flash backend",
        library=flash_backend,
        flops=2 * 4 * 16 * 4096**2 * 128,  # the half of the scores that counts
        expected_on_card=head_by_head,
    ),
)
