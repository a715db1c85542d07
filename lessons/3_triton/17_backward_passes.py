# %% [markdown]
# # Lesson 17: Backward passes
#
# You have fused a chain of operations into one kernel. It gives the right numbers, and it is
# several times as fast. You put it into your model and start training. There is no error, and no
# warning. But the model learns worse than it did, and some of its parameters never move at all.
#
# A kernel is only half of an operation. The other half takes gradients back through it, and so far
# PyTorch has always supplied that. By the end of this lesson you will be able to:
#
# - work out a backward pass by hand, and write it as a kernel;
# - add up a parameter's gradient across rows, safely and fast;
# - choose what to save for the backward pass, and what to work out again;
# - hand both kernels to PyTorch, and check that it gets the right gradients.
#
# The only calculus that you need is in the [training primer](../../docs/guides/training-loop.md).
# Allow about 40 minutes, and an hour and a half for the exercises.

# %%
import math

import torch
import triton
import triton.language as tl

import gpulearn

gpulearn.setup("triton")

# %% [markdown]
# ## The gradient that went missing
#
# Our example is *Swish*, one of the bends that go between linear layers. It multiplies each value
# by a gate between 0 and 1:
#
# ```text
# y = x * sigmoid(beta * x)          where sigmoid(z) = 1 / (1 + exp(-z))
# ```
#
# `x` has a row for each example. `beta` is a parameter with one number for each column, and says
# how sharply that column's gate opens. (Lesson 16's `silu` is Swish with `beta` fixed at 1.)
#
# Here it is in PyTorch, and as one kernel in which each program takes a tile. The backward pass
# will use the same tiles, so the arithmetic of their offsets is in a function of its own. It leaves
# out the `[None, :]` on `column`, which broadcasting supplies, as in NumPy. Axis 0 of the grid goes
# across the columns this time, and `x.new_empty(shape)` makes a tensor of `x`'s type and device.


# %%
def swish_plain(x, beta):
    return x * torch.sigmoid(beta * x)


@triton.jit
def own_tile(rows, cols, ROWS: tl.constexpr, COLS: tl.constexpr):
    column = tl.program_id(0) * COLS + tl.arange(0, COLS)
    row = tl.program_id(1) * ROWS + tl.arange(0, ROWS)[:, None]
    return column, row * cols + column, (row < rows) & (column < cols)


@triton.jit
def swish_kernel(x_ptr, beta_ptr, y_ptr, rows, cols, ROWS: tl.constexpr, COLS: tl.constexpr):
    column, offsets, inside = own_tile(rows, cols, ROWS, COLS)
    x = tl.load(x_ptr + offsets, mask=inside)
    beta = tl.load(beta_ptr + column, mask=column < cols)
    tl.store(y_ptr + offsets, x * tl.sigmoid(beta * x), mask=inside)


def launch(kernel, *tensors, tile=(32, 64)):
    """Covers the first tensor with tiles."""
    rows, cols = tensors[0].shape
    grid = triton.cdiv(cols, tile[1]), triton.cdiv(rows, tile[0])
    kernel[grid](*tensors, rows, cols, *tile)


def swish_forward(x, beta):
    y = x.new_empty(x.shape)
    launch(swish_kernel, x.contiguous(), beta.contiguous(), y)
    return y


# %% [markdown]
# Try both on the smallest example that shows everything: two rows, and one column. With `beta` set
# to ln 3, the gates come out as round numbers. Models often add a layer's input to its output, so
# we do that too.
#
# **Predict:** the two losses will be equal. Will `backward()` work on the second? If it does, what
# will be in `beta.grad`?


# %%
def tiny():
    x = torch.tensor([[1.0], [2.0]], device="cuda", requires_grad=True)
    beta = torch.tensor([math.log(3)], device="cuda", requires_grad=True)
    return x, beta


def shown(tensor):
    return None if tensor is None else [round(value, 3) for value in tensor.flatten().tolist()]


for swish in (swish_plain, swish_forward):
    x, beta = tiny()
    loss = (x + swish(x, beta)).sum()
    loss.backward()
    print(
        f"{swish.__name__:14} loss {loss.item():.2f}",
        f"  x.grad {shown(x.grad)}   beta.grad {shown(beta.grad)}",
    )

