# %% [markdown]
# # Lesson 5: Out of memory
#
# Your model's weights take 4 MiB. Your card has 28 MiB, seven times as much. You start training,
# and it stops with the best-known error in deep learning: `CUDA out of memory`.
#
# The sizes are toys, so that everything here runs in seconds. Read GiB for MiB, and it is an
# everyday story. (A MiB is 2²⁰ bytes and a GiB is 2³⁰, a little more than a MB and a GB.) By the
# end of the lesson you will be able to:
#
# - read the error message, and say what filled the card;
# - work out from a model's sizes how much memory it needs for training;
# - find a leak, and run a model without paying for training that you aren't doing;
# - explain the difference between allocated and reserved memory, and why `empty_cache` seldom
#   helps.
#
# Allow about 40 minutes, and 40 more for the exercises. If you have never trained a model with
# PyTorch, read the short primer [A training loop](../../docs/guides/training-loop.md) first.

# %%
import time

import torch
from torch import nn

import gpulearn

gpulearn.setup()
MiB = 2**20

# %% [markdown]
# ## The failure
#
# The model has 16 layers. Each multiplies its input by a 256 × 256 matrix of weights, and takes the
# `tanh` of the result. A `float32` is 4 bytes, so one matrix is a quarter of a MiB, and all 16 come
# to 4 MiB. The batch is 1,024 examples of 256 numbers, which is 1 MiB. What the model learns
# doesn't matter today, so the loss is just the mean square of its output.
#
# `gpulearn.memory_cap` shrinks the card. Inside it PyTorch may take only so many more MiB, whether
# you have a real GPU or the emulator.
#
# **Predict:** 4 MiB of weights and 1 MiB of data, with room for 28. The three steps below are all
# alike. In which of them does the memory run out?


# %%
def make_model(width=256, layers=16):
    model = nn.Sequential()
    for _ in range(layers):
        model.extend([nn.Linear(width, width, bias=False, device="cuda"), nn.Tanh()])
    return model


def three_steps():
    model = make_model()
    optimiser = torch.optim.Adam(model.parameters())
    x = torch.randn(1024, 256, device="cuda")
    for step in (1, 2, 3):
        loss = model(x).square().mean()
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        print(f"step {step} done")


try:
    with gpulearn.memory_cap(28):
        three_steps()
except torch.OutOfMemoryError as error:
    print(str(error).replace(". ", ".\n"), *error.__notes__, sep="\n\n")

# %% [markdown]
# The first step works, and the second, which runs the very same code, does not. We will come back
# to that. First, the message, printed here with a sentence on each line.
#
# - *Tried to allocate* is the one request that failed, rounded up. If it is huge, a shape is
#   probably wrong.
# - *Total capacity* and *free* are for the whole card. If little is free although this process has
#   little in use, another program has the rest. Here the card is nearly empty, and the limit is our
#   cap, which the message calls *allowed*.
# - *Allocated by PyTorch* is your tensors. Usually, as here, that is nearly all there is room for.
# - *Reserved by PyTorch but unallocated* is memory that PyTorch holds and no tensor is using. Here
#   it is scraps, each too small for the request. It matters only when it is large, as we will see
#   at the end.
#
# The request that failed is tiny. That is typical, and it means that the line in the traceback is
# seldom to blame: it only happened to ask last. The real question is what held all the rest.
# PyTorch's message doesn't say, so gpulearn adds the list below it. The weights come only third in
# it. The next section explains the two entries above them.
#
# (On a real card the message counts some tens of MiB more than our tensors. cuBLAS takes a
# workspace when it is first used, and keeps it. For that reason the cells below mostly print
# *differences*.)
#
# ## Four things that take memory
#
# A training step has three phases. The *forward pass* computes the loss. The *backward pass* finds
# out how the loss depends on each weight. The optimiser then changes the weights. Each phase needs
# memory of its own.
#
# **Gradients.** For each weight, the backward pass works out how fast the loss changes as that
# weight does. That is one number for every weight, so the gradients are as large as the weights.
#
# **Optimiser state.** Most optimisers remember something about each weight from step to step. Adam
# keeps two running averages, of the gradient and of its square, so its state is twice as large as
# the weights. SGD with momentum keeps one, and plain SGD none.
#
# **Activations.** This is the one that surprises people. Take a layer with a single weight,
# `y = w * x`. If `w` grows a little, `y` grows by `x` times as much. So to find the gradient of
# `w`, the backward pass needs `x`, the layer's *input*, which the forward pass finished with long
# ago. The same holds for a matrix. And the slope of `tanh` is one minus its square, so that needs
# its *output*.
#
# PyTorch therefore keeps a record of the forward pass, called the **graph**: which operations made
# the loss, each with the tensors that its gradient will need. (It has nothing to do with lesson
# 4's CUDA graph.) The saved tensors are the activations. The backward pass starts from the last
# layer, so when the forward pass ends, the activations of *every* layer are in memory at once.
#
# Count them for our model. Each layer makes two 1,024 × 256 tensors of 1 MiB. Nobody needs the
# product again, so it is freed. The output of `tanh` is saved twice, by `tanh` and by the next
# layer, but saving copies nothing, and one tensor serves both. That leaves 1 MiB for each layer.
#
# | | Size | Here |
# |---|---|---|
# | Weights | 4 bytes × parameters | 4 MiB |
# | Gradients | the same | 4 MiB |
# | Adam's state | twice that | 8 MiB |
# | Activations | 4 bytes × batch × width × layers | 16 MiB |
#
# The first three depend only on the model: **16 bytes for each parameter**, with Adam in `float32`.
# The fourth grows with the batch.
#
# We can check all this, because `torch.cuda.memory_allocated()` gives the bytes that tensors take
# at this moment.
#
# **Predict:** write down what each of the six lines will print. Does the backward pass raise the
# figure, or lower it?


