"""Defines what OpInfo's samples leave out: long sums in half precision, and CUDA-only calls."""

import torch
import torch.nn.functional as F
from support.operator_outcomes import outcome
from torch import nn
from torch.nn.utils import rnn

aten = torch.ops.aten
LONG = 4096


def _index(x, bins=4, size=None):
    return (torch.arange(size or len(x)) % bins).to(x.device)


def _wide_index(x):
    return _index(x)[:, None].expand(x.shape)


def _zeros(x):
    return x.new_zeros(4, *x.shape[1:])


def _batch_norm(x, weight, bias):
    return F.batch_norm(x, None, None, weight, bias, training=True)


def _grid(x):
    return torch.linspace(-1, 1, 8192).view(1, 64, 64, 2).half().bfloat16().to(x)


def _bag(mode):
    return lambda table: F.embedding_bag(_index(table, size=LONG).view(2, -1), table, mode=mode)


def _scatter_reduce(reduction):
    return lambda x: _zeros(x).scatter_reduce(0, _wide_index(x), x, reduction)


def _upsample(mode, size=(96, 96)):
    return lambda x: F.interpolate(x, size, mode=mode)


TALL, WIDE, FLAT, IMAGES = (LONG, 8), (8, LONG), (LONG,), (16, 4, 16, 16)
HEADS = (1, 2, 512, 32)
# Each is a function, and the shapes of its inputs.
SUMS = {
    "sum": (torch.sum, TALL),
    "sum of columns": (lambda x: x.sum(0), TALL),
    "sum of rows": (lambda x: x.sum(1), WIDE),
    "sum of outer axes": (lambda x: x.sum((0, 2)), (256, 4, 16, 3)),
    "nansum": (lambda x: x.nansum(0), TALL),
    "mean": (lambda x: x.mean(0), TALL),
    "mean past the range": (lambda x: (x * 512).mean(), TALL),
    "prod": (lambda x: (1 + (x > 0.98) * x.detach().gt(0).to(x) / 64).prod(0), TALL),
    "var": (lambda x: x.var(0), TALL),
    "std_mean": (lambda x: torch.std_mean(x, 1)[0], WIDE),
    "norm": (lambda x: x.norm(dim=0), TALL),
    "norm of rows": (lambda x: x.norm(dim=1), WIDE),
    "norm of order 1": (lambda x: x.norm(1), TALL),
    "norm of order 3": (lambda x: x.norm(3, dim=0), TALL),
    "foreach norm": (lambda x: torch._foreach_norm([x.detach()])[0], TALL),
    "normalize": (lambda x: F.normalize(x, dim=0), TALL),
    "renorm": (lambda x: x.renorm(2, 0, 1), WIDE),
    "cumsum": (lambda x: x.cumsum(0), FLAT),
    "cumsum of columns": (lambda x: x.cumsum(0), TALL),
    "cumsum of rows": (lambda x: x.cumsum(1), WIDE),
    "logsumexp": (lambda x: x.logsumexp(0), TALL),
    "logcumsumexp of columns": (lambda x: x.logcumsumexp(0), TALL),
    "logcumsumexp of rows": (lambda x: x.logcumsumexp(1), WIDE),
    "trace": (torch.trace, (512, 512)),
    "softmax of rows": (lambda x: x.softmax(1), WIDE),
    "softmax of columns": (lambda x: x.softmax(0), (512, 8)),
    "log_softmax of rows": (lambda x: x.log_softmax(1), WIDE),
    "log_softmax of columns": (lambda x: x.log_softmax(0), TALL),
    "broadcast add": (torch.add, TALL, (8,)),
    "broadcast mul": (torch.mul, TALL, (8,)),
    "repeat": (lambda x: x.repeat(LONG), (8,)),
    "repeat_interleave": (lambda x: x.repeat_interleave(LONG), (8,)),
    "dot": (torch.dot, FLAT, FLAT),
    "mv": (torch.mv, WIDE, FLAT),
    "mv transposed": (lambda a, x: a.T @ x, TALL, FLAT),
    "mm": (torch.mm, WIDE, TALL),
    "mm transposed": (lambda a, b: a.T @ b, TALL, TALL),
    "bmm": (torch.bmm, (2, *WIDE), (2, *TALL)),
    "small bmm": (torch.bmm, (2, 1, 390), (2, 390, 1)),
    "addbmm": (torch.addbmm, (8, 8), (512, 8, 4), (512, 4, 8)),
    "linear": (F.linear, TALL, (8, 8), (8,)),
    "bilinear": (F.bilinear, (512, 8), (512, 8), (4, 8, 8)),
    "cosine_similarity": (F.cosine_similarity, WIDE, WIDE),
    "conv1d": (F.conv1d, (16, 4, 256), (4, 4, 3), (4,)),
    "conv2d": (F.conv2d, IMAGES, (4, 4, 3, 3), (4,)),
    "deep conv2d": (F.conv2d, (1, 512, 4, 4), (4, 512, 3, 3)),
    "depthwise conv2d": (lambda x, w: F.conv2d(x, w, groups=4), IMAGES, (4, 1, 3, 3)),
    "conv3d": (F.conv3d, (8, 2, 8, 8, 8), (2, 2, 3, 3, 3), (2,)),
    "conv_transpose2d": (F.conv_transpose2d, IMAGES, (4, 4, 3, 3), (4,)),
    "attention": (F.scaled_dot_product_attention, HEADS, HEADS, HEADS),
    "layer_norm": (lambda x, w, b: F.layer_norm(x, (64,), w, b), (2048, 64), (64,), (64,)),
    "wide layer_norm": (lambda x, w, b: F.layer_norm(x, FLAT, w, b), WIDE, FLAT, FLAT),
    "rms_norm": (lambda x, w: F.rms_norm(x, (64,), w, 1e-5), (2048, 64), (64,)),
    "group_norm": (lambda x, w, b: F.group_norm(x, 2, w, b), (512, 4, 8), (4,), (4,)),
    "batch_norm": (_batch_norm, IMAGES, (4,), (4,)),
    "batch_norm of rows": (_batch_norm, TALL, (8,), (8,)),
    "instance_norm": (lambda x, w: F.instance_norm(x, weight=w), (4, 4, LONG), (4,)),
    "weight_norm": (lambda v, g: torch._weight_norm(v, g, 0), WIDE, (8, 1)),
    "prelu": (lambda x, w: F.prelu(-x, w), TALL, (8,)),
    "embedding": (lambda table: F.embedding(_index(table, size=LONG), table), (4, 8)),
    "short embedding": (lambda table: F.embedding(_index(table, size=2048), table), (4, 8)),
    "embedding_bag sum": (_bag("sum"), (4, 8)),
    "embedding_bag mean": (_bag("mean"), (4, 8)),
    "index": (lambda table: table[_index(table, size=LONG)], (4, 8)),
    "wide index": (lambda table: table[_index(table, size=LONG)], (4, 64)),
    "index of 32 columns": (lambda table: table[_index(table, size=LONG)], (4, 32)),
    "index of 33 columns": (lambda table: table[_index(table, size=LONG)], (4, 33)),
    "flat index": (lambda table: table[_index(table, size=LONG)], (4,)),
    "index_select": (lambda table: table.index_select(0, _index(table, size=LONG)), (4, 8)),
    "gather": (lambda table: table.gather(0, _index(table, size=LONG)), (4,)),
    "take": (lambda table: table.take(_index(table, size=LONG)), (4,)),
    "index_add": (lambda x: _zeros(x).index_add(0, _index(x), x), TALL),
    "flat index_add": (lambda x: _zeros(x).index_add(0, _index(x), x), FLAT),
    "index_put": (lambda x: _zeros(x).index_put((_index(x),), x, accumulate=True), TALL),
    "scatter_add": (lambda x: _zeros(x).scatter_add(0, _wide_index(x), x), TALL),
    "wide scatter_add": (lambda x: _zeros(x).scatter_add(0, _wide_index(x), x), (LONG, 64)),
    "flat scatter_add": (lambda x: _zeros(x).scatter_add(0, _index(x), x), FLAT),
    "scatter_reduce sum": (_scatter_reduce("sum"), TALL),
    "mse_loss": (F.mse_loss, (1024, 8), (1024, 8)),
    "l1_loss": (F.l1_loss, (1024, 8), (1024, 8)),
    "smooth_l1_loss": (F.smooth_l1_loss, (1024, 8), (1024, 8)),
    "binary_cross_entropy": (lambda x: F.binary_cross_entropy(x / 2, (x > 0.5).to(x)), FLAT),
    "bce_with_logits": (F.binary_cross_entropy_with_logits, (1024, 8), (1024, 8)),
    "nll_loss": (lambda x: F.nll_loss(x, _index(x)), TALL),
    "nll_loss past the range": (lambda x: F.nll_loss(x * 64, _index(x)), TALL),
    "cross_entropy": (lambda x: F.cross_entropy(x, _index(x)), TALL),
    "wide cross_entropy": (lambda x: F.cross_entropy(x, _index(x)), WIDE),
    "cross_entropy of images": (
        lambda x: F.cross_entropy(x, _index(x, size=LONG).view(16, 16, 16)),
        IMAGES,
    ),
    "kl_div": (lambda x: F.kl_div(-x, x.detach() + 1, reduction="batchmean"), TALL),
    "avg_pool2d": (lambda x: F.avg_pool2d(x, 64), (2, 2, 64, 64)),
    "adaptive_avg_pool2d": (lambda x: F.adaptive_avg_pool2d(x, 2), (2, 2, 96, 96)),
    "avg_pool3d": (lambda x: F.avg_pool3d(x, 16), (1, 2, 16, 16, 16)),
    "adaptive_avg_pool3d": (lambda x: F.adaptive_avg_pool3d(x, 2), (1, 2, 24, 24, 24)),
    "max_pool2d": (lambda x: F.max_pool2d(x, 31, 1, 15), (1, 2, 32, 32)),
    "upsample nearest": (_upsample("nearest"), (1, 2, 2, 2)),
    "upsample bilinear": (_upsample("bilinear"), (1, 2, 2, 2)),
    "grid_sample": (lambda x: F.grid_sample(x, _grid(x), align_corners=True), (1, 2, 2, 2)),
    "replication pad": (lambda x: F.pad(x, (2048, 2048), "replicate"), (1, 4, 2)),
    "fold": (lambda x: F.fold(x, 63, 32), (1, 1024, 1024)),
    "unfold": (lambda x: x.unfold(0, 512, 1), (1024,)),
}