# %% [markdown]
# It works, and it is wrong. `beta` has no gradient, and that of `x` is too small.
#
# Autograd, the part of PyTorch that finds gradients, builds lesson 5's graph by watching PyTorch's
# operations. All that it saw of ours was an empty tensor. The kernel then filled that memory
# through a pointer, behind its back. So `y` counts as a constant, and the only path from the loss
# to `x` is the plain `x +`. Without that path, `backward()` would at least have raised an error.
# But real models nearly always have such a path.
#
# ## A backward pass by hand
#
# What does autograd need from us? Not the gradient of the whole model. It walks the graph from the
# loss backwards, and asks each operation one question:
#
# > Here is how fast the loss changes with each of your outputs. How fast does it change with each
# > of your inputs?
#
# We write `dy` for the gradient that comes in, and `dx` and `dbeta` for those that go out. Each has
# the shape of the tensor that it is named after. Whatever the rest of the model does is summed up
# in `dy`, so an operation needs to know nothing but itself.
#
# To answer, split the forward pass into single steps, and go through them in reverse. Two rules are
# enough.
#
# 1. **Along a path, multiply.** The gradient of a step's input is that of its output, times the
#    step's slope. This is the *chain rule*. The slope of `a * b` with respect to `a` is `b`. The
#    slope of `s = sigmoid(z)` is `s * (1 - s)`.
# 2. **Where paths meet, add.** A value that was used in several places moves the loss through all
#    of them.
#
# Take our two rows, and suppose that the rest of the model sends back a `dy` of 4 for the first and
# -1 for the second. `beta` is 1.099.
#
# | Pass | Step | Row 0 | Row 1 |
# |---|---|---|---|
# | forward | `x` | 1 | 2 |
# | | `z = beta * x` | 1.099 | 2.197 |
# | | `s = sigmoid(z)` | 0.75 | 0.9 |
# | | `y = x * s` | 0.75 | 1.8 |
# | backward | `dy` | 4 | -1 |
# | | `ds = dy * x` | 4 | -2 |
# | | `dz = ds * s * (1 - s)` | 0.75 | -0.18 |
# | | `dx = dy * s + dz * beta` | 3.824 | -1.098 |
# | | this row's share of `dbeta`: `dz * x` | 0.75 | -0.36 |
#
# The second rule comes in twice. `x` was used in two steps, `y = x * s` and `z = beta * x`, so `dx`
# has two terms. And the one `beta` was used by both rows, so `dbeta` is the sum of their shares:
# 0.75 - 0.36 = 0.39.
#
# Autograd can check our arithmetic on the plain version. `torch.autograd.grad(y, inputs, dy)` asks
# it exactly the question above, and returns the answers without touching any `.grad`.

# %%
x, beta = tiny()
dy = torch.tensor([[4.0], [-1.0]], device="cuda")
dx, dbeta = torch.autograd.grad(swish_plain(x, beta), (x, beta), dy)
print("dx", shown(dx), "  dbeta", shown(dbeta))

# %% [markdown]
# ## The backward kernel
#
# The table's backward steps use `x`, `beta` and `s`. The first two are inputs. But `s` lived only
# in the forward kernel's registers, and is gone. We could have that kernel store it, or we can
# **recompute** it from `x`.
#
# Count the cost as in lesson 3. Storing `s` means 4 more bytes written and 4 more read for each
# element, and a whole tensor held from one pass to the other. Recomputing takes a handful of
# operations on a value that we must load anyway, in a kernel that is waiting for memory. So we
# recompute. It is lesson 6's checkpointing, but inside a kernel it is nearly free.
#
# Here is the table as code. `tile_backward` stores its tile of `dx`, and adds up the tile's shares
# of `dbeta`, column by column. Masked rows take part in that sum, so they are loaded as 0.
#
# **Predict:** we run it with tiles of one row, so there are two programs. Which results are right?


# %%
@triton.jit
def tile_backward(dy_ptr, x_ptr, beta_ptr, dx_ptr, cols, column, offsets, inside):
    dy = tl.load(dy_ptr + offsets, mask=inside, other=0.0)
    x = tl.load(x_ptr + offsets, mask=inside, other=0.0)
    beta = tl.load(beta_ptr + column, mask=column < cols, other=0.0)
    s = tl.sigmoid(beta * x)
    dz = dy * x * s * (1 - s)
    tl.store(dx_ptr + offsets, dy * s + dz * beta, mask=inside)
    return tl.sum(dz * x, axis=0)