# %%
def stage_by_stage():
    start = torch.cuda.memory_allocated()

    def report(stage):
        print(f"after {stage:<18}{(torch.cuda.memory_allocated() - start) / MiB:3.0f} MiB")

    model = make_model()
    optimiser = torch.optim.Adam(model.parameters())
    report("making the model")
    x = torch.randn(1024, 256, device="cuda")
    report("making the batch")
    loss = model(x).square().mean()
    report("forward")
    loss.backward()
    report("backward")
    optimiser.step()
    report("the update")
    optimiser.zero_grad()
    report("zero_grad")


stage_by_stage()

# %% [markdown]
# The forward pass adds the 16 MiB of activations. The backward pass *lowers* the figure: it adds
# 4 MiB of gradients, but frees each activation as soon as it has used it. The update adds Adam's
# 8 MiB, and `zero_grad` frees the gradients.
#
# There is our puzzle solved. Adam makes its state in its first update, and keeps it. The first
# forward pass started from 5 MiB, and the second starts from 13. **One step that fits proves
# nothing. Try two.**
#
# ## It is the peak that must fit
#
# Those six readings miss what happens *inside* a line, and a program fails at its worst moment,
# however brief. `torch.cuda.max_memory_allocated()` gives that **peak**. It counts from the last
# call of `reset_peak_memory_stats()`. The emulator can also draw the whole history. Here are the
# same three steps with no cap, coloured by the line that made each tensor.

# %%
gpulearn.emulate(three_steps).memory()

# %% [markdown]
# The batch and the weights make the floor. On it stand three mountains of activations, each
# climbing through a forward pass and falling through a backward pass. After the first, Adam's state
# raises the floor for good, which lifts the peak by 8 MiB, to over 30.
#
# Two things were hidden from our readings. The backward pass needs a few MiB of working room just
# as it starts, when the activations are at their highest. And the small hill after each mountain is
# Adam, which makes a temporary the size of the weights while it updates them.
#
# Does the count hold at a real size? The next cell trains a model of 100 million parameters, whose
# weights take 384 MiB, and measures the peak for several batch sizes. The dashed line is the sum of
# our four parts.
#
# **Predict:** if you keep halving the batch, does the peak keep halving?

# %%
WIDTH, LAYERS = 2048, 24
BATCHES = (64, 1024, 2048, 4096, 6144, 8192, 12288)


def training_peak(batch):
    start = torch.cuda.memory_allocated()
    model = make_model(WIDTH, LAYERS)
    optimiser = torch.optim.Adam(model.parameters())
    x = torch.randn(batch, WIDTH, device="cuda")
    torch.cuda.reset_peak_memory_stats()
    for _ in range(2):
        model(x).square().mean().backward()
        optimiser.step()
        optimiser.zero_grad()
    return (torch.cuda.max_memory_allocated() - start) / MiB


