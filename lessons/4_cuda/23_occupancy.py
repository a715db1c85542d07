# %% [markdown]
# # Lesson 23: Occupancy and latency
#
# An astronomer has 64 photographs of one patch of sky, and wants to see what changed between them.
# So from each pixel you subtract its mean over the 64 frames. Your kernel is coalesced, and reads
# every number once. Then you look at its profile, which says that the multiprocessors are well
# under half full. A few words of C++ will fill them completely. Should you add them?
#
# Lesson 8 said that a multiprocessor, or SM, needs spare warps, to hide its waits for memory. This
# lesson works out how many. By the end you will be able to:
#
# - calculate a kernel's occupancy from its block, its registers and its shared memory;
# - say how many bytes must be on their way to keep the memory busy, and get there in two ways;
# - ask the card itself, with Nsight Compute and Compute Sanitizer, and read the answers.
#
# Allow about 40 minutes, and an hour for the exercises.

# %%
import re

import numpy as np

import gpulearn

gpulearn.setup()

# Import CuPy after setup(), which provides it on the emulator even if it is not installed.
import cupy as cp

# %% [markdown]
# ## Three things to run out of
#
# Each thread takes one pixel. It needs that pixel's 64 values twice, for the mean and then for the
# differences, so it keeps them in an array. Unrolling the loops, as in lesson 22, makes every index
# a constant, and that lets the array live in registers. (`BOUNDS` is a gap that we will fill in
# later. For now it is left empty.)
#
# **Predict:** about how many registers does a thread need?

# %%
SUBTRACT_MEAN = r"""
const int FRAMES = 64;

extern "C" __global__ void BOUNDS subtract_mean(const float* stack, float* out, int pixels)
{
    int pixel = blockIdx.x * blockDim.x + threadIdx.x;
    if (pixel >= pixels) return;

    float values[FRAMES], total = 0.0f;
    #pragma unroll
    for (int f = 0; f < FRAMES; ++f) {
        values[f] = stack[f * pixels + pixel];
        total += values[f];
    }
    #pragma unroll
    for (int f = 0; f < FRAMES; ++f) out[f * pixels + pixel] = values[f] - total / FRAMES;
}
"""


def mean_kernel(bounds=""):
    return cp.RawKernel(SUBTRACT_MEAN.replace("BOUNDS", bounds), "subtract_mean")