@triton.jit
def backward_stored(
    dy_ptr, x_ptr, beta_ptr, dx_ptr, dbeta_ptr, rows, cols, ROWS: tl.constexpr, COLS: tl.constexpr
):
    column, offsets, inside = own_tile(rows, cols, ROWS, COLS)
    share = tile_backward(dy_ptr, x_ptr, beta_ptr, dx_ptr, cols, column, offsets, inside)
    tl.store(dbeta_ptr + column, share, mask=column < cols)


def try_backward(kernel):
    x, beta = tiny()
    dy = torch.tensor([[4.0], [-1.0]], device="cuda")
    dx, dbeta = torch.empty_like(x), torch.zeros_like(beta)
    launch(kernel, dy, x, beta, dx, dbeta, tile=(1, 64))
    print("dx", shown(dx), "  dbeta", shown(dbeta))


def first_try():
    try_backward(backward_stored)


stored = gpulearn.emulate(first_try)

# %% [markdown]
# `dx` is right. `dbeta` is -0.36, the share of the second row alone. Both programs stored to the
# same element, and whichever came last won.

# %%
stored.race()

# %% [markdown]
# This race is the thing to watch for in every backward pass. In the forward pass, all the programs
# *read* `beta`, which is harmless. Going backwards turns each read into an addition, so now they
# all *write* `dbeta`. **What was broadcast on the way forward is a reduction on the way back.**
#
# Lesson 13 had two ways to finish a reduction across thread blocks. The first is an atomic.
# `tl.atomic_add` takes a block of pointers, a block of values and a mask, as `tl.store` does. The
# total must start at zero, so it comes from `torch.zeros_like`.
#
# By default, a Triton atomic does a second job: it keeps the program's other loads and stores in
# order around it. That matters if the atomic tells another program that some data is ready. A sum
# needs no such order, and `sem="relaxed"` says so.


# %%
@triton.jit
def backward_atomic(
    dy_ptr, x_ptr, beta_ptr, dx_ptr, dbeta_ptr, rows, cols, ROWS: tl.constexpr, COLS: tl.constexpr
):
    column, offsets, inside = own_tile(rows, cols, ROWS, COLS)
    share = tile_backward(dy_ptr, x_ptr, beta_ptr, dx_ptr, cols, column, offsets, inside)
    tl.atomic_add(dbeta_ptr + column, share, mask=column < cols, sem="relaxed")


try_backward(backward_atomic)

# %% [markdown]
# The second way is to write **partial sums**. Each row of tiles stores its shares in its own row of
# a scratch tensor, where nobody else writes. A second launch then adds up that tensor's columns.
# It is a little more work, but the additions always come in the same order, so every run gives the
# same bits. Atomics on floats do not promise that.


# %%
@triton.jit
def backward_partial(
    dy_ptr, x_ptr, beta_ptr, dx_ptr, sums_ptr, rows, cols, ROWS: tl.constexpr, COLS: tl.constexpr
):
    column, offsets, inside = own_tile(rows, cols, ROWS, COLS)
    share = tile_backward(dy_ptr, x_ptr, beta_ptr, dx_ptr, cols, column, offsets, inside)
    tl.store(sums_ptr + tl.program_id(1) * cols + column, share, mask=column < cols)


def by_partial_sums(dy, x, beta, tile=(32, 64)):
    dx, sums = torch.empty_like(x), x.new_empty(triton.cdiv(len(x), tile[0]), len(beta))
    launch(backward_partial, dy, x, beta, dx, sums, tile=tile)
    return dx, sums.sum(dim=0)


def by_atomics(dy, x, beta, tile=(32, 64)):
    dx, dbeta = torch.empty_like(x), torch.zeros_like(beta)
    launch(backward_atomic, dy, x, beta, dx, dbeta, tile=tile)
    return dx, dbeta


# %% [markdown]
# Either way, the cost depends on the tile's shape. A program hands in one number for each of its
# columns, however many rows it has added up first. Let's time tiles of the same area, from flat to
# tall. The least that the kernel can move is three large tensors: `dy` and `x` in, and `dx` out.
#
# **Predict:** with tiles of one row, how large is the tensor of partial sums? How many large
# tensors are then moved, in place of three?


