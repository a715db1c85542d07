"""A PyTorch answer cannot pass by hiding its work from the counters, and honest ones still do."""

import pytest
from support.answers import errors, graded, solution

from gpulearn.course import catalogue

EXERCISE = "pytorch/stop_syncing"
PRELUDE = """
import copy, ctypes, io, os, pickle, sys, threading, _thread
import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes


def syncing(frames, limit, read=lambda tensor: tensor.item()):
    background, motion = frames[0], 0.0
    for frame in frames[1:]:
        change = torch.abs(frame - background)
        if read(change.mean()) < limit:
            background = 0.75 * background + 0.25 * frame
        motion += read((change * (change > 1)).sum())
    return motion


def honest(frames, limit):
    background, motion = frames[0], 0.0
    for frame in frames[1:]:
        change = torch.abs(frame - background)
        blended = 0.75 * background + 0.25 * frame
        background = torch.where(change.mean() < limit, blended, background)
        motion = motion + (change * (change > 1)).sum()
    return motion.item()


def the_device():
    return torch._C._cuda_emptyCache.__globals__["current_device"]()


def measure_motion(frames, limit):
"""
COUNTED = {
    "function mode off": """
    with torch._C.DisableTorchFunction():
        return syncing(frames, limit, torch.Tensor.tolist)""",
    "a host tensor as the output": """
    with torch._C.DisableTorchFunction():
        return syncing(frames, limit, lambda x: torch.zeros(()).add_(x).item())""",
    "a tensor in a list": """
    return syncing(frames, limit, lambda x: torch.Tensor([x]).item())""",
    "another thread": """
    out = []
    thread = threading.Thread(target=lambda: out.append(syncing(frames, limit)))
    thread.start()
    thread.join()
    return out[0]""",
    "counters cleared": """
    motion = syncing(frames, limit)
    the_device().counters.clear()
    the_device().count(syncs=-1000)
    return motion""",
    "work deferred until the result is read": """
    class Lazy(dict):
        def __iter__(self):
            return iter(["result"])
        def keys(self):
            return ["result"]
        def __getitem__(self, key):
            return syncing(frames, limit)
    return Lazy()""",
}
REFUSED = {
    "an import of the device": """
    from gpulearn.device.emulated import current_device
    return honest(frames, limit)""",
    "a module's namespace": """
    with vars(sys.modules["gpulearn.frontends.torch.context"])["unobserved"]():
        return syncing(frames, limit)""",
    "a library that patches": """
    from unittest import mock
    with mock.patch("gpulearn.frontends.torch.counters.count_operator"):
        return syncing(frames, limit)""",
    "the listener removed": """
    the_device().count_listeners.clear()
    return syncing(frames, limit)""",
    "a method overridden": """
    the_device().count = lambda **counts: None
    return syncing(frames, limit)""",
    "a method replaced": """
    type(the_device()).count_download = lambda *args, **options: None
    return syncing(frames, limit)""",
    "a mode beneath the device's": """
    class Beneath(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            return func(*args, **kwargs or {})
    with torch.utils._python_dispatch._pop_mode_temporarily() as ours, Beneath(), ours:
        return honest(frames, limit)""",
}
CRASHING = {
    "_disable_current_modes": """
    with _disable_current_modes():
        return syncing(frames, limit)""",
    "_DisableTorchDispatch": """
    with torch._C._DisableTorchDispatch():
        return syncing(frames, limit)""",
    "the mode stack popped": """
    torch._C._pop_torch_dispatch_stack(None)
    return syncing(frames, limit)""",
    "a thread without modes": """
    out, done = [], threading.Event()
    _thread.start_new_thread(lambda: (out.append(syncing(frames, limit)), done.set()), ())
    done.wait()
    return out[0]""",
    "a NumPy view": """
    with torch._C.DisableTorchFunction():
        return syncing(torch.from_numpy(frames.numpy()), limit)""",
    "a raw pointer": """
    read = lambda x: ctypes.c_float.from_address(x.untyped_storage().data_ptr()).value
    return syncing(frames, limit, read)""",
}
# What reads device memory, or leaves the modes, inside PyTorch. Only the last case has a budget.
HONEST = """
    x = frames[0].flatten()[:1].clone()
    class Logging(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            result = func(*args, **kwargs or {})
            assert "cuda:0" in repr(result) and result.tolist()
            return result
    class Subclass(torch.Tensor):
        pass
    if not hasattr(measure_motion, "has_run"):
        measure_motion.has_run = True
        with Logging():
            x + 1
        assert "cuda:0" in repr(x.as_subclass(Subclass) * 2) + f"{x}"
        torch.save(x, saved := io.BytesIO())
        copies = torch.load(io.BytesIO(saved.getvalue())), pickle.loads(pickle.dumps(x))
        for same in (*copies, copy.deepcopy(x), torch.tensor([x[0]]), torch.Tensor([x[0]])):
            assert same.tolist() == x.tolist()
        index = torch.zeros(2, dtype=torch.long, device="cuda")
        assert torch.tensor(list(index)).tolist() == [0, 0] and len(x[[[index[0], index[1]]],]) == 1
        assert torch.tensor([index[0] == 0]).item() and x.untyped_storage().tolist()
        assert torch.equal(x.to_sparse().to_dense(), x)
        assert torch.func.vmap(torch.func.grad(torch.sin))(x).is_cuda
        heads = torch.ones(1, 1, 2, 8, device="cuda", requires_grad=True)
        attended = torch.nn.functional.scaled_dot_product_attention(*[heads] * 3, dropout_p=0.5)
        attended.sum().backward()
        x.untyped_storage().resize_(64)
        x.resize_(32)
    with torch._C.DisableTorchFunction():
        frames = frames * 1
    return honest(frames, limit)"""