peaks = gpulearn.measure("oom_peaks", lambda: {batch: training_peak(batch) for batch in BATCHES})
counted = {batch: (16 * WIDTH**2 + 4 * batch * WIDTH) * LAYERS / MiB for batch in BATCHES}
gpulearn.charts.lines(
    "Peak memory in training, for 384 MiB of weights",
    {"measured": peaks.values},
    guides={"the four parts": counted},
    x="examples in the batch",
    y="MiB",
    caption=peaks.source,
)

# %% [markdown]
# No. From a few thousand examples upwards, the count is within a tenth of the truth. It is not
# exact, because it leaves out the working room, and because gradients and activations are never
# both at their full size. But below that the peak stops falling, at five times the size of the
# weights. That is the small hill: 16 bytes for each parameter, and Adam's temporary on top.
#
# This gives you the first question to ask of any model that doesn't fit. If the activations are the
# larger part, a smaller batch will help, and so will most of lesson 6. If the parameters are, no
# batch is small enough. A model of 7 billion parameters needs 112 GB for `float32` Adam before it
# has seen one example.
#
# ## Memory that never comes back
#
# In the picture of three steps, every step gave back what it took. A tensor is freed the moment
# that nothing refers to it, like any Python object. A **leak** is a reference that you kept without
# meaning to, and its sign is a program that runs for a while before it fails.
#
# Here is a loop that scores a model on five batches that it was not trained on. It keeps one
# running total, a single number.
#
# **Predict:** one forward pass saves 16 MiB. What is the peak of this loop?


# %%
def score():
    model = make_model()
    total = 0
    for _ in range(5):
        x = torch.randn(1024, 256, device="cuda")
        total += model(x).square().mean()
    print(total.grad_fn.name())


gpulearn.emulate(score).memory()

# %% [markdown]
# It is 90 MiB, and nothing is given back until the function returns. `total` is four bytes of data,
# but it was computed from the weights, and PyTorch can't know that you will never call
# `total.backward()`. So it has a graph, which is what its `grad_fn` points to. That graph leads
# back through every addition to every forward pass, with all their activations. The training loop
# escaped only because `backward()` frees the activations that it uses. Any result that no backward
# pass goes through keeps its own.
#
# The cure is to keep the value without its history. `tensor.detach()` gives the same data with no
# graph. (`tensor.item()` gives a Python number, which has no graph either, but makes the host wait
# for the device.)
#
# There is a second way for something small to hold something large. A slice is a view, like lesson
# 2's rows: it shares the memory of the tensor that it came from, and that memory can only be freed
# whole.


# %%
def cost_of_keeping(keep):
    start = torch.cuda.memory_allocated()
    kept = keep(torch.zeros(512, 512, device="cuda"))
    print(f"{kept.numel()} numbers hold {torch.cuda.memory_allocated() - start:,} bytes")


cost_of_keeping(lambda image: image[:16, :16])
cost_of_keeping(lambda image: image[:16, :16].clone())

# %% [markdown]
# `clone` copies the corner into memory of its own, and lets the image go. The two cures are not
# interchangeable: `detach` drops the graph and shares the memory, while `clone` copies the memory
# and keeps the graph.
#
# A notebook has one more way to leak. Its global variables live until you restart it, and after an
# uncaught error it keeps the traceback, with the variables of every function in it. That is why the
# cells here do their work inside functions, and catch their errors.
#
# ## Running a model without training it
#
# Using a model only for its answers is called **inference**. Detaching the total would mend our
# scoring loop, but each forward pass would still save 16 MiB, only to throw it away. It is better
# not to record the graph at all, and that is what `torch.no_grad()` is for.
#
# You will also meet `model.eval()`, which is said to "put the model in evaluation mode".
#
# **Predict:** which of these four avoid the 16 MiB of activations?


# %%
def inference_peaks():
    model, x = make_model(), torch.randn(1024, 256, device="cuda")

    def report(name, run):
        start = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        run()
        print(f"{name:<20}{(torch.cuda.max_memory_allocated() - start) / MiB:3.0f} MiB more")

    report("model(x)", lambda: model(x))
    report("model(x).detach()", lambda: model(x).detach())
    model.eval()
    report("after model.eval()", lambda: model(x))
    with torch.no_grad():
        report("under no_grad()", lambda: model(x))