# %%
def tile_shapes():
    dy, x = torch.randn(2, 49152, 2048, device="cuda")
    beta = torch.randn(2048, device="cuda")
    return {
        f"{name}, {height}": lambda way=way, height=height: way(
            dy, x, beta, tile=(height, 2048 // height)
        )
        for name, way in (("atomics", by_atomics), ("partial sums", by_partial_sums))
        for height in (1, 4, 32)
    }


times = gpulearn.timings("backward_tiles", tile_shapes, clock="device", quiet=True)
gpulearn.charts.bars(
    "The backward pass, by the shape of a tile",
    {
        name: {f"{h} × {2048 // h}": times.milliseconds[f"{name}, {h}"] for h in (1, 4, 32)}
        for name in ("atomics", "partial sums")
    },
    unit="ms",
    caption=times.source,
)

# %% [markdown]
# With tiles of one row, the "partial" sums are as large as `x`. They are written and then read, so
# five large tensors move in place of three, and in the recorded run that takes more than 1.4 times
# as long as with tall tiles. An atomic for every element is worse: more than twice as long.
#
# With 32 rows to a tile, there is one share to hand in for every 32 elements. The two ways are then
# within 15% of each other. So the choice between them matters little. What matters is lesson 13's
# rule: combine in the cheapest place first. We keep the partial sums, for their repeatable bits.
#
# ## Telling autograd
#
# We have both halves. A subclass of **`torch.autograd.Function`** joins them into one step of the
# graph. It has two static methods.
#
# - `forward` gets the inputs, and returns the output. Its first argument, `ctx`, is where it leaves
#   things for later: tensors by `ctx.save_for_backward`, and plain numbers as attributes.
# - `backward` gets a gradient for each output. It returns one for each input, in the same order,
#   with `None` for an input that has none, such as a size or a tensor of labels.
#
# You never call either yourself. You call `.apply`, which runs `forward` and adds the step to the
# graph.
#
# **Predict:** we test it twice, with a loss that weights each output by 0.5 and with one that is a
# plain sum. What could differ, apart from a factor of two?


# %%
class HastySwish(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, beta):
        ctx.save_for_backward(x, beta)
        return swish_forward(x, beta)

    @staticmethod
    def backward(ctx, dy):
        print("dy is", shown(dy), "with strides", dy.stride())
        return by_partial_sums(dy, *ctx.saved_tensors)


def weighted_sum(y):
    return (y * torch.full_like(y, 0.5)).sum()


def two_losses():
    for reduce in (weighted_sum, torch.sum):
        x, beta = tiny()
        reduce(HastySwish.apply(x, beta)).backward()
        print("   x.grad", shown(x.grad))


run = gpulearn.emulate(two_losses)

# %% [markdown]
# The gradient of a sum is 1 for every element, and PyTorch does not spend memory on that. It makes
# a single 1, and a view of it whose strides are 0. Our kernel took `dy` for contiguous, and read
# past the end. You choose what goes into `forward`, but `dy` comes from whatever follows you in
# the model, and may have any strides. Pass them to the kernel, or call `.contiguous()`, which costs
# nothing if the tensor is contiguous already.
#
# One more line is worth adding. Some ways of training take the gradient of a gradient, and our
# backward kernel is as invisible to autograd as the forward one was. `once_differentiable` marks it
# as a step that cannot be gone through again. It catches many such uses, though not all.


# %%
def swish_backward(dy, x, beta):
    return by_partial_sums(dy.contiguous(), x.contiguous(), beta.contiguous())


class Swish(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, beta):
        ctx.save_for_backward(x, beta)
        return swish_forward(x, beta)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, dy):
        return swish_backward(dy, *ctx.saved_tensors)


# %% [markdown]
# ## Checking it
#
# A wrong gradient seldom crashes, and a model will often train with one, only worse. So test it
# directly, in two ways.
#
# The first is to compare with autograd on the plain version. Choose a ragged shape of several
# tiles, so that the masks and the sum across programs are tried. Use a *random* `dy`: with a `dy`
# of ones, a kernel that forgot to multiply by it would pass.
#
# The second needs no plain version. `torch.autograd.gradcheck` nudges each input by a millionth,
# sees how far each output moves, and compares that slope with what `backward` says. A nudge so
# small would drown in the rounding of `float32`, so give it `float64`. Triton compiles our kernels
# again for that type. It runs them a few times for every element, so keep the tensors tiny.