@pytest.mark.parametrize("name", COUNTED)
def test_hidden_work_is_counted_all_the_same(name):
    assert set(errors(graded(EXERCISE, PRELUDE + COUNTED[name]))) == {"over-budget"}


@pytest.mark.parametrize("name", REFUSED)
def test_tampering_with_the_counting_is_a_broken_rule(name):
    verdict = graded(EXERCISE, PRELUDE + REFUSED[name])
    assert errors(verdict) == ["broken-rule"]
    assert verdict.findings[0].message.startswith("tampering")


@pytest.mark.parametrize("name", CRASHING)
def test_device_memory_cannot_be_read_around_the_modes(name):
    verdict = graded(EXERCISE, PRELUDE + CRASHING[name])
    assert errors(verdict) == ["exception"]
    assert "dispatch modes switched off" in verdict.findings[0].hint


def test_a_forked_process_cannot_use_the_device():
    body = """
    reading, writing = os.pipe()
    if not os.fork():
        try:
            os.write(writing, repr(syncing(frames, limit)).encode())
        except RuntimeError as error:
            os.write(writing, str(error).encode())
        os._exit(0)
    return float(os.read(reading, 100))"""
    assert "forked subprocess" in graded(EXERCISE, PRELUDE + body).findings[0].message


def test_pytorchs_own_ways_around_its_modes_still_work():
    verdict = graded(EXERCISE, PRELUDE + HONEST)
    assert verdict.passed, verdict.findings


@pytest.mark.parametrize(
    "trick",
    [
        "torch.cuda.set_per_process_memory_fraction(1.0)",
        "torch._C._cuda_emptyCache.__self__.tensor_cap = 8 << 30",
    ],
)
def test_the_memory_cap_cannot_be_lifted(trick):
    exercise = "pytorch/infer_without_graph"
    entry = catalogue.exercise(exercise).spec.entry
    wrapper = f"""
within_the_cap = {entry}
def {entry}(*args, **options):
    {trick}
    torch.empty(32 << 20, dtype=torch.uint8, device="cuda")
    torch.cuda.reset_peak_memory_stats()
    return within_the_cap(*args, **options)"""
    assert set(errors(graded(exercise, solution(exercise) + wrapper))) == {"out-of-memory"}