def launcher(kernel, pixels):
    """Makes a stack of random frames, and returns a function that launches the kernel on it."""
    stack = cp.random.default_rng(0).random((64, pixels), dtype=cp.float32)
    out = cp.empty_like(stack)
    return lambda: kernel(((pixels + 255) // 256,), (256,), (stack, out, np.int32(pixels)))


def as_written():
    launcher(mean_kernel(), pixels=1000)()


small = gpulearn.emulate(as_written)
small.profile(card="H100", assumptions=False)

# %% [markdown]
# It takes 64 for the values, and some more for addresses and the total: 80, with the compiler that
# built this page. The profile also gives an occupancy of 38%. Where does that come from?
#
# A resident warp keeps all its registers for as long as it lives. That is why an SM can turn from
# one warp to another at no cost: nothing has to be put away or fetched. But it also means that a
# block cannot start until there is room for all that it will ever need. An SM has three things to
# share out, and each allows some number of blocks. Here they are for our blocks of 256 threads, or
# 8 warps, on an H100:
#
# | | The SM has | A block takes | Blocks that fit |
# |---|---|---|---|
# | Places for warps | 64 | 8 | 8 |
# | Registers | 65,536 | 256 × 80 = 20,480 | 3 |
# | Shared memory | 228 KiB | its own, which is none, and 1 KiB for the driver | 228 |
#
# The smallest number wins. (There is also lesson 8's cap of 32 blocks.) Three blocks are 24 warps,
# so the occupancy, the share of the places that are filled, is 24 / 64 = 37.5%.
#
# Blocks come whole, so occupancy moves in steps. A thread's registers are also rounded up to a
# multiple of 8. At 81 they count as 88, only two blocks fit, and one register has cost a third of
# the warps. To fill all 64 places, a thread may have 65,536 / 2,048 = 32. A kernel that wants more
# than it can comfortably have is said to be under **register pressure**.
#
# Other cards have other numbers. An A100, which the emulator plays unless you name another card,
# has 164 KiB of shared memory. An RTX 4090 has 100 KiB, and 48 places.
#
# ## Forcing it
#
# The compiler chooses how many registers to use, and you can overrule it. **Launch bounds**,
# written `__launch_bounds__(256, 8)` before the kernel's name, say: "my blocks have at most 256
# threads, and I want 8 of them resident". The compiler then stays within 32 registers, whatever it
# takes.
#
# **Predict:** where do the 64 values go? And will the kernel be faster at 100% than at 38%?


# %%
def forced():
    launcher(mean_kernel("__launch_bounds__(256, 8)"), pixels=1000)()


gpulearn.emulate(forced)

PIXELS = 1_000_000
BOUNDS = {"as written": ""} | {f"{n} blocks": f"__launch_bounds__(256, {n})" for n in (4, 6, 8)}


def each_bound():
    return {name: launcher(mean_kernel(bounds), PIXELS) for name, bounds in BOUNDS.items()}


bounded = gpulearn.timings("occupancy_bounds", each_bound, clock="device", quiet=True)
gpulearn.charts.bars(
    "Bandwidth of subtract_mean, as more blocks are forced onto an SM",
    {name: 2 * 64 * 4 * PIXELS / ms / 1e6 for name, ms in bounded.milliseconds.items()},
    unit="GB/s",
    caption=bounded.source,
)

# %% [markdown]
# They spill, as lesson 16's long rows did. Spilled values go to **local memory**. The name means
# "private to a thread", and not "near": it is a piece of device memory, behind the same caches as
# the rest. So the kernel now writes out much of what it has just read, and reads it again. It
# spills more than the values' 256 bytes, because the addresses that it has worked out need room
# too.
#
# The bars are occupancies of 38%, 50%, 75% and 100%, and each is slower than the last. In the
# recorded run, full occupancy takes more than twice as long. And look at the first bar. With most
# of its places empty, the kernel was already moving over two thirds of the datasheet's bandwidth.
# There was little to win. To see why, we must ask what the warps were for.
#
# ## How long is a wait?
#
# Recall from lesson 1 that latency is the time from asking to getting. What is the latency of a
# load? To measure it, let one thread follow a trail, in which each element holds the index of the
# next. No load can start until the one before has come back. The trail wanders over 512 MiB, and
# each launch goes on from where the last one stopped, so the caches are no help.

# %%
FOLLOW = r"""
extern "C" __global__ void follow(const int* trail, int* place, int steps)
{
    int i = *place;
    for (int step = 0; step < steps; ++step) i = trail[i];
    *place = i;
}
"""
N, STEPS = 2**27, 10_000


def one_thread():
    follow = cp.RawKernel(FOLLOW, "follow")
    trail, place = (cp.arange(N, dtype=cp.int32) + 1_000_003) % N, cp.zeros(1, cp.int32)
    return {"follow": lambda: follow((1,), (1,), (trail, place, np.int32(STEPS)))}


walk = gpulearn.timings("occupancy_latency", one_thread, clock="device", quiet=True)
latency = walk.milliseconds["follow"] * 1e6 / STEPS
print(f"One load takes {latency:.0f} ns.")

# %% [markdown]
# In the recorded run it is between 250 and 500 nanoseconds. At 4 bytes a load, that thread reads
# about 10 MB/s, from a memory that can deliver millions of MB/s. The only way to the full rate is
# to ask for a great deal at once.
#
# Think of an escalator. If the ride takes 20 seconds, and two people step off every second, then 40
# people are on it. The same holds for anything that flows, and is called **Little's law**. Bytes
# that have been asked for and have not yet arrived are **in flight**, and
#
# ```text
# bytes in flight = bandwidth × latency
# ```
#
# Take the 3,350 GB/s of an H100's datasheet, and round the latency to 400 ns. The product is 1.34
# MB. Over 132 SMs, that is about **10 KB for each SM, at every moment**. (An H200, at 4,800 GB/s,
# needs 15 KB.) With less, the memory stands idle for part of the time. Keeping enough under way is
# called **latency hiding**, though no load gets any quicker.
#
# Now count what an SM has. If each thread asks for one float and waits for it, then even 2,048
# threads have only 8 KB in flight. Full occupancy is not enough!
#
# But a thread does not wait when it *issues* a load, or sends it off. It goes on, and waits only at
# the first instruction that needs the value. So it can have many loads in flight, if none depends
# on another:
#
# ```text
# bytes in flight on an SM = resident warps × 32 × bytes in flight for each thread
# ```
#
# Occupancy is just one of two factors. Our astronomer's threads each have 64 independent loads.
# That allows up to 24 × 32 × 256 bytes, or nearly 200 KB. The registers that kept other warps out
# were the very places where those loads land.
#
# ## More warps, or more loads
#
# Let's turn both knobs. This kernel looks for the brightest pixel of an image. It is a grid-stride
# loop in which a thread issues `LOADS` loads, and then uses them. `#pragma unroll 1` forbids the
# compiler to overlap the turns, and the option `-DLOADS=4` gives the name its value. We set the
# number of warps on each SM by launching only that many.
#
# **Predict:** which is faster, 64 warps with one load each, or 16 warps with 16 each?

# %%
BRIGHTEST = r"""
extern "C" __global__ void brightest(const float* image, float* peaks, int n)
{
    int me = blockIdx.x * blockDim.x + threadIdx.x, threads = gridDim.x * blockDim.x;
    float peak = 0.0f;
    #pragma unroll 1
    for (int first = me; first < n; first += LOADS * threads) {
        float values[LOADS];
        #pragma unroll
        for (int k = 0; k < LOADS; ++k) {
            int i = first + k * threads;
            values[k] = i < n ? image[i] : 0.0f;
        }
        #pragma unroll
        for (int k = 0; k < LOADS; ++k) peak = fmaxf(peak, values[k]);
    }
    peaks[me] = peak;
}
"""
LOADS, WARPS = (1, 4, 16), (4, 8, 16, 32, 64)


def both_knobs():
    image = cp.random.default_rng(0).random(N, dtype=cp.float32)
    sms = cp.cuda.Device().attributes["MultiProcessorCount"]
    arguments = (image, cp.empty(sms * 2048, cp.float32), np.int32(N))

    def call(loads, warps):
        kernel = cp.RawKernel(BRIGHTEST, "brightest", options=(f"-DLOADS={loads}",))
        return lambda: kernel((sms * warps // 4,), (128,), arguments)

    return {f"{loads} × {warps}": call(loads, warps) for loads in LOADS for warps in WARPS}


swept = gpulearn.timings("occupancy_knobs", both_knobs, clock="device", quiet=True)
rates = {name: 4 * N / ms / 1e6 for name, ms in swept.milliseconds.items()}
gpulearn.charts.lines(
    "Bandwidth against resident warps",
    {f"LOADS = {n}": {warps: rates[f"{n} × {warps}"] for warps in WARPS} for n in LOADS},
    x="warps on each SM",
    y="GB/s",
    log="x",
    caption=swept.source,
)

# %% [markdown]
# In the recorded run the 16 warps win, by more than a tenth. An SM that is three quarters empty
# outruns a full one. With a single load, the curve is still climbing when the places run out.
#
# If Little's law is the whole story, the card should not care which knob we turned. So multiply the
# two, and draw the same fifteen runs against their bytes in flight. The dashed line is the law,
# with the latency that the lone thread measured, for the 132 SMs of the recorded card.

# %%
gpulearn.charts.lines(
    "The same runs, against bytes in flight",
    {f"LOADS = {n}": {n * w * 128: rates[f"{n} × {w}"] for w in WARPS} for n in LOADS},
    x="bytes in flight on each SM",
    y="GB/s",
    log="xy",
    guides={"bytes in flight / latency": {size: 132 * size / latency for size in (512, 16384)}},
    caption=swept.source,
)

# %% [markdown]
# The three curves draw together into the shape of a roofline. On the slope, twice the bytes in
# flight give nearly twice the speed, and with one load a thread the law is right to within a third.
# A kernel there is **latency-bound**: neither the memory nor the arithmetic is busy. On the flat
# part the memory is at its limit, and asking for more only lengthens the queue.
#
# The other curves lie somewhat under the line. A batch of loads takes time to issue, and then waits
# for its slowest member, so its bytes are not all in flight all the time. A busy memory also
# answers more slowly than an idle one. So take the law's figure as a floor, and **aim for 32 KB or
# more**.
#
# Arithmetic has a latency too, of a few clock ticks, and it is hidden in the same two ways: by
# other warps, or by independent sums within a thread. That is how the matrix products of lesson 24
# run well at low occupancy. More warps are the only cure when a thread's work is one chain, as it
# was on the trail.
#
# ## Are the loads really in flight?
#
# Giving a thread four elements does not always give it four loads in flight. To be sure, you must
# read what the card runs. That is not PTX, but the machine code that the assembler makes from it,
# which is called **SASS**. Registers are dealt out and instructions are put in their final order
# only in that last step.
#
# Here is lesson 8's `develop`, twice, with four pixels for each thread. The second adds
# `__restrict__`, which promises that the two arrays do not overlap.
#
# **Predict:** may the compiler move the second load of `in_turn` ahead of the first store?

# %%
DEVELOP = r"""
extern "C" __global__ void in_turn(const float* film, float* out)
{
    int first = blockIdx.x * 1024 + threadIdx.x;
    for (int k = 0; k < 4; ++k) out[first + 256 * k] = 1.0f - film[first + 256 * k];
}

extern "C" __global__ void together(const float* __restrict__ film, float* __restrict__ out)
{
    int first = blockIdx.x * 1024 + threadIdx.x;
    for (int k = 0; k < 4; ++k) out[first + 256 * k] = 1.0f - film[first + 256 * k];
}
"""


def develop_both():
    film, out = cp.random.default_rng(0).random(N, dtype=cp.float32), cp.empty(N, cp.float32)
    kernels = [cp.RawKernel(DEVELOP, name) for name in ("in_turn", "together")]
    return {it.name: lambda it=it: it((N // 1024,), (256,), (film, out)) for it in kernels}


gpulearn.timings("occupancy_restrict", develop_both, clock="device")

# %% [markdown]
# The promise saves more than a twentieth of the recorded time. For the reason, we turn to **Nsight
# Compute**, a profiler that comes with NVIDIA's CUDA Toolkit (see
# [Set-up](../../docs/guides/set-up.md)). Its command is `ncu`, and it goes in front of your own:
# `ncu python script.py`. `gpulearn.under_tool` does that for one function. If you have no GPU, or
# no such tool, you get the recorded output.
#
# Its *source* page lists the SASS. The card also looks in on the warps at regular moments, and
# notes which instruction each has reached. We print those samples, for three kinds of instruction.
# `LDG` loads from global memory into a register, `FADD` does our subtraction, and `STG` stores. As
# in PTX, the destination comes first and an address is in square brackets. Skip the suffixes and
# the `desc[UR4]`.
#
# **Predict:** at which of the three will the warps be found waiting?


# %%
def develop_once():
    for launch in develop_both().values():
        launch()


def ask(name, command, function):
    print(f"$ {command} python script.py")
    return gpulearn.measure(name, lambda: gpulearn.under_tool(command, function)).values


NCU = "ncu --clock-control none"  # by default it would fix the card's clocks while it measures
listing = ask(
    "occupancy_sass",
    f"{NCU} -k 'regex:in_turn|together' --section SourceCounters --page source",
    develop_once,
)
pages = dict(re.findall(r"Kernel Name +(\w+)(.*?)(?=Kernel Name|\Z)", listing, re.DOTALL))
for kernel, page in pages.items():
    print(f"\n{kernel:50} samples")
    for instruction, samples in re.findall(r"((?:LDG|FADD|STG).*?[^, ]) +([\d,]+) ", page):
        print(f"  {instruction:48} {samples:>7}")

# %% [markdown]
# Not at the loads. In the recorded run the samples pile up at `FADD`, a trivial instruction,
# because it is the first to need what a load will bring. When a profiler blames a cheap
# instruction, look at where its registers, such as `R0`, come from.
#
# The first kernel goes load, wait, store, four times over. It must: for all that the compiler
# knows, `out` is `film` moved along by 256, and the first store changes what the second load reads.
# The second kernel issues its four loads in a row, and their waits overlap. You can get the same
# without the promise, by loading into a small array first, as `brightest` does.
#
# The other common spoiler is a loop such as `for (...; k < 4 && i < n; ...)`, which must finish one
# turn before it knows whether there is another. Give the loop constant bounds, and let the guard
# choose a value, as `i < n ? image[i] : 0.0f` does in `brightest`. Other names to know in SASS are
# `LDS` and `STS` for shared memory, `BAR` for a barrier, and `LDL` and `STL` for local memory.
#
# ## Asking the card
#
# Lesson 2's profiler told you *which* kernel takes the time. Nsight Compute tells you *why*, from
# counters that are built into the chip. It runs each launch several times to collect them, so name
# the kernel that you want with `-k`. Its report comes in sections. We ask for two, and for four
# single counters, on the astronomer's kernel at full size: first as written, and then forced.
#
# **Predict:** the forced kernel is much slower. Is its memory less busy?


# %%
def both_at_full_size():
    for bounds in ("", "__launch_bounds__(256, 8)"):
        launcher(mean_kernel(bounds), PIXELS)()


SECTORS = "l1tex__t_sectors_pipe_lsu_mem"
METRICS = {
    "global_load_sectors": f"{SECTORS}_global_op_ld.sum",
    "global_store_sectors": f"{SECTORS}_global_op_st.sum",
    "local_load_sectors": f"{SECTORS}_local_op_ld.sum",
    "local_store_sectors": f"{SECTORS}_local_op_st.sum",
}
SECTIONS = "--section SpeedOfLight --section Occupancy"
report = ask(
    "occupancy_report",
    f"{NCU} -k subtract_mean {SECTIONS} --metrics {','.join(METRICS.values())}",
    both_at_full_size,
)
WANTED = ["subtract_mean (", "Section: GPU", "DRAM Throughput", "Duration", "Compute (SM)"]
WANTED += ["Section: Occ", "Limit Reg", "Limit Warps", "cal Occupancy ", "ved Occupancy ", "Est."]
for line in report.splitlines():
    if any(words in line for words in WANTED):
        print(line.rstrip())

# %% [markdown]
# These are a few lines of a long report. Start with *Speed Of Light*, which gives each part's
# throughput as a share of its peak. DRAM is device memory.
#
# | DRAM | Compute | The kernel is | Look next at |
# |---|---|---|---|
# | high | low | memory-bound | the bytes: sectors, reuse, spills |
# | low | high | compute-bound | the instructions: types, divergence |
# | low | low | usually latency-bound | bytes in flight, occupancy, the size of the grid |
#
# In the recorded run *both* kernels keep the memory more than 60% busy. A busy memory need not be
# doing useful work, so always read the duration too.
#
# The next section is our table of limits. *Theoretical* occupancy is what we worked out. *Achieved*
# occupancy is the average that the card saw, which is lower, since places stand empty between
# blocks.
#
# The lines marked `OPT` begin the tool's advice. For the first kernel it estimates a gain of 62.5%,
# which is just the share of the places that are empty. We took that advice, and lost. **Act on
# occupancy only if nothing is busy.**
#
# The four counters tell us what the second kernel's memory was busy with. The emulator ran 1,000
# pixels, so we set them beside a thousand times its counts.

# %%
print(f"{'':22}{'emulator':>12}{'card':>12}{'card, forced':>15}")
for name, metric in METRICS.items():
    first, second = re.findall(rf"{metric} +sector +(\S+)", report)
    print(f"{name:22}{1000 * small.counters[name]:12,}{first:>12}{second:>15}")

# %% [markdown]
# By hand, 64 frames of a million floats are 64 × 4,000,000 / 32 = 8,000,000 sectors. The emulator
# and the card both agree. But the forced kernel moves over twice as many sectors of local memory as
# of global. The emulator cannot count those. It runs PTX, and spills are made afterwards, so it
# knows of them only from the assembler's report.
#
# On many machines `ncu` stops with `ERR_NVGPUCTRPERM`. The counters are then reserved for the
# administrator, who can open them to other users. When it does run, `--set full -o report` saves
# everything, for the graphical viewer `ncu-ui`.
#
# ## Checking on the card
#
# The emulator's other job is to find mistakes, and the toolkit's counterpart is **Compute
# Sanitizer**. It runs your real program at its real size, with a check on every access. It has four
# tools, and runs one at a time:
#
# | `--tool` | Finds |
# |---|---|
# | `memcheck`, the default | accesses that are misaligned, or outside any allocation |
# | `racecheck` | races, in shared memory only |
# | `initcheck` | reads of global memory that nothing has written |
# | `synccheck` | barriers and warp masks that are misused |
#
# This kernel reverses a row through a tile, and has two mistakes. The emulator goes first, because
# the sanitizer runs on the card, where a kernel that hangs really hangs. This one has no loop and
# no barrier, so it cannot. The option `-lineinfo` lets the sanitizer name lines.

# %%
REVERSE = r"""
extern "C" __global__ void reverse(const float* row, float* out)
{
    __shared__ float tile[64];
    tile[threadIdx.x] = row[threadIdx.x];
    out[threadIdx.x] = tile[63 - threadIdx.x];
}
"""


def reverse_a_row():
    row, out = cp.asarray(np.ones(63, np.float32)), cp.empty(64, cp.float32)
    cp.RawKernel(REVERSE, "reverse", options=("-lineinfo",))((1,), (64,), (row, out))
    cp.cuda.Device().synchronize()


gpulearn.emulate(reverse_a_row)

# %% [markdown]
# There are 64 threads for a row of 63, and no barrier between filling the tile and reading it.
#
# **Predict:** which of the two will `memcheck` report?


# %%
def sanitize(name, tool, function):
    # Keep the report short, and give Python time to start.
    options = "--show-backtrace no --report-api-errors no --launch-timeout 120"
    output = ask(name, f"compute-sanitizer --tool {tool} {options}", function)
    output = re.sub(r"\S+\.cu:", "kernel.cu:", output)  # CuPy gives the file a very long name
    print(*(line for line in output.splitlines() if re.match(r"=+ +\S", line)), sep="\n")


sanitize("occupancy_memcheck_pooled", "memcheck", reverse_a_row)

# %% [markdown]
# Neither! It knows allocations, and not arrays. CuPy, like PyTorch in lesson 5, asks the driver for
# larger pieces than you asked for, and hands out parts of them. `row[63]` lies inside such a piece,
# so it looks legal. Turn the pool off, and each array is an allocation of its own. (For PyTorch,
# set `PYTORCH_NO_CUDA_MEMORY_CACHING=1` in the environment.)


# %%
def without_the_pool():
    cp.cuda.set_allocator(None)
    reverse_a_row()


sanitize("occupancy_memcheck", "memcheck", without_the_pool)
print()
sanitize("occupancy_racecheck", "racecheck", reverse_a_row)

# %% [markdown]
# Now `memcheck` names the thread, and the line of the C++ string. It knows no `row`, only an
# allocation of 252 bytes, which you must recognise as 63 floats. It then stops the kernel, and the
# script fails with one of lesson 21's sticky errors. Mend the first report before you read any
# others.
#
# The race took a second run, with another tool. `racecheck` names the same two lines as the
# emulator. It counts a *hazard* for each byte, so 256 of them are the tile's 64 floats, and one
# mistake.
#
# So use both. The emulator knows your arrays by name, sees races in global memory, and cannot hang
# a card. The sanitizer takes sizes that the emulator never could, and sees inside libraries. A
# clean run of either speaks only for the inputs that you gave it.
#
# ## Your turn
#
# The first exercise's kernel is the astronomer's opposite: it really is short of warps, and holds
# values that it does not need yet. The second is short of loads.

# %% [markdown] exercise="cuda/occupancy"

# %% [markdown] exercise="cuda/transpose"

# %% [markdown]
# ## What to remember
#
# - Places for warps, registers and shared memory each allow some number of blocks on an SM. The
#   smallest of them sets the occupancy.
# - Occupancy is a means. What the memory needs is bytes in flight: bandwidth × latency, and more.
# - Bytes in flight are warps times independent loads. More loads for each thread are often the
#   cheaper factor.
# - Launch bounds cap the registers. If the values do not fit, they spill, and you lose.
# - Loads leave together only if the compiler may move them: unroll, and load before you store.
# - In Nsight Compute, read the throughputs first. Look at occupancy only if both are low.
# - Turn off the memory pool before you trust `memcheck`, and run the other three tools too.
#
# ## Three questions
#
# **1.** A kernel has blocks of 128 threads, 56 registers a thread, and 36 KiB of shared memory a
# block. What is its occupancy on an H100? What would launch bounds that cut it to 40 registers
# gain?
#
# <details>
# <summary>Answer</summary>
#
# The places allow 64 / 4 = 16 blocks. The registers allow 65,536 / (128 × 56), which is 9. Shared
# memory allows 228 / 37, which is 6. So there are 24 warps, or 37.5%. Fewer registers would gain
# nothing, since they are not the limit.
#
# </details>
#
# **2.** A memory-bound kernel takes one element a thread, at full occupancy. You change its arrays
# from float32 to float16, which halves the bytes, and it hardly gets faster. Why? What would help?
#
# <details>
# <summary>Answer</summary>
#
# It was latency-bound, with 8 KB in flight on each SM, and now it has 4 KB. It makes as many loads
# as before, and each takes as long. Give each thread more: eight float16 numbers make one wide load
# of 16 bytes.
#
# </details>
#
# **3.** Nsight Compute gives a kernel a memory throughput of 20% and a compute throughput of 10%.
# Its theoretical occupancy is 100%, and its achieved occupancy is 12%. Where do you look?
#
# <details>
# <summary>Answer</summary>
#
# At the grid. Nothing is busy, so the kernel is waiting. There is room for 64 warps on each SM, and
# on average about 8 are there, so neither registers nor shared memory are to blame. Either there
# are too few blocks, or a few of them run on long after the rest have finished.
#
# </details>
#
# **Next:** lesson 24 spends registers on purpose, to take a matrix product to the speed of cuBLAS.
