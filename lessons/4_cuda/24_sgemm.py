# %% [markdown]
# # Lesson 24: The SGEMM ladder
#
# Lesson 14 left a debt. Your tiled matrix product did everything that we had taught you, and cuBLAS
# was still more than five times as fast, on the same CUDA cores and with the same FLOPs. In lesson
# 18 a compiler caught up with cuBLAS on the Tensor Cores, but you could not see how. Now we close
# the first gap by hand.
#
# The job is lesson 4's SGEMM, the product of two float32 matrices. We start from a kernel of five
# lines and climb seven rungs. On each we find what the arithmetic is waiting for, change that, see
# which counter moves, and see what time follows. By the end you will be able to write a matrix
# product that runs at about the speed of cuBLAS, and give a reason for every line of it.
#
# | Sitting | Rungs | What the arithmetic waits for |
# |---|---|---|
# | 1 | Naive, coalesced, tiled | Global memory |
# | 2 | Register tiles | Shared memory |
# | 3 | Vector loads | All the other instructions |
# | 4 | Double buffering, and tuning | The start of each round |
#
# Allow about 25 minutes for each sitting, and from half an hour to an hour for the kernel that you
# write after it. When you come back after a break, run the cells above the place where you stopped.

# %%
import functools
import runpy

import numpy as np

import gpulearn
from gpulearn.course.catalogue import exercise

gpulearn.setup()

# Import CuPy after setup(), which provides it on the emulator even if it is not installed.
import cupy as cp

# %% [markdown]
# ## Sitting 1: Global memory
#
# `a` has `M` rows and `K` columns, `b` has `K` rows and `N` columns, and both lie row after row:
#
# ```text
# out[row * N + col] = sum over k of a[row * K + k] * b[k * N + col]
# ```
#
# Each term is one multiply-add: one instruction, and two FLOPs. Before we write anything, let's see
# what the goal demands. Recall from lesson 19 that a multiprocessor of an H100 or an H200 can start
# four instructions in each tick of its clock, each for one warp. The datasheet's 67 TFLOP/s is what
# you get if **every one of them is a multiply-add**.
#
# So there is no slack. Each load, each address and each test of a guard takes a turn that a
# multiply-add could have had, and so does each tick in which all the warps are waiting. cuBLAS
# reaches about three quarters of the datasheet's figure. To match it, we may spend only one turn in
# four on everything else.
#
# Here are our instruments. `count` runs a product on the emulator, with `M, K, N = 256, 64, 256`.
# That is 4,194,304 multiply-adds. A warp does 32 at once, so they take 131,072 instructions, a
# number that we will often use. `climb` times a product of 4,096 × 4,096 matrices. Each also prints
# the figures of the rung before, for comparison.

# %%
counts, speeds = {}, {}


def try_small(product):
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal(shape, np.float32) for shape in [(256, 64), (64, 256)])
    out = cp.empty((256, 256), cp.float32)
    product(cp.asarray(a), cp.asarray(b), out)
    print("same as NumPy:", np.allclose(out.get(), a @ b, atol=1e-4))


def count(rung, function, *names):
    run = gpulearn.emulate(function)
    counts[rung] = run.counters
    shown = [it for it in (rung - 1, rung) if it in counts]
    print(f"\n{'':24}", *(f"{f'rung {it}':>10}" for it in shown))
    for name in names:
        print(f"{name:24}", *(f"{counts[it][name]:10,}" for it in shown))
    return run


@functools.cache
def matrices(size):
    a, b = np.random.default_rng(0).standard_normal((2, size, size), np.float32)
    return cp.asarray(a), cp.asarray(b), cp.empty((size, size), cp.float32)


def climb(rung, label, product, rows=4096):
    def prepare():
        a, b, out = matrices(4096)
        return {label: lambda: product(a[:rows], b, out[:rows])}

    timing = gpulearn.timings(f"sgemm_rung_{rung}", prepare, clock="device", quiet=True)
    speeds[rung] = f"{rung}. {label}", 2 * rows * 4096**2 / timing.milliseconds[label] / 1e9
    for name, speed in (speeds[it] for it in (rung - 1, rung) if it in speeds):
        print(f"{name:24} {speed:10.1f} TFLOP/s")


# %% [markdown]
# ### Rung 1: the naive kernel
#
# One thread takes each element of `out`, in blocks of 32 × 32. We say "row and column" and "x and
# y", so it seems natural to pair them in that order.
#
# **Predict:** a warp's lanes differ only in `threadIdx.x`. In one turn of the loop, how many
# sectors does the warp load from `a`, and how many from `b`?