def _uniform(shape, generator):
    return torch.rand(shape, generator=generator)


def _results(function, inputs, dtype):
    """Return the output, and the gradient of each input, in float64 on the host."""
    output = function(*[tensor.requires_grad_() for tensor in inputs])
    seed = _uniform(output.shape, torch.Generator().manual_seed(1)).add(0.5).to(dtype).to(output)
    gradients = torch.autograd.grad(output, inputs, seed) if output.requires_grad else ()
    return [tensor.detach().cpu().double() for tensor in (output, *gradients)]


def rounding_errors(name, dtype_name):
    """Return the relative error of each result against float64, in units of the dtype's epsilon.

    Inputs are positive, so a sum that is kept in half precision stalls, and its error is large.
    """
    (function, *shapes), dtype = SUMS[name], getattr(torch, dtype_name)
    generator = torch.Generator().manual_seed(0)
    inputs = [_uniform(shape, generator).to(dtype) for shape in shapes]
    exact = _results(function, [tensor.double() for tensor in inputs], dtype)
    try:
        rounded = _results(function, [tensor.cuda() for tensor in inputs], dtype)
    except RuntimeError as error:
        return str(error).split("\n")[0]
    errors = [(ours - true).norm() / true.norm() for ours, true in zip(rounded, exact, strict=True)]
    in_units = [error.nan_to_num(1, 1).item() / torch.finfo(dtype).eps for error in errors]
    return [round(error, 2) for error in in_units]