inference_peaks()

# %% [markdown]
# Only the last. `detach` comes after the peak. `eval()` has nothing to do with the graph: it tells
# the few kinds of layer that act differently in training, such as dropout, to stop doing so.
#
# Under `no_grad` a layer's input is freed as soon as its output exists. So there are two tensors at
# a time, and there would be two if the model had a thousand layers. `torch.inference_mode()` does
# the same with less bookkeeping, and in return its results may never be used in a graph.
#
# ## Allocated and reserved
#
# We have said "freed" as if the memory went back to the card. It doesn't, and this is why
# `nvidia-smi` never agrees with your sums.
#
# Getting memory from the driver is slow, and giving it back makes the host wait for the device. A
# training step makes and frees hundreds of tensors, and the next step wants the same sizes again.
# So PyTorch has a **caching allocator**. It takes memory from the driver in large pieces, called
# *segments*, and cuts tensors out of them. When a tensor dies, its place is kept for the next one.
#
# That makes two figures. **Allocated** memory is what live tensors take. **Reserved** memory is all
# the segments, in use or not. `torch.cuda.empty_cache()` gives back to the driver every segment
# that is wholly unused.
#
# **Predict:** both figures, after each of the five steps below.


# %%
def mebibytes(count):
    return torch.empty(count * MiB, dtype=torch.uint8, device="cuda")


def two_figures():
    torch.cuda.empty_cache()
    start = torch.cuda.memory_allocated(), torch.cuda.memory_reserved()

    def report(stage):
        allocated = (torch.cuda.memory_allocated() - start[0]) / MiB
        reserved = (torch.cuda.memory_reserved() - start[1]) / MiB
        print(f"{stage:<22}allocated {allocated:3.0f}   reserved {reserved:3.0f}")

    tensors = {"a": mebibytes(64), "b": mebibytes(32)}
    report("make a (64), b (32)")
    del tensors["a"]
    report("delete a")
    tensors["c"] = mebibytes(48)
    report("make c (48)")
    del tensors["b"]
    report("delete b")
    torch.cuda.empty_cache()
    report("empty_cache()")


two_figures()

# %% [markdown]
# Deleting a tensor lowers only the allocated figure. Making `c` reserves nothing new, because it is
# cut from the segment that `a` left. At the end `empty_cache` gives back `b`'s segment, but not the
# 16 MiB beside `c`, since a segment goes back whole or not at all. `nvidia-smi` sees the reserved
# figure, plus some hundreds of MiB that CUDA itself needs.
#
# Notice what `empty_cache` did to the allocated figure: nothing. It cannot free a tensor that you
# still refer to. What it does free, PyTorch could have reused anyway, and before raising an
# out-of-memory error PyTorch empties the cache itself and tries again. So **`empty_cache` gives
# your tensors no more memory.** It makes room for *other* programs and libraries on the same card.
# Calling it at every step is common advice, so let's measure that.


# %%
def steps_with(tidy):
    model, x = make_model(2048, 24), torch.randn(512, 2048, device="cuda")
    optimiser = torch.optim.Adam(model.parameters())
    times = []
    for _ in range(9):
        torch.cuda.reset_peak_memory_stats()
        began = time.perf_counter()
        model(x).square().mean().backward()
        optimiser.step()
        optimiser.zero_grad()
        tidy()
        torch.cuda.synchronize()
        times.append(1000 * (time.perf_counter() - began))
    return {"ms": sorted(times)[4], "MiB": torch.cuda.max_memory_allocated() / MiB}


def with_and_without():
    return {"as it is": steps_with(lambda: None), "empty_cache": steps_with(torch.cuda.empty_cache)}


for name, step in gpulearn.measure("oom_empty_cache", with_and_without).values.items():
    print(f"{name:<14}{step['ms']:5.1f} ms a step, peak {step['MiB']:,.0f} MiB")

# %% [markdown]
# In the recorded run the peak is the same, and the step is slower, because it must ask the driver
# for its memory afresh every time.
#
# ## Enough memory, in the wrong places
#
# The cache has one real cost. A tensor needs one unbroken stretch of memory, and PyTorch never
# moves a tensor to make room. Below, with a cap of 100 MiB, a large tensor leaves a 96 MiB segment
# behind. Six tensors of 16 MiB are cut from it, and then every other one is deleted:
#
# ```text
# | in use |  free  | in use |  free  | in use |  free  |     16 MiB each
# ```
#
# **Predict:** 48 MiB are in use, out of 100, and yet a request for 32 more will fail. Why? And why
# doesn't `empty_cache` save it?