# %%
NAIVE = r"""
extern "C" __global__ void naive(const float* a, const float* b, float* out, int M, int N, int K)
{
    int row = blockIdx.x * 32 + threadIdx.x, col = blockIdx.y * 32 + threadIdx.y;
    if (row >= M || col >= N) return;
    float total = 0.0f;
    for (int k = 0; k < K; ++k) total += a[row * K + k] * b[k * N + col];
    out[row * N + col] = total;
}
"""
naive_kernel = cp.RawKernel(NAIVE, "naive")


def naive(a, b, out):
    (M, K), N = a.shape, b.shape[1]
    grid = ((M + 31) // 32, (N + 31) // 32)
    naive_kernel(grid, (32, 32), (a, b, out, np.int32(M), np.int32(N), np.int32(K)))


def rung_1():
    try_small(naive)


first = count(1, rung_1, "global_load_requests", "global_load_sectors")
climb(1, "naive", naive, rows=512)  # it is so slow that an eighth of the rows will do
first.sectors(array="a")

# %% [markdown]
# The lanes have 32 different rows of `a`, so they take one float from each of 32 sectors. They all
# want the same element of `b`, which is one more. That makes 33 × 131,072 sectors, and in the
# recorded run the card does under a hundredth of what it could.
#
# ### Rung 2: coalesce
#
# Lesson 10 has the cure. Let `threadIdx.x` choose the column.
#
# **Predict:** how many sectors does a turn take now? Does the number of requests change?

# %%
COALESCED = r"""
extern "C" __global__ void by_row(const float* a, const float* b, float* out, int M, int N, int K)
{
    int col = blockIdx.x * 32 + threadIdx.x, row = blockIdx.y * 32 + threadIdx.y;
    if (row >= M || col >= N) return;
    float total = 0.0f;
    for (int k = 0; k < K; ++k) total += a[row * K + k] * b[k * N + col];
    out[row * N + col] = total;
}
"""
coalesced_kernel = cp.RawKernel(COALESCED, "by_row")


def coalesced(a, b, out):
    (M, K), N = a.shape, b.shape[1]
    grid = ((N + 31) // 32, (M + 31) // 32)
    coalesced_kernel(grid, (32, 32), (a, b, out, np.int32(M), np.int32(N), np.int32(K)))


def rung_2():
    try_small(coalesced)


count(2, rung_2, "global_load_requests", "global_load_sectors")
climb(2, "coalesced", coalesced)

# %% [markdown]
# The lanes share one element of `a`, and take 32 neighbours from `b`: five sectors in all. The
# instructions are the same, and the recorded run is more than five times as fast. No other rung
# will pay so well for so little.
#
# ### Rung 3: tiles
#
# Every thread still loads its whole row and column for itself. In lesson 14 the block shared that
# work. It goes along `K` in rounds, and in each round it copies a tile of `a` and a tile of `b`
# into shared memory, waits at a barrier, multiplies, and waits again.
#
# From here up, the kernels are yours to write, so we won't print them. `reference` fetches a
# finished one from among the course's solutions, to be counted and timed.
#
# **Predict:** with tiles of 32 × 32, each loaded number is used 32 times. There are two numbers in
# a multiply-add, and 8 in a sector. How many sectors is that?


# %%
def reference(name, file="solution.py"):
    return runpy.run_path(str(exercise(f"cuda/{name}").path / file))[name]


def rung_3():
    try_small(reference("sgemm_tiled"))


count(3, rung_3, "global_load_sectors", "global_load_requests", "shared_load_requests")
climb(3, "tiled", reference("sgemm_tiled"))

# %% [markdown]
# It is 4,194,304 × 2 / 32 / 8 = 32,768, a twentieth of what it was. Yet the recorded speed has not
# even doubled. As in lesson 14, the caches were already catching most of those loads. And look at
# the requests. The 262,144 loads that went to global memory have not gone away. They go to shared
# memory, in 163,840 requests, because `ptxas` merges the reads of `a_tile` in fours.
#
# Write this kernel now. The idea is an old friend, so you can give your attention to the C++. One
# thing is new: with bare pointers, a column that is too large is no longer outside the array. It is
# in the next row. So guard the row and the column of each load separately.

# %% [markdown] exercise="cuda/sgemm_tiled"

# %% [markdown]
# ## Sitting 2: Register tiles
#
# Here is the inner loop of the tiled kernel:
#
# ```cpp
# total += a_tile[ty][k] * b_tile[k][tx];
# ```
#
# It reads shared memory twice for each multiply-add. A multiprocessor's shared memory serves one
# wavefront in a tick, and in that tick it could do four multiply-adds. So the reads take eight
# times as long as the arithmetic, which limits us to about an eighth of 67 TFLOP/s. That is close
# to where rung 3 landed. (The assembler merges some of the reads, so it can do a little better.)
#
# Larger tiles won't help, since they only spare global memory. We must read *less from the tiles*.
# The only memory that is nearer still is a thread's own registers.
#
# ### A product, the other way round
#
# You were taught to work out a matrix product one result at a time, as a row times a column. In
# that order, a number is used once and dropped. But the terms can be added in any order. Take one
# `k` at a time, and do *that term for every result*.
#
# Term `k` needs column `k` of `a` and row `k` of `b`. Multiply every number in the one by every
# number in the other, and you have a table, which is called their **outer product**. The matrix
# product is the sum of these tables:
#
# ```text
#    a         b             k = 0            k = 1
#                            | 5   6          | 7   8
#   1 2       5 6          --+------        --+------         19 22
#   3 4   @   7 8    =     1 | 5   6    +   2 | 14 16    =    43 50
#                          3 | 15 18        4 | 28 32
# ```
#
# Each table takes 4 numbers and does 4 multiply-adds, where row times column would read 8. So let
# one thread own all four results. It keeps them in registers, and for each `k` it reads a short
# column and a short row, and adds their outer product. Its results are a **register tile**.
#
# This is lesson 14's rule again. The reads follow the edge of the tile, and the work its area.
#
# | A thread's results | Reads for each `k` | Multiply-adds | Reads for each multiply-add |
# |---|---|---|---|
# | 1 × 1 | 2 | 1 | 2 |
# | 1 × 16 | 17 | 16 | 1.06 |
# | 4 × 4 | 8 | 16 | 0.5 |
# | 8 × 8 | 16 | 64 | 0.25 |
# | 16 × 16 | 32 | 256 | 0.125 |
#
# A long thin tile gains little. At 8 × 8, shared memory can just keep up with the arithmetic. And
# 16 × 16 is out of reach, because a thread may have only 255 registers.
#
# ### In a kernel
#
# Let's try it on lesson 14's other problem, the squared distance from every query to every photo.
# Each input has a row for each feature. To keep the new idea in view, there is one block of 4 × 4
# threads, with no shared memory and no guards. Each thread has `MINE × MINE` results.
#
# **Predict:** with `MINE = 2`, the result is 8 × 8. Which four elements belong to the thread with
# `tx = 1` and `ty = 2`?

# %%
DISTANCES = r"""
constexpr int SIDE = 4, COUNT = SIDE * MINE;

extern "C" __global__ void distances(
    const float* queries, const float* photos, float* out, int features)
{
    int tx = threadIdx.x, ty = threadIdx.y;
    float total[MINE][MINE] = {};

    for (int k = 0; k < features; ++k) {
        float query[MINE], photo[MINE];
        #pragma unroll
        for (int i = 0; i < MINE; ++i) {  // read the edges, once
            query[i] = queries[k * COUNT + ty + i * SIDE];
            photo[i] = photos[k * COUNT + tx + i * SIDE];
        }
        #pragma unroll
        for (int i = 0; i < MINE; ++i)    // and work on the area
            #pragma unroll
            for (int j = 0; j < MINE; ++j) {
                float gap = query[i] - photo[j];
                total[i][j] += gap * gap;
            }
    }

    #pragma unroll
    for (int i = 0; i < MINE; ++i)
        #pragma unroll
        for (int j = 0; j < MINE; ++j) out[(ty + i * SIDE) * COUNT + tx + j * SIDE] = total[i][j];
}
"""


def distances(mine, features=4):
    queries, photos = np.random.default_rng(0).random((2, features, 4 * mine), np.float32)
    out = cp.empty((4 * mine, 4 * mine), cp.float32)
    kernel = cp.RawKernel(f"constexpr int MINE = {mine};" + DISTANCES, "distances")
    kernel((1,), (4, 4), (cp.asarray(queries), cp.asarray(photos), out, np.int32(features)))
    assert np.allclose(out.get(), ((queries[:, :, None] - photos[:, None, :]) ** 2).sum(axis=0))


def two_by_two():
    distances(mine=2)


gpulearn.emulate(two_by_two).picture(array="out")

# %% [markdown]
# Thread `1,2` has rows 2 and 6, and columns 1 and 5. Like the four dark results of thread `0,0`,
# they are not neighbours. An outer product only needs *some* rows and *some* columns, so we are
# free to choose, and we choose for the sake of the warp. At any moment its lanes have the same `i`
# and `j`, and neighbouring `tx`. So they touch neighbouring words, which is what both sectors and
# banks like.
#
# The pragmas matter too. Registers have no addresses, so an array can live in them only if every
# index is a constant once the loops are written out. One `total[i][j]` with an `i` that is not
# known until the kernel runs would send the whole array to lesson 23's local memory.
#
# **Predict:** as `MINE` goes from 1 to 8, what happens to the loads, and what to the terms?


# %%
def four_sizes():
    for mine in (1, 2, 4, 8):
        distances(mine)


for mine, launch in zip((1, 2, 4, 8), gpulearn.emulate(four_sizes).launches, strict=True):
    loads, terms = launch.counters["global_load_bytes"] // 4, launch.counters["flops_f32"] // 3
    print(f"{mine} × {mine}: {loads:5,} numbers loaded for {terms:5,} terms, {loads / terms} each")

# %% [markdown]
# Each doubling makes twice the loads and four times the terms, as the table said.
#
# ### Rung 4: tiles within tiles
#
# For the matrix product we keep the shared tiles, and put the register tiles inside them. A block
# is one line of 256 threads. We see them as 16 × 16 workers, with `tx = threadIdx.x % 16` and
# `ty = threadIdx.x / 16`. With 8 × 8 results each, they own a patch of 128 × 128.
#
# ```text
#                          the block                    each thread
# global memory   --->     shared memory       --->     registers
#
# a: M × K                 a_tile: 128 × 8              8 numbers from a column of a_tile
# b: K × N                 b_tile: 8 × 128              8 numbers from a row of b_tile
#                          once in a round              once for each k
#                          each used 128 times          each used 8 times
# ```
#
# The tiles are no longer square. Reuse depends only on the sides of the patch, and not on how many
# values of `k` a round takes. So a short round will do, and we take 8: enough for a row of `a_tile`
# to be one whole sector.
#
# Lesson 14 said that each thread is both a loader and a worker. Now the two jobs come apart
# altogether. Each tile has 1,024 slots and there are 256 loaders, so number the slots in reading
# order, and let thread `t` fill slots `t`, `t + 256`, `t + 512` and `t + 768`. Take thread 37:
#
# | Its job | The sum | What it takes |
# |---|---|---|
# | loader of `a_tile`, 8 wide | 37 = 4 × 8 + 5 | column 5 of rows 4, 36, 68 and 100 |
# | loader of `b_tile`, 128 wide | 37 = 0 × 128 + 37 | column 37 of rows 0, 2, 4 and 6 |
# | worker, in a square 16 wide | 37 = 2 × 16 + 5 | rows 2, 18, … 114 and columns 5, 21, … 117 |
#
# **Predict:** by what factor do the wavefronts fall? And the sectors, now that the patch has a side
# of 128?


# %%
def rung_4():
    try_small(reference("sgemm_registers"))


count(4, rung_4, "shared_load_wavefronts", "global_load_sectors")
climb(4, "register tiles", reference("sgemm_registers"))

# %% [markdown]
# An eighth of the wavefronts, a quarter of the sectors, and in the recorded run more than three
# times the speed. By lesson 14's formula, the intensity is now 128 / 4 = 32 FLOPs a byte, which is
# past the ridge even with no help from the caches. Global memory's bandwidth will not trouble us
# again.
#
# The price is occupancy. A thread needs about 128 registers, so a multiprocessor holds two blocks,
# which is 16 warps out of a possible 64. Rung 3 filled every place, and was far slower. As lesson
# 23 said, warps are only one way to have work ready. Each of these has 64 sums that don't depend on
# each other.

# %% [markdown] exercise="cuda/sgemm_registers"

# %% [markdown]
# ## Sitting 3: Vector loads
#
# We are at less than half of the datasheet's figure. For each `k`, a warp has 64 multiply-adds and
# 16 reads, so a fifth of its turns go on reading. Each round adds 8 loads from global memory, every
# one with an address to work out, two guards to test, and a store to follow. (The assembler merges
# a few of the reads by itself, but it cannot change our layout.)
#
# None of those bytes can be spared. But they can travel in fewer instructions. Lesson 21's `float4`
# moves four floats at once, and it works on shared memory too. It is the wide load that you know,
# which C++ programmers usually call a **vector load**. It asks two things of us: the four floats
# must be neighbours, and the first must lie at a multiple of 16 bytes. Neither holds in rung 4, so
# we have three things to rearrange.
#
# ### A thread's columns
#
# Rung 4 set a thread's 8 columns far apart. The obvious change is to put them side by side, and
# read them as two `float4`s. Here is a kernel that reads the first of them, from one row of
# `b_tile`. As in the real kernel, a warp is two rows of 16 workers. `apart` is the distance from
# one worker's first column to the next worker's.
#
# To predict it you need one more rule about banks. A wavefront carries at most 32 words, which is 8
# `float4`s. So the card serves such a read 8 lanes at a time, in four wavefronts at best. There is
# a conflict if two lanes *of the same eight* want different words from one bank.
#
# **Predict:** with `apart = 8`, which banks does lane 0 use for its first `float4`? Which does lane
# 4 use?

# %%
READ_FOUR = r"""
extern "C" __global__ void read_four(float* out, int apart)
{
    __shared__ __align__(16) float row[128];
    for (int i = threadIdx.x; i < 128; i += blockDim.x) row[i] = i;
    __syncthreads();

    int tx = threadIdx.x % 16;
    float4 four = *reinterpret_cast<float4*>(&row[tx * apart]);
    out[threadIdx.x] = four.x + four.y + four.z + four.w;
}
"""
read_four_kernel = cp.RawKernel(READ_FOUR, "read_four")


def eight_apart():
    read_four_kernel((1,), (64,), (cp.empty(64, cp.float32), np.int32(8)))


gpulearn.emulate(eight_apart).banks()

# %% [markdown]
# Both want banks 0 to 3, for words 0 to 3 and 32 to 35. Every wavefront leaves half of the banks
# idle, and the read takes eight. The gaps are the columns that the *second* `float4` will fetch.
#
# So do as we did with single floats, but in fours. Give a thread two groups of four columns, half a
# patch apart: one at `4 * tx`, and one at `64 + 4 * tx`. Within each read, the lanes' `float4`s are
# then neighbours.


# %%
def four_apart():
    read_four_kernel((1,), (64,), (cp.empty(64, cp.float32), np.int32(4)))


gpulearn.emulate(four_apart).banks()

# %% [markdown]
# Four full wavefronts. Do the same with the rows, and a thread's 8 × 8 results are four squares of
# 4 × 4, one in each quarter of the patch. Worker `tx = 5, ty = 2` has columns 20 to 23 and 84 to
# 87, in rows 8 to 11 and 72 to 75.
#
# A `float4` has members and no index, so the outer product cannot loop over it. Copy the members to
# an array. Once the loops are unrolled this costs nothing, since it only gives the same registers
# new names:
#
# ```cpp
# float4 low = *reinterpret_cast<float4*>(&row[4 * tx]);
# float4 high = *reinterpret_cast<float4*>(&row[64 + 4 * tx]);
# float mine[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
# ```
#
# Now `mine[j]` is from column `j / 4 * 64 + 4 * tx + j % 4`. The final store will need that too.
#
# ### The tile of `a`
#
# A worker wants four *rows* of `a_tile` at one `k`, and those are a whole row apart in memory. But
# the tile is our own copy, and we may lay it out as we please. So store it transposed, as
# `a_tile[k][row]`. Then both tiles have a row for each `k`, and are read in the same way.
#
# The loaders do the turning. A tile is 256 `float4`s, which is one for each thread. For `b`, 32
# threads take each row, and store what they load just as it is. From `a`, a `float4` is four values
# of `k` in one row. The thread loads them together, and stores them one at a time, down a column:
#
# ```text
# a, in global memory                        a_tile[k][row], in shared memory
#
#           k = 0 1 2 3   4 5 6 7                     row 0      row 1      row 2
# row 0        thread 0   thread 1          k = 0-3   thread 0   thread 2   thread 4
# row 1        thread 2   thread 3          k = 4-7   thread 1   thread 3   thread 5
# row 2        thread 4   thread 5
# ```
#
# That is a good trade, since a number is stored once and read by 16 workers. But check the banks.
# Threads 0 and 1 store at the same moment, four rows of the tile apart. With rows of 128 words,
# they are in the same bank. Lesson 12 would add one word to each row, but then the rows would not
# start at multiples of 16 bytes. **Pad by four.** Four rows of 132 words are 16 × 32 + 16, so the
# warp's even lanes get one half of the banks, and its odd lanes the other.
#
# ### The edges
#
# In shared memory we control the alignment, with `__align__(16)`. In global memory the caller does.
# Row `r` of `a` starts `4 * r * K` bytes into the array, so unless `K` is a multiple of 4, most
# rows are not aligned. The same goes for `b` and `N`. A misaligned load is not merely slow: it ends
# the kernel, with one of lesson 21's sticky errors. And at an edge, only some of the four may
# exist.
#
# So the loader needs two paths. The careful one calls `make_float4` on four guarded loads of single
# floats, and is right for any shape. The quick one is a single load. You could choose between them
# at each load, but it is cheaper to ask one question for the whole block:
#
# ```cpp
# bool inside = top + 128 <= M && left + 128 <= N && K % 4 == 0 && N % 4 == 0;
# ...
# if (inside && start + 8 <= K) { /* float4s, with no guards */ } else { /* carefully */ }
# ```
#
# All of a block's threads go the same way, so no warp diverges. Whichever path filled the tiles,
# the workers don't need to know.
#
# ### Rung 5
#
# **Predict:** we now have all three changes. Which of these four counts fall?


# %%
def rung_5():
    try_small(reference("sgemm_pipelined", "wrong/one_buffer.py"))


LOADS = ["global_load_requests", "global_load_sectors", "shared_load_requests"]
count(5, rung_5, *LOADS, "shared_load_wavefronts")
climb(5, "vector loads", reference("sgemm_pipelined", "wrong/one_buffer.py"))

# %% [markdown]
# Both kinds of request do: the global ones to a quarter, and the shared ones to 40%, since `ptxas`
# had already merged rung 4's reads of `a_tile`. The sectors and the wavefronts are as they were,
# since the same bytes move. A warp now has 4 reads for its 64 multiply-adds, and the recorded run
# is more than a quarter faster.
#
# This is a good moment to write rung 5 yourself. Go to the lesson's last exercise, and aim for its
# first three budgets. (Our kernel is filed among that exercise's wrong answers only because it
# misses the other two.) Then come back for the last sitting.
#
# ## Sitting 4: Double buffering
#
# Few turns now go on other instructions. What remains is the turns in which nothing happens. Follow
# a block through a round:
#
# ```text
# load | wait . . . . . | store | barrier | multiply-adds | barrier | load | wait . . . . . | ...
# ```
#
# That wait is lesson 23's latency, and lasts for hundreds of ticks. Usually other warps fill it.
# But the barriers keep a block's warps in step, so they all wait together, and the multiprocessor
# has only one other block to turn to.
#
# The way out is a fact from lesson 23: **a load does not stop a warp. Using its value does.** Our
# loaders use the value at once, by storing it in the tile. If they left it in a register for a
# while, they could get on with other work. That is lesson 18's pipelining, and we can do it by
# hand.
#
# ### Load ahead
#
# We try it on a smaller job with the same rounds. There are `n` towns along a road, at positions
# `x`, and 64 possible sites for a depot. Each thread takes a site, and adds up its distances to all
# the towns. The towns pass through a tile, 64 in each round.
#
# A round has three steps, which we name with [lambdas](../../docs/guides/cpp.md). *Fetch*
# loads from global memory into a register. *Stash* stores that register in the tile. *Work* does
# the arithmetic. The loop is left open, so that we can try several.
#
# The emulator has no clock, but it can see the order of the instructions. Its counter
# `overlapped_flops_f32` has the FLOPs that lie between a load and the first use of its value.
#
# **Predict:** the second loop has the same steps as the first. What share of its FLOPs overlap with
# a load? Does it pass fewer barriers?

# %%
DEPOT = r"""
extern "C" __global__ void depot(const float* x, float* out, int n)
{
    __shared__ float tile[2][64];  // for now, we use only tile[0]
    int t = threadIdx.x;
    float site = t, total = 0.0f, fetched;

    auto fetch = [&](int start) { if (start < n) fetched = x[start + t]; };
    auto stash = [&](int buffer) { tile[buffer][t] = fetched; };
    auto work = [&](int buffer) {
        for (int k = 0; k < 64; ++k) total += fabsf(tile[buffer][k] - site);
    };
"""
IN_TURN = r"""
    for (int start = 0; start < n; start += 64) {
        fetch(start);
        stash(0);
        __syncthreads();
        work(0);
        __syncthreads();
    }
"""
AHEAD = r"""
    fetch(0);
    for (int start = 0; start < n; start += 64) {
        stash(0);           // what we fetched a round ago
        fetch(start + 64);  // what we will need a round from now
        __syncthreads();
        work(0);
        __syncthreads();
    }
"""


def depot(loop):
    x, out = np.random.default_rng(0).random(256, np.float32) * 64, cp.empty(64, cp.float32)
    kernel = cp.RawKernel(DEPOT + loop + "out[t] = total; }", "depot")
    kernel((1,), (64,), (cp.asarray(x), out, np.int32(x.size)))
    print("same as NumPy:", np.allclose(out.get(), abs(x - np.arange(64)[:, None]).sum(axis=1)))


def show_waits(name, counters):
    share = counters["overlapped_flops_f32"] / counters["flops_f32"]
    print(f"{name}: {share:.0%} of the FLOPs overlap a load, {counters['barriers']} barriers")


def two_loops():
    depot(IN_TURN)
    depot(AHEAD)


for name, launch in zip(("in turn", "ahead"), gpulearn.emulate(two_loops).launches, strict=True):
    show_waits(name, launch.counters)

# %% [markdown]
# The share goes from none of the FLOPs to all of them, and the barriers stay as they were. (The
# counter goes by the code, so it includes the last round, which has nothing left to fetch.) Each
# load now has a whole round's work in which to arrive. It costs one register here, and eight in the
# matrix product: a `float4` from each input, declared above the lambdas as `fetched` is.
#
# Note the two ends. The first fetch has moved out in front of the loop. And the last one would be
# past the end of `x`, so it needs its guard.
#
# ### One barrier fewer
#
# The two warps still pass two barriers in each of four rounds. At every one, the quicker warps
# stand idle until the slowest arrives. The first barrier is plainly needed, since nobody may read
# the tile until it is full. Let's try doing without the second.
#
# **Predict:** which two steps can now collide?

# %%
HASTY = r"""
    fetch(0);
    for (int start = 0; start < n; start += 64) {
        stash(0);
        fetch(start + 64);
        __syncthreads();
        work(0);
    }
"""


def hasty():
    depot(HASTY)


gpulearn.emulate(hasty).race()

# %% [markdown]
# A quick thread finishes its work, goes round, and stashes the next town on top of one that a slow
# thread has yet to read. The second barrier was there only because the new tile goes in the same
# *place* as the old.
#
# So give it another place. Keep two tiles, or *buffers*, and let the rounds use them in turn. This
# is **double buffering**, which you glimpsed in one of lesson 11's questions. (Commas let one `for`
# start and step two variables.)

# %%
TWO_BUFFERS = r"""
    fetch(0);
    for (int start = 0, now = 0; start < n; start += 64, now = 1 - now) {
        stash(now);
        fetch(start + 64);
        __syncthreads();
        work(now);
    }
"""


def two_buffers():
    depot(TWO_BUFFERS)


show_waits("two buffers", gpulearn.emulate(two_buffers).counters)

# %% [markdown]
# Half the barriers, and no race. It is worth seeing why. Write out the rounds, with a bar for each
# barrier:
#
# ```text
#  round 0           round 1           round 2
#  stash 0 | work 0  stash 1 | work 1  stash 0 | work 0 ...
# ```
#
# Between two bars, threads may be at different steps. But there, one buffer is only read and the
# other is only written. Buffer 0 is not filled again until after the second bar, and nobody passes
# that until everybody has finished reading it. One barrier does both jobs: it says that the new
# buffer is full, and that the old one is free.
#
# ### Rung 6
#
# Our next kernel is rung 5 with that loop, and two of each tile.
#
# **Predict:** the small product has 4 blocks of 8 warps, and 8 rounds. How many barriers will they
# pass? Will the gain be as large as on the earlier rungs?


# %%
def rung_6():
    try_small(reference("sgemm_pipelined", "right/two_buffers.py"))


count(6, rung_6, "barriers", "overlapped_flops_f32", "global_load_sectors")
climb(6, "double buffering", reference("sgemm_pipelined", "right/two_buffers.py"))

# %% [markdown]
# There are 4 × 8 × 8 = 256, and the recorded gain is under a fifth. It could not have been large.
# We were already past half of the card's peak, and the second block was filling much of the wait.
# But we now have more than four fifths of the speed of cuBLAS.
#
# One warning. The order that you write is only a suggestion. A compiler that is short of registers
# may move a load down towards its first use, and undo your pipeline. It has most freedom with a
# `const __restrict__` pointer, whose data it knows that nobody changes. An ordinary load stays on
# its own side of a barrier, which is why we fetch just before one. If in doubt, find the `LDG` in
# the SASS, as lesson 23 did.
#
# ### Rung 7: tuning
#
# What is left needs no new idea. The last exercise's reference solution uses the old ones again, in
# three places.
#
# **A larger register tile.** It gives each thread 16 × 8 results, so 6 reads feed 128
# multiply-adds. The same patch then needs only 128 threads, each with over 200 registers. Occupancy
# falls to 8 warps out of 64. We can afford that only now, when a warp hides its own waits.
#
# **Loading ahead from shared memory.** Those reads take time too, and just after a barrier every
# warp is waiting for one. So a thread reads the numbers for the next `k` before it multiplies those
# for this one. It is double buffering again, in registers. It even passes the barrier one `k`
# early, so as to have an outer product in hand while the first reads from the new tiles arrive.
#
# **The order of the multiply-adds.** Each takes three numbers from registers, and the card can keep
# one at hand from the instruction before. So the outer product goes to and fro, along one row and
# back along the next, and every multiply-add shares a factor with the last.
#
# **Predict:** of the three, the emulator's counts below can show only one. Which?


# %%
def rung_7():
    try_small(reference("sgemm_pipelined"))


count(7, rung_7, "shared_load_requests", "shared_load_wavefronts", "barriers")
climb(7, "tuned", reference("sgemm_pipelined"))

# %% [markdown]
# The larger register tile. It takes a quarter off the reads, and half as many warps come to each
# barrier. The other two changes only reorder the instructions, and for those the judge is the
# clock.
#
# No formula picked this kernel. It is one of the best of a few hundred variants that were timed on
# one card. Some that differed only in the order of two lines were several per cent apart, because
# the assembler dealt out the registers differently. On your card another may win. Up to rung 6 you
# can reason, and from there on you must measure.
#
# ### Beside cuBLAS
#
# CuPy's `matmul` calls cuBLAS, in plain float32. We time it beside rung 7, on our usual size and on
# three others.
#
# **Predict:** our kernel was tuned for 4,096. What goes wrong for it at 4,095? And at 1,024, on a
# card with 132 multiprocessors?

# %%
SIZES = (1024, 2048, 4095, 4096)


def cublas(a, b, out):
    cp.matmul(a, b, out=out)


def ours_and_cublas():
    products = {"rung 7": reference("sgemm_pipelined"), "cuBLAS": cublas}
    return {
        f"{name}, {size}": functools.partial(product, *matrices(size))
        for size in SIZES
        for name, product in products.items()
    }


top = gpulearn.timings("sgemm_sizes", ours_and_cublas, clock="device", quiet=True)
by_size = {
    name: {f"{n:,}": 2 * n**3 / top.milliseconds[f"{name}, {n}"] / 1e9 for n in SIZES}
    for name in ("rung 7", "cuBLAS")
}
gpulearn.charts.bars("Square matrices of four sizes", by_size, unit="TFLOP/s", caption=top.source)

# %% [markdown]
# At 4,096 the recorded run has us level with cuBLAS, to within 5%. At 4,095 the rows are
# not aligned, so every block takes the careful path, and we lose a little. (So does cuBLAS.) At
# 1,024 there are only 64 patches, so more than half of the multiprocessors have nothing to do, and
# cuBLAS wins easily. It has many kernels, and picks one for each shape. That, more than any secret
# in the inner loop, is what a library gives you.

# %%
ladder = dict(speeds.values()) | {"cuBLAS": by_size["cuBLAS"]["4,096"]}
gpulearn.charts.bars("The whole ladder", ladder, unit="TFLOP/s", caption=top.source)

# %% [markdown]
# In the recorded run, the top is more than fifty times as fast as the bottom. Every rung does the
# same multiply-adds.
#
# | Rung | What held us back | The count that moved |
# |---|---|---|
# | 2. Coalesced | a sector for each float | sectors, from 33 to 5 for each multiply-add |
# | 3. Tiled | every thread loading for itself | a twentieth of the sectors |
# | 4. Register tiles | two reads for each multiply-add | an eighth of the wavefronts |
# | 5. Vector loads | an instruction for each float | a quarter of the global requests |
# | 6. Double buffering | waiting for loads, and for each other | FLOPs overlap; half the barriers |
# | 7. Tuned | the remaining reads, and their waits | three quarters of the reads |
#
# ## Your turn
#
# Get rung 5 right before you touch the loop. When the numbers are wrong, the cause is nearly always
# that two of the three places that name a result disagree: where it was stashed, where it is read,
# and where it is stored. Follow one thread through all three on paper. Rung 6 is enough to pass.

# %% [markdown] exercise="cuda/sgemm_pipelined"

# %% [markdown]
# ## What to remember
#
# - At the card's peak, every instruction is a multiply-add. All else is overhead, loads included.
# - A matrix product is a sum of outer products. A register tile reads its edges and works on its
#   area, as a block's patch does one level up.
# - Choose a thread's rows and columns for the sake of its warp: neighbouring lanes should read
#   neighbouring words, or neighbouring `float4`s.
# - A tile is your own copy. Lay it out for its readers, and pad it without spoiling the alignment.
# - Keep a careful path for the edges, and choose it once for the whole block.
# - Fetch a round ahead, into registers. With two buffers, one barrier a round is enough.
# - Low occupancy is no fault, if each warp has independent work and loads early.
#
# ## Three questions
#
# **1.** A thread has room for 64 totals. Compare register tiles of 8 × 8, 4 × 16 and 1 × 64. How
# many numbers does each read for one `k`? Which can shared memory keep up with, at one number for
# each lane in a wavefront?
#
# <details>
# <summary>Answer</summary>
#
# They read 16, 20 and 65. The 64 multiply-adds take 16 ticks, at four in a tick, so only the square
# keeps up, and it has nothing to spare.
#
# </details>
#
# **2.** A friend has two buffers and one barrier. The loop is: fetch this round, stash it in buffer
# `now`, barrier, work on buffer `now`, swap. Is it safe? Is it pipelined?
#
# <details>
# <summary>Answer</summary>
#
# It is safe, by the same argument as ours. But each load is stashed at once, so the warp waits for
# it with nothing to do, and no FLOPs overlap. The second buffer saves a barrier. It is fetching
# *early* that hides the wait.
#
# </details>
#
# **3.** Rung 4 has rounds of 8 values of `k`. If you made them 32, what would happen to the
# sectors, the wavefronts and the barriers? What would it cost on rung 6?
#
# <details>
# <summary>Answer</summary>
#
# The sectors and wavefronts would not change, since they depend on the patch and the register tile.
# There would be a quarter of the barriers. On rung 6, a thread would hold 32 fetched floats where
# it held 8, and it has no registers to spare. Two buffers would also take 64 KiB, which is more
# than the 48 KiB that a kernel may declare as `__shared__` arrays. Lesson 25 lifts both limits.
#
# </details>
#
# **Next:** lesson 25 keeps this plan of patches, register tiles and loading ahead, and hands the
# arithmetic to the Tensor Cores.