def _make(*shape, dtype=torch.half):
    size = torch.Size(shape).numel()
    scale = 1 if dtype.is_floating_point or dtype.is_complex else 8
    return torch.arange(size).mul(0.618).frac().mul(scale).view(shape).to(dtype).cuda()


def _float(*shape):
    return _make(*shape, dtype=torch.float32)


def _long(*shape):
    return _make(*shape, dtype=torch.int64)


def _seeded(module, dtype=torch.float32):
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.copy_(_float(*parameter.shape).cpu() - 0.5)
    return module.to("cuda", dtype)


def _packed(**options):
    return rnn.pack_padded_sequence(_float(5, 3, 4), [5, 3, 2], **options)


def _step(optimizer, dtype=torch.float32, **options):
    layer = _seeded(nn.Linear(4, 2), dtype)
    stepper = optimizer(layer.parameters(), lr=0.1, **options)
    layer(_make(3, 4, dtype=dtype)).sum().backward()
    stepper.step()
    return layer.weight, [dict(sorted(state.items())) for state in stepper.state.values()]


def _autocast(call, dtype=torch.half):
    with torch.autocast("cuda", dtype):
        return call()


def _with_gradient(function, *inputs):
    output = function(*[tensor.requires_grad_() for tensor in inputs])
    return output, torch.autograd.grad(output.float().square().sum(), inputs)