# %%
def leave_gaps():
    mebibytes(96)  # freed at once, but its segment stays
    pieces = [mebibytes(16) for _ in range(6)]
    del pieces[1::2]
    torch.cuda.empty_cache()
    return mebibytes(32)


try:
    with gpulearn.memory_cap(100):
        leave_gaps()
except torch.OutOfMemoryError as error:
    print(*str(error).split(". ")[1:2], *error.__notes__, sep="\n")

# %% [markdown]
# No gap is larger than 16 MiB, the segment can't go back while any of it is in use, and a new
# segment would pass the cap. This is **fragmentation**, and it is what a large "reserved by PyTorch
# but unallocated" in the message means. It mostly troubles programs whose tensors change size from
# step to step, such as batches of sentences of different lengths.
#
# The remedy is the one that PyTorch's message offers. Start Python with the environment variable
# `PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True`, and the allocator can give back the gaps and
# use that memory elsewhere. (The emulator ignores the setting.) But look at the figure first. If
# little is reserved but unallocated, as in our first failure, the card is simply full.
#
# The guide [Out of memory](../../docs/guides/out-of-memory.md) turns this lesson into a checklist,
# for the day that you need one.
#
# ## Your turn
#
# The first exercise is arithmetic. In the other two, the starting code really runs out of memory.
# Run the check *before* you change anything, and read what held the memory.

# %% [markdown] exercise="pytorch/count_training_bytes"

# %% [markdown] exercise="pytorch/plug_the_leak"

# %% [markdown] exercise="pytorch/infer_without_graph"

# %% [markdown]
# ## What to remember
#
# - The line that fails only asked last. Find out what held the rest.
# - Training holds weights, gradients, optimiser state and activations. With Adam in `float32`, the
#   first three take 16 bytes for each parameter. Only the activations grow with the batch.
# - It is the peak that must fit, and the second step's is higher than the first's.
# - A tensor with a graph holds its activations, and a view holds all of its tensor. Use `detach`
#   for the one, and `clone` for the other.
# - Run inference under `torch.no_grad()`. `model.eval()` does not stop the graph.
# - Allocated is what tensors take, and reserved is what PyTorch holds. `empty_cache` lowers only
#   the second, and is for the sake of other programs.
#
# ## Three questions
#
# **1.** A model has 1 billion `float32` parameters, and saves 50 MB of activations for each
# example. Your card has 24 GB. Roughly how large a batch can you train with Adam? And could a card
# with 12 GB run the model at all?
#
# <details>
# <summary>Answer</summary>
#
# Weights, gradients and Adam's state take 16 GB. That leaves 8 GB, or about 160 examples, so try
# 128 and measure two steps. The smaller card can't train it with Adam at any batch size. It can run
# inference easily: under `no_grad` that needs the 4 GB of weights, and a layer or two's
# activations.
#
# </details>
#
# **2.** Three programs run out of memory. One fails in its first forward pass, one in its second
# step, and one after 900 steps on batches that are all alike. What do you suspect in each?
#
# <details>
# <summary>Answer</summary>
#
# In the first, the activations: the batch is too large. In the second, the optimiser's state, which
# the first forward pass didn't have to share the card with. In the third, a leak. Print
# `memory_allocated()` at the end of each step, and if it climbs, look at what the loop keeps.
#
# </details>
#
# **3.** Between two steps, `nvidia-smi` shows your program using 22 GB, and `memory_allocated()`
# says 6 GB. A colleague suggests calling `empty_cache()` and then doubling the batch. Will that
# work on a 24 GB card?
#
# <details>
# <summary>Answer</summary>
#
# Almost certainly not. Between steps the activations are gone, so 6 GB is the trough. PyTorch
# reserved the rest because it needed it at the peak, and it will need it again in the next step.
# `empty_cache()` would only make `nvidia-smi` look better for a moment. The figure to go by is
# `max_memory_allocated()`.
#
# </details>
#
# **Next:** you can now say what fills the card. Lesson 6 has five ways to shrink it.