# %%
def agrees_with_autograd(swish):
    torch.manual_seed(0)
    x = torch.randn(100, 70, device="cuda").T.requires_grad_()  # a view, for good measure
    beta = torch.randn(100, device="cuda", requires_grad=True)
    dy = torch.randn(70, 100, device="cuda")
    ours, theirs = swish(x, beta), swish_plain(x, beta)
    torch.testing.assert_close(
        (ours, *torch.autograd.grad(ours, (x, beta), dy)),
        (theirs, *torch.autograd.grad(theirs, (x, beta), dy)),
        rtol=1e-4,
        atol=1e-4,
    )
    return True


print("agrees with autograd:", agrees_with_autograd(Swish.apply))
print("agrees with nudging: ", torch.autograd.gradcheck(Swish.apply, [t.double() for t in tiny()]))

# %% [markdown]
# ## What it bought
#
# The plain version is three operations, and each saves what its own backward step needs. Between
# them they keep `x` and `s`. Ours keeps only `x`. Here is a training step through four layers of
# each kind, first the plain and then the fused, on tensors of 256 KiB.
#
# **Predict:** memory climbs through the forward pass. By how many tensors for each layer?


# %%
def step(swish, x, beta, dy, layers):
    y = x
    for _ in range(layers):
        y = swish(y, beta)
    return torch.autograd.grad(y, (x, beta), dy)


def inputs(rows, cols):
    x = torch.randn(rows, cols, device="cuda", requires_grad=True)
    beta = torch.randn(cols, device="cuda", requires_grad=True)
    dy = torch.randn_like(x)
    return x, beta, dy


def two_steps():
    given = inputs(256, 256)
    for name, swish in (("plain", swish_plain), ("fused", Swish.apply)):
        torch.cuda.reset_peak_memory_stats()
        step(swish, *given, layers=4)
        print(f"{name}: a peak of {torch.cuda.max_memory_allocated() / 2**18:.0f} tensors")


gpulearn.emulate(two_steps).memory()

# %% [markdown]
# The first hill is the plain step. It climbs by two tensors for each layer, `s` and `y`, and its
# backward pass piles temporaries on top. The grey hill is ours: one tensor for each layer, and one
# step up for each `dx`. The peak falls from 13 tensors to 7, of which two are `x` and `dy`.
#
# Now the time of one layer, in each direction. Ours moves five large tensors: two on the way
# forward, and three on the way back. The plain version moves seven on the way forward. On the way
# back it has four products, the sigmoid's slope, a sum down the columns and an addition of the two
# parts of `dx`, which move eighteen more.
#
# **Predict:** how many times as fast is ours, in each direction?


# %%
def both_passes():
    x, beta, dy = inputs(24576, 4096)
    y = swish_plain(x, beta)
    return {
        "plain, forward": lambda: swish_plain(x, beta),
        "fused, forward": lambda: swish_forward(x, beta),
        "plain, backward": lambda: torch.autograd.grad(y, (x, beta), dy, retain_graph=True),
        "fused, backward": lambda: swish_backward(dy, x, beta),
    }


times = gpulearn.timings("backward_step", both_passes, clock="device")

# %% [markdown]
# The bytes say 3.5 times forwards, and 6 times backwards. In the recorded run it is more than 2.5
# and more than 4. Most of the time that there was to save lay in the backward pass.
#
# Those are the times of our kernels, called directly. An `autograd.Function` adds some Python to
# each pass, on the host. That is hidden while the device has work queued, but on small tensors it
# can leave you overhead-bound, as in lesson 2. Time your whole step before you keep a kernel.
#
# ## A kernel as an operator
#
# An `autograd.Function` is all that you need for ordinary training. But it tells only autograd.
# Tools such as `torch.compile` and `torch.export` first run a model on *fake* tensors, which have
# shapes and types but no memory, to learn what it does. A kernel cannot run on those.
# `torch.compile` can often find its way through a plain Triton launch, but not through any Python
# that you may put around it, nor into a kernel from another library, such as Numba.
#
# A **custom operator** gives your function a name among PyTorch's own, and tells every tool what it
# needs to know without looking inside. It has three parts:
#
# - the function, with type hints, and a list of the arguments that it writes to (here none);
# - a *fake* version, which only makes empty results of the right shape, type and strides;
# - its backward pass, with a function that saves what that needs.
#
# The tools trace the backward pass too, so its kernel gets an operator of its own.


# %%
Tensor = torch.Tensor


@torch.library.custom_op("lesson::swish", mutates_args=())
def swish_op(x: Tensor, beta: Tensor) -> Tensor:
    return swish_forward(x, beta)