def _attention(*shape, dtype=torch.half, backend=None, **options):
    inputs = [_make(*shape, dtype=dtype) for _ in range(3)]
    if backend is None:
        return F.scaled_dot_product_attention(*inputs, **options)
    with nn.attention.sdpa_kernel(getattr(nn.attention.SDPBackend, backend)):
        return F.scaled_dot_product_attention(*inputs, **options)


def _int_mm(m, k, n):
    return torch._int_mm(_make(m, k, dtype=torch.int8), _make(n, k, dtype=torch.int8).T)


def _statistics(x):
    return x.new_zeros(4, dtype=torch.float32), x.new_ones(4, dtype=torch.float32)


F32, BF16 = torch.float32, torch.bfloat16
CALLS = {
    "mm to float32": lambda: torch.mm(_make(4, 8), _make(8, 4), out_dtype=F32),
    "mm to its own dtype": lambda: torch.mm(_make(4, 8), _make(8, 4), out_dtype=torch.half),
    "mm to bfloat16": lambda: torch.mm(_make(4, 8), _make(8, 4), out_dtype=BF16),
    "mm to a narrower dtype": lambda: torch.mm(_float(4, 8), _float(8, 4), out_dtype=torch.half),
    "mm to float32 with out": lambda: torch.mm(_make(4, 8), _make(8, 4), F32, out=_float(4, 4)),
    "bmm to float32": lambda: torch.bmm(_make(2, 4, 8), _make(2, 8, 4), out_dtype=F32),
    "addmm to float32": lambda: torch.addmm(_make(4, 4), _make(4, 8), _make(8, 4), F32, alpha=2),
    "addmm onto float32": lambda: torch.addmm(_float(4, 4), _make(4, 8), _make(8, 4), F32),
    "baddbmm to float32": lambda: torch.baddbmm(
        _float(2, 4, 4), _make(2, 4, 8), _make(2, 8, 4), F32
    ),
    "mm with out": lambda: torch.mm(_make(4, 8), _make(8, 4), out=_make(0)),
    "mm with a float32 out": lambda: torch.mm(_make(4, 8), _make(8, 4), out=_float(4, 4)),
    "addmm in place": lambda: _make(4, 4).addmm_(_make(4, 8), _make(8, 4), beta=0.5),
    "integer addmm in place": lambda: _long(4, 4).addmm_(_long(4, 8), _long(8, 4)),
    "empty integer mm": lambda: _long(0, 4) @ _long(4, 4),
    "integer mm over nothing": lambda: _long(4, 0) @ _long(0, 4),
    "mm of half and float32": lambda: _make(4, 8) @ _float(8, 4),
    "mm of half and bfloat16": lambda: _make(4, 8) @ _make(8, 4, dtype=BF16),
    "linear with a float32 bias": lambda: F.linear(_make(4, 8), _make(4, 8), _float(4)),
    "conv with float32 weights": lambda: F.conv1d(_make(1, 2, 8), _float(2, 2, 3)),
    "conv with a float32 bias": lambda: F.conv1d(_make(1, 2, 8), _make(2, 2, 3), _float(2)),
    "int8 mm": lambda: _int_mm(32, 16, 8),
    "int8 mm of 16 rows": lambda: _int_mm(16, 16, 8),
    "int8 mm of odd depth": lambda: _int_mm(32, 12, 8),
    "int8 mm of odd width": lambda: _int_mm(32, 16, 12),
    "softmax to float32": lambda: _with_gradient(lambda x: x.softmax(1, F32), _make(4, 8)),
    "half_to_float softmax": lambda: _with_gradient(
        lambda x: torch._softmax(x, 1, True), _make(4, 8)
    ),
    "half_to_float log_softmax": lambda: _with_gradient(
        lambda x: torch._log_softmax(x, 1, True), _make(4, 8)
    ),
    "layer_norm statistics": lambda: torch.native_layer_norm(_make(4, 8), (8,), None, None, 1e-5),
    "layer_norm with float32 weights": lambda: F.layer_norm(_make(4, 8), (8,), _float(8)),
    "layer_norm with half weights": lambda: F.layer_norm(_float(4, 8), (8,), _make(8)),
    "group_norm statistics": lambda: torch.native_group_norm(
        _make(2, 4, 8), None, None, 2, 4, 8, 2, 1e-5
    ),
    "group_norm with float32 weights": lambda: F.group_norm(
        _make(2, 4, 8), 2, _float(4), _float(4)
    ),
    "batch_norm with float32 weights": lambda: _with_gradient(
        _batch_norm, _make(6, 4), _float(4), _float(4)
    ),
    "batch_norm running statistics": lambda: (
        (layer := _seeded(nn.BatchNorm1d(4), torch.half))(_make(6, 4)),
        layer.running_mean,
        layer.running_var,
        layer.num_batches_tracked,
    ),
    "batch_norm_stats": lambda: torch.batch_norm_stats(_make(6, 4), 1e-5),
    "batch_norm_elemt": lambda: torch.batch_norm_elemt(
        _make(6, 4), None, None, *_statistics(_make(1)), 1e-5
    ),
    "rms_norm with float32 weights": lambda: F.rms_norm(_make(4, 8), (8,), _float(8)),
    "rms_norm of small values": lambda: F.rms_norm(_make(4, 8) / 64, (8,)),
    "fused rms_norm": lambda: aten._fused_rms_norm(_make(4, 8), [8], _make(8), 1e-5),
    "half plus a large scalar": lambda: (_make(8) - 60000) + 70000,
    "half times a large scalar": lambda: _make(8) / 1024 * 100000,
    "half over a large scalar": lambda: _make(8) * 60000 / 100000,
    "half times a host scalar": lambda: _make(8) / 1024 * torch.tensor(100000.0),
    "host scalar times half": lambda: torch.tensor(100000.0) * (_make(8) / 1024),
    "half times a device scalar": lambda: _make(8) / 1024 * torch.tensor(100000.0).cuda(),
    "half with a large alpha": lambda: torch.add(_make(8), _make(8) / 1024, alpha=100000),
    "half with a tiny alpha": lambda: torch.add(_make(8) * 0, _make(8) * 60000, alpha=1e-8) * 1e4,
    "half addcmul": lambda: torch.addcmul(_make(8), _make(8) * 600, _make(8) * 600, value=1e-3),
    "half addcdiv": lambda: torch.addcdiv(
        _make(8), _make(8) * 600, _make(8) / 600 + 1e-3, value=1e-3
    ),
    "bfloat16 plus a scalar": lambda: (_make(8, dtype=BF16) * 0 + 256 + -256.9) * 100,
    "bfloat16 minus a scalar": lambda: (_make(8, dtype=BF16) * 0 + 256 - 256.9) * 100,
    "scalar minus bfloat16": lambda: (256.9 - (_make(8, dtype=BF16) * 0 + 256)) * 100,
    "half masked_fill out of range": lambda: _make(8).masked_fill(_make(8) > 0.5, -1e9),
    "half where out of range": lambda: torch.where(_make(8) > 0.5, _make(8), -1e9),
    "half full out of range": lambda: torch.full((2,), 1e9, dtype=torch.half, device="cuda"),
    "half clamp out of range": lambda: _make(8).clamp(max=1e9),
    "half clamp below range": lambda: (_make(8) * 0).clamp(min=1e-9) > 0,
    "half power": lambda: (_make(8) + 1) ** 10.3,
    "half arange": lambda: torch.arange(3000, dtype=torch.half, device="cuda"),
    "integer division by zero": lambda: (_long(4) // 0).shape[0],
    "integer tensor division by zero": lambda: (_long(4) // (_long(4) * 0)).shape[0],
    "integer remainder by zero": lambda: (_long(4) % (_long(4) * 0)).shape[0],
    "negative integer power": lambda: (_long(4) + 1) ** -_long(4),
    "NaN to int32": lambda: (_float(2) * torch.nan).int(),
    "NaN to int64": lambda: (_float(2) * torch.nan).long(),
    "large floats to int32": lambda: torch.tensor([1e10, -1e10, torch.inf]).cuda().int(),
    "large floats to int64": lambda: torch.tensor([1e20, -1e20, torch.inf]).cuda().long(),
    "large floats to int8": lambda: torch.tensor([128.0, 300.0, -200.0]).cuda().to(torch.int8),
    "negative floats to uint8": lambda: torch.tensor([-1.0, 300.0]).cuda().to(torch.uint8),
    "histc of integers": lambda: torch.histc(_long(64), 4, 0, 7),
    "histc of integers over their range": lambda: torch.histc(_long(64).int(), 3),
    "bincount with half weights": lambda: torch.bincount(_long(16), _make(16)),
    "half fft": lambda: torch.fft.rfft(_make(16)),
    "half fft of odd length": lambda: torch.fft.rfft(_make(12)),
    "unique": lambda: torch.unique(_long(16), sorted=False, return_inverse=True),
    "packed sequence": lambda: tuple(_packed(enforce_sorted=False)),
    "padded sequence": lambda: rnn.pad_packed_sequence(_packed()),
    "padded unsorted sequence": lambda: rnn.pad_packed_sequence(_packed(enforce_sorted=False)),
    "unpacked sequence": lambda: rnn.unpack_sequence(_packed()),
    "packing with device lengths": lambda: rnn.pack_padded_sequence(_float(5, 2, 4), _long(2) + 1),
    "lstm of a packed sequence": lambda: tuple(_seeded(nn.LSTM(4, 2))(_packed())[0]),
    "half lstm": lambda: _seeded(nn.LSTM(4, 2), torch.half)(_make(5, 3, 4)),
    "bfloat16 gru": lambda: _seeded(nn.GRU(4, 2), BF16)(_make(5, 3, 4, dtype=BF16)),
    "lstm under autocast": lambda: _autocast(lambda: _seeded(nn.LSTM(4, 2))(_float(5, 3, 4))),
    "gru under autocast": lambda: _autocast(lambda: _seeded(nn.GRU(4, 2))(_float(5, 3, 4)), BF16),
    "lstm of host input": lambda: _seeded(nn.LSTM(4, 2))(torch.ones(5, 3, 4)),
    "tensor_split at host indices": lambda: _float(8).tensor_split(torch.tensor([2, 5])),
    "repeat_interleave by host counts": lambda: _float(2).repeat_interleave(torch.tensor([2, 1])),
    "index_select by a host scalar": lambda: _float(4).index_select(0, torch.tensor(1)),
    "masked_fill by a host scalar": lambda: _float(4).masked_fill(_float(4) > 0.5, torch.tensor(2)),
    "host fill by a device scalar": lambda: torch.zeros(4).fill_(_float(2)[1]),
    "host tensor times a device scalar": lambda: torch.ones(4) * _float(2)[1],
    "where with a host condition": lambda: torch.where(torch.tensor(True), _float(4), 1.0),
    "stack with a host scalar": lambda: torch.stack([_float(2)[1], torch.tensor(1.0)]),
    "cat with an empty host tensor": lambda: torch.cat([torch.empty(0), _float(4)]),
    "clamp by a host scalar": lambda: _float(4).clamp(max=torch.tensor(0.5)),
    "linspace between device scalars": lambda: torch.linspace(*_float(2), 3),
    "arange to a device scalar": lambda: torch.arange(_long(2)[1]),
    "tensor of device scalars": lambda: torch.tensor(list(_float(2))),
    "ctc_loss with device lengths": lambda: F.ctc_loss(
        _float(6, 2, 9).log_softmax(2), _long(2, 2) + 1, _long(2) * 0 + 6, _long(2) * 0 + 2
    ),
    "ctc_loss with host lengths": lambda: F.ctc_loss(
        _float(6, 2, 9).log_softmax(2), _long(2, 2) + 1, torch.tensor([6, 6]), torch.tensor([2, 2])
    ),
    "shape as a tensor": lambda: torch._shape_as_tensor(_float(2, 3)),
    "nested sizes": lambda: torch.nested.as_nested_tensor(_float(2, 3))._nested_tensor_size(),
    "sparse": lambda: (sparse := _float(3, 3).to_sparse(), sparse.indices(), sparse @ _float(3, 2)),
    "DataParallel of a host batch": lambda: nn.DataParallel(_seeded(nn.Linear(4, 2)))(
        input=torch.ones(6, 4)
    ),
    "data_parallel": lambda: nn.parallel.data_parallel(_seeded(nn.Linear(4, 2)), torch.ones(6, 4)),
    "scatter and gather": lambda: (
        parts := nn.parallel.scatter(torch.ones(6, 4), [0]),
        nn.parallel.gather(parts, 0),
        nn.parallel.gather(parts, "cpu"),
    ),
    "broadcast": lambda: torch.cuda.comm.broadcast(torch.ones(4), [0]),
    "replicate": lambda: nn.parallel.replicate(_seeded(nn.Linear(4, 2)), [0])[0](_float(3, 4)),
    "Adam": lambda: _step(torch.optim.Adam),
    "fused AdamW": lambda: _step(torch.optim.AdamW, fused=True),
    "fused bfloat16 AdamW": lambda: _step(torch.optim.AdamW, BF16, fused=True),
    "capturable Adam": lambda: _step(torch.optim.Adam, capturable=True),
    "fused SGD": lambda: _step(torch.optim.SGD, momentum=0.9, fused=True),
    "total norm": lambda: nn.utils.get_total_norm([_make(8), _make(4)]),
    "causal attention": lambda: _attention(1, 2, 8, 16, is_causal=True),
    "flash attention": lambda: _attention(1, 2, 8, 16, backend="FLASH_ATTENTION"),
    "float32 flash attention": lambda: _attention(
        1, 2, 8, 16, dtype=F32, backend="FLASH_ATTENTION"
    ),
    "masked flash attention": lambda: _attention(
        1, 2, 8, 16, backend="FLASH_ATTENTION", attn_mask=_make(8, 8)
    ),
    "wide flash attention": lambda: _attention(1, 1, 4, 512, backend="FLASH_ATTENTION"),
    "flash attention of 3 axes": lambda: _attention(2, 8, 16, backend="FLASH_ATTENTION"),
    "efficient attention": lambda: _attention(
        1, 2, 8, 16, dtype=F32, backend="EFFICIENT_ATTENTION"
    ),
    "float64 efficient attention": lambda: _attention(
        1, 2, 8, 16, dtype=torch.double, backend="EFFICIENT_ATTENTION"
    ),
    "cudnn attention": lambda: _attention(1, 2, 64, 64, backend="CUDNN_ATTENTION"),
    "float32 cudnn attention": lambda: _attention(
        1, 2, 64, 64, dtype=F32, backend="CUDNN_ATTENTION"
    ),
    "flash attention operator": lambda: aten._scaled_dot_product_flash_attention(
        *[_make(1, 2, 8, 16)] * 3, is_causal=True
    )[:2],
    "efficient attention operator": lambda: aten._scaled_dot_product_efficient_attention(
        *[_make(1, 2, 8, 16)] * 3, None, True
    )[:2],
    "half encoder layer": lambda: torch.no_grad()(
        _seeded(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), torch.half).eval()
    )(_make(2, 4, 8)),
    "lstm cell operator": lambda: aten._thnn_fused_lstm_cell(*_float(2, 3, 8), _float(3, 2))[:2],
    "quantize": lambda: torch.quantize_per_tensor(_float(8), 0.1, 0, torch.qint8).dequantize(),
    "mkldnn": lambda: _float(2, 2).to_mkldnn().shape[0],
    "bfloat16 scalar comparison": lambda: _make(4, dtype=BF16) * 0 + 256 >= 256.9,
    "half over a device scalar": lambda: _make(8) * 60000 / torch.tensor(100000.0).cuda(),
    "half lerp": lambda: torch.lerp(_make(8) * 0, _make(8) * 60000, 1e-8) * 1e4,
    "half foreach": lambda: torch._foreach_add([_make(8)], [_make(8) / 1024], alpha=100000),
    "half foreach of a scalar": lambda: torch._foreach_add([_make(8) - 60000], 70000),
    "half subtraction in place": lambda: (_make(8) + 60000).sub_(70000),
    "bfloat16 threshold": lambda: F.threshold(_make(4, dtype=BF16) * 0 + 256, 255.9, 0),
    "half leaky_relu": lambda: F.leaky_relu(_make(8) * -60000, 1e-8) * 1e4,
    "host scalars in place": lambda: torch.tensor(1.0).add_(_float(2)[1]),
    "host gradient of a device scalar": lambda: _with_gradient(
        torch.mul, torch.tensor(2.0), _float(4)
    ),
    "gru cell operator": lambda: aten._thnn_fused_gru_cell(*_float(2, 3, 6), _float(3, 2))[0],
    "lstm cell under autocast": lambda: _autocast(lambda: _seeded(nn.LSTMCell(4, 2))(_float(3, 4))),
    "rnn under autocast": lambda: _autocast(lambda: _seeded(nn.RNN(4, 2))(_float(5, 3, 4)), BF16),
    "odd flash attention": lambda: _attention(1, 2, 8, 13, backend="FLASH_ATTENTION"),
    "odd efficient attention": lambda: _attention(1, 2, 8, 13, backend="EFFICIENT_ATTENTION"),
    "efficient attention of 3 axes": lambda: _attention(2, 8, 16, backend="EFFICIENT_ATTENTION"),
    "attention with a float32 mask": lambda: _attention(1, 2, 8, 16, attn_mask=_float(8, 8)),
    "batch_norm with half statistics": lambda: F.batch_norm(_float(6, 4), _make(4), _make(4) + 1),
    "dot with a float32 vector": lambda: torch.dot(_make(4), _float(4)),
    "sparse half": lambda: _make(3, 3).to_sparse() @ _make(3, 2),
    "sparse gradient": lambda: _with_gradient(
        lambda table: F.embedding(_long(4), table, sparse=True), _float(8, 2)
    ),
    "flash attention operator's gradient": lambda: _with_gradient(
        lambda x: aten._scaled_dot_product_flash_attention(x, x, x)[0], _make(1, 2, 8, 16)
    ),
    "efficient attention operator's gradient": lambda: _with_gradient(
        lambda x: aten._scaled_dot_product_efficient_attention(x, x, x, None, True)[0],
        _make(1, 2, 8, 16),
    ),
    "zeros sized by a device scalar": lambda: torch.zeros(_long(2)[1]),
    "full of a device scalar": lambda: torch.full((2,), _float(2)[1]),
    "half index_add in place": lambda: _make(4, 2).index_add_(
        0, _long(3) % 4, _make(3, 2), alpha=2
    ),
    "half cumsum in place": lambda: _make(4, 2).cumsum_(0),
    "half sum into out": lambda: torch.add(_make(4), 0.1, out=_float(4)),
    "half clamp by tensors": lambda: _make(4).clamp(_float(4) / 2, None),
    "half prod to float32": lambda: (_make(4) + 1).prod(dtype=F32),
    "half rms_norm gradient": lambda: _with_gradient(
        lambda x, w: F.rms_norm(x, (8,), w), _make(4, 8), _make(8)
    ),
    "half batch_norm in eval": lambda: _with_gradient(
        _seeded(nn.BatchNorm1d(4), torch.half).eval(), _make(6, 4)
    ),
    "half_to_float softmax of bfloat16": lambda: torch._softmax(_make(4, 8, dtype=BF16), 1, True),
    "grouped mm": lambda: torch._grouped_mm(
        _make(2, 16, 16, dtype=BF16), _make(2, 16, 16, dtype=BF16)
    ),
    "uint32 arithmetic": lambda: _long(4).to(torch.uint32) + 1,
    "uint16 comparison": lambda: _long(4).to(torch.uint16) == 1,
    "half cdist": lambda: torch.cdist(_make(4, 8), _make(4, 8)),
    "integer mean": lambda: _long(4).mean(),
    "bool mm": lambda: (_long(4, 4) > 3) @ (_long(4, 4) > 3),
    "apply_": lambda: _float(4).apply_(abs),
    "map_": lambda: _float(4).map_(_float(4), max),
}

# Each takes a device vector, and a host scalar.
WITH_HOST_SCALAR = {
    **{
        name: getattr(torch, name)
        for name in [
            "add",
            "div",
            "pow",
            "maximum",
            "fmax",
            "atan2",
            "copysign",
            "remainder",
            "fmod",
            "floor_divide",
            "eq",
            "lt",
            "logical_and",
            "logaddexp",
            "hypot",
            "xlogy",
            "heaviside",
            "nextafter",
            "clamp_min",
            "clamp_max",
            "complex",
            "polar",
            "isclose",
            "isin",
            "searchsorted",
            "kron",
            "ldexp",
            "dist",
        ]
    },
    "lerp": lambda x, scalar: torch.lerp(x, x, scalar),
    "lerp to": lambda x, scalar: torch.lerp(x, scalar, 0.5),
    "addcmul": lambda x, scalar: torch.addcmul(x, x, scalar),
    "addcmul onto": lambda x, scalar: torch.addcmul(scalar, x, x),
    "addcdiv": lambda x, scalar: torch.addcdiv(x, x, scalar),
    "where": lambda x, scalar: torch.where(x > 0.5, x, scalar),
    "index_fill": lambda x, scalar: x.index_fill(0, _long(1), scalar),
    "index_put": lambda x, scalar: x.index_put((_long(1),), scalar),
    "masked_fill mask": lambda x, scalar: x.masked_fill(scalar > 0, 1),
    "fill_": lambda x, scalar: x.fill_(scalar),
    "addmv": lambda x, scalar: torch.addmv(scalar, _float(4, 4), x),
    "embedding": lambda x, scalar: F.embedding(scalar.long(), x.view(2, 2)),
    "gather": lambda x, scalar: x.gather(0, scalar.long()),
    "mse_loss": lambda x, scalar: F.mse_loss(x[1], scalar),
    "quantile": torch.quantile,
    "bucketize": lambda x, scalar: torch.bucketize(scalar, x),
    "foreach_mul": lambda x, scalar: torch._foreach_mul([x], scalar),
    "foreach_add": lambda x, scalar: torch._foreach_add([x], [scalar]),
    "equal": lambda x, scalar: torch.equal(x[1], scalar),
}
CALLS |= {
    f"{name} with a host scalar": lambda call=call: call(_float(4), torch.tensor(0.5))
    for name, call in WITH_HOST_SCALAR.items()
}


def call_outcome(name):
    return outcome(CALLS[name])