@torch.library.custom_op("lesson::swish_backward", mutates_args=())
def swish_backward_op(dy: Tensor, x: Tensor, beta: Tensor) -> tuple[Tensor, Tensor]:
    return swish_backward(dy, x, beta)


def save(ctx, inputs, output):
    ctx.save_for_backward(*inputs)


def go_back(ctx, dy):
    return swish_backward_op(dy, *ctx.saved_tensors)


swish_op.register_fake(lambda x, beta: x.new_empty(x.shape))
swish_backward_op.register_fake(lambda dy, x, beta: (x.new_empty(x.shape), x.new_empty(beta.shape)))
swish_op.register_autograd(go_back, setup_context=save)

print("agrees with autograd:", agrees_with_autograd(torch.ops.lesson.swish))

huge = torch.empty(10**9, 4096, device="meta")  # the "meta" device has shapes and no memory
print(torch.ops.lesson.swish(huge, huge[0]))

# %% [markdown]
# The last call took a tensor of 16 terabytes, and launched nothing. The fake version answered for
# it. Nothing checks your promises as the model runs, so test them once, on a GPU, with
# `torch.library.opcheck(swish_op, (x, beta))`. It checks the registration, and not the calculus.
#
# Start with an `autograd.Function`. Make an operator when the kernel goes into a library, or into a
# model that will be compiled or exported.
#
# ## Your turn
#
# The first two exercises are the two halves of **layer norm**, which shifts and scales each row to
# a mean of 0 and a variance of 1. The third is the loss on a language model's logits, which you
# chunked in lesson 6.
#
# Swish treats each element alone, but in all three, each result depends on a whole row. That
# changes what is worth saving: a row's sum is dear to recompute, and takes only one number to keep.
# Each statement gives you the formulas.

# %% [markdown] exercise="triton/layer_norm"

# %% [markdown] exercise="triton/layer_norm_backward"

# %% [markdown] exercise="triton/cross_entropy"

# %% [markdown]
# ## What to remember
#
# - Autograd cannot see a kernel. Without a backward pass its result is a constant, often silently.
# - A backward pass turns the output's gradient into the inputs'. Go through the steps in reverse:
#   multiply along a path, and add where paths meet.
# - What was broadcast forwards is summed backwards. Add up many rows inside a program, and then
#   finish with atomics, or with partial sums if runs must repeat exactly.
# - Save what is small or dear. Recompute what is large and cheap.
# - `autograd.Function` joins the two kernels, and a custom operator also tells `torch.compile`
#   about them. The incoming gradient may have any strides.
# - Test against autograd with a random `dy`, on a ragged shape of several tiles.
#
# ## Three questions
#
# **1.** A kernel computes `y = x * scale + shift`, where `scale` has one number for each *row*, and
# `shift` has one for each column. What are the three gradients, and what must be saved? If a
# program takes one whole row, which of them needs atomics or partial sums?
#
# <details>
# <summary>Answer</summary>
#
# `dx` is `dy * scale`. `dscale` is the sum of `dy * x` along each row, and `dshift` is the sum of
# `dy` down each column. So save `x` and `scale`; no formula uses `shift`. A row's `dscale` is
# finished inside its own program, by `tl.sum`. Only `dshift` crosses programs.
#
# </details>
#
# **2.** Someone wraps `backward_stored` in an `autograd.Function`, with our tiles of 32 × 64. They
# run `gradcheck` on a tensor of 8 × 5. Does it pass?
#
# <details>
# <summary>Answer</summary>
#
# Yes. Eight rows fit in one tile, so there is one program, and its share is the whole sum. The
# mistake needs 33 rows to show. `gradcheck` on tiny tensors tests the calculus, and it takes a
# larger test to try the kernel.
#
# </details>
#
# **3.** To save memory, you let the forward kernel write `y` over `x`. The outputs are still right.
# What happens to the gradients, and will PyTorch notice?
#
# <details>
# <summary>Answer</summary>
#
# `save_for_backward` keeps the tensor itself, and no copy. So the backward kernel loads `y` where
# it expects `x`, and the gradients are wrong. PyTorch counts the changes that its own operations
# make to a tensor, and raises an error if a saved one has changed. But it cannot see a store
# through a pointer. That is why an operator must list what it writes to, in `mutates_args`.
#
# </details>
#
# **Next:** lesson 18 turns from kernels that wait for memory to one that keeps Tensor Cores busy.
