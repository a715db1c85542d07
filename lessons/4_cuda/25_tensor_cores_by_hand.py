# %% [markdown]
# # Lesson 25: Tensor Cores by hand
#
# Lesson 24 took a matrix product about as far as the CUDA cores can go. Yet in lesson 18, a dozen
# lines of Triton ran more than ten times as fast. They used `tl.dot`, which reaches the Tensor
# Cores. No loop of `+=` in C++ will ever do so, however well you write it. You must ask for the
# instruction by name.
#
# So this last lesson on C++ opens up `tl.dot`. It is made of three instructions, and each gets a
# sitting. By the end you will be able to write a float16 product out of them, and to read the inner
# loops of libraries such as FlashAttention 2 and NVIDIA's CUTLASS, which are built on the same
# three.
#
# | Sitting | Instruction | Its job |
# |---|---|---|
# | 1 | `mma` | Multiply small matrices that lie in a warp's registers |
# | 2 | `ldmatrix` | Fill those registers from shared memory |
# | 3 | `cp.async` | Fill shared memory from global memory, without waiting |
#
# Allow about 30 minutes for each sitting, half an hour for the first exercise, and two hours for
# the second. When you come back after a break, run the cells above the place where you stopped.
#
# Like Triton, these kernels need a card of compute capability 8.0 or more. On an older card, such
# as a T4, the next cell chooses the emulator, and you see the recorded times.

# %%
import re

import numpy as np
import torch

import gpulearn

gpulearn.setup("cuda", needs="mma.m16n8k16")

# Import CuPy after setup(), which provides it on the emulator even if it is not installed.
import cupy as cp

# %% [markdown]
# ## Sitting 1: One instruction for a whole warp
#
# As usual we work on a close relative of the exercise. It is the product inside a linear layer,
# `out = x @ w.T`. The inputs `x` are `M × K` and the weights `w` are `N × K`, so each result comes
# from a *row* of `x` and a *row* of `w`. All three are in float16, which C++ calls `half`. Our
# sizes will be multiples of the tiles, so that there are no guards.
#
# Every arithmetic instruction that you have met so far gives each lane its own small sum to do. The
# Tensor Core instruction, **`mma`**, for *matrix multiply and accumulate*, gives one large sum to
# the whole warp:
#
# ```text
#     D      +=      A      @     B
#   16 × 8        16 × 16       16 × 8
#   float32       float16       float16
# ```
#
# That is 16 × 8 × 16 = 2,048 multiply-adds, where an ordinary instruction does 32. Think of what
# this saves. Lesson 24 worked hard to use each number many times once it was in a register. But
# every use still read the register again, and no lane could use another's. An `mma` is handed each
# number of A just once, for all eight results that need it.
#
# ### Who holds what
#
# The three matrices must be in registers, and registers belong to lanes. So each matrix is dealt
# out among the 32 lanes, and one lane's share is called its **fragment**. The deal is fixed by the
# hardware. NVIDIA's PTX manual gives it as three sets of formulas, but they come down to one rule.
#
# Cut the matrix into *squares* of 8 × 8. A square has 64 numbers, so each lane holds two. Deal them
# out in pairs, in reading order: lanes 0 to 3 take the first row, lanes 4 to 7 the second, and so
# on.
#
# > In every square, a lane holds row `lane / 4`, at columns `lane % 4 * 2` and the one after.
#
# A pair of halves fills one 32-bit register. A has four squares, so its fragment is four registers.
# They go *down* first, and then across. B has two squares, and is dealt out turned on its side,
# with a row for each column of the result. That is just how `w` lies in memory. D has two squares
# as well, but a pair of float32 numbers takes two registers.
#
# ```text
#      A, from x             B turned, from w             D, for out
#
#     ---- k ---->            ---- k ---->
#   +------+------+         +------+------+           +------------+
#   | a[0] | a[2] |         | b[0] | b[1] |           | d[0], d[1] |
#   +------+------+         +------+------+           +------------+
#   | a[1] | a[3] |                                   | d[2], d[3] |
#   +------+------+                                   +------------+
# ```
#
# Take lane 6. It has row 6 / 4 = 1, and columns 6 % 4 × 2 = 4 and 5. So its `a[0]` holds `x[1, 4]`
# and `x[1, 5]`. Its `a[1]` is eight rows lower, with `x[9, 4]` and `x[9, 5]`. Its `a[2]` and `a[3]`
# are the same again, eight columns to the right. And it will get `out[1, 4]` in `d[0]`, though it
# holds only a quarter of row 1 of `x`, and none of row 4 of `w`. The rest comes from other lanes.
#
# Here is the rule in C++. A `corner` points to the top left of a matrix, and `stride` is the number
# of elements from one row to the next. We never do arithmetic on a pair, so we load its 32 bits as
# one `unsigned`. `half2` is a pair too, and `__floats2half2_rn` rounds two floats to make one.
#
# A parameter such as `unsigned a[4]` is really a pointer, and the 4 is only a note to the reader.
# So `load_a` fills its *caller's* array, as a Python function would fill a list.

# %%
LOAD_PAIRS = r"""
__device__ unsigned my_pair(const half* square, int stride)
{
    int lane = threadIdx.x % 32;
    return *reinterpret_cast<const unsigned*>(square + lane / 4 * stride + lane % 4 * 2);
}

__device__ void load_a(unsigned a[4], const half* corner, int stride)
{
    a[0] = my_pair(corner, stride);
    a[1] = my_pair(corner + 8 * stride, stride);
    a[2] = my_pair(corner + 8, stride);
    a[3] = my_pair(corner + 8 * stride + 8, stride);
}

__device__ void load_b(unsigned b[2], const half* corner, int stride)
{
    b[0] = my_pair(corner, stride);
    b[1] = my_pair(corner + 8, stride);
}
"""
STORE_PAIRS = r"""
__device__ void store_d(half* corner, int stride, const float d[4])
{
    int lane = threadIdx.x % 32;
    half* mine = corner + lane / 4 * stride + lane % 4 * 2;
    *reinterpret_cast<half2*>(mine) = __floats2half2_rn(d[0], d[1]);
    *reinterpret_cast<half2*>(mine + 8 * stride) = __floats2half2_rn(d[2], d[3]);
}
"""

# %% [markdown]
# ### Asking for it by name
#
# C++ has no operator for `mma`, so we write a line of lesson 21's PTX in the middle of our C++.
# This is **inline PTX**. An addition would look like this:
#
# ```cpp
# asm("add.f32 %0, %1, %2;" : "=f"(sum) : "f"(left), "f"(right));
# //   the instruction        what it writes  what it reads
# ```
#
# It works like a format string. `%0`, `%1` and `%2` stand for the variables after the colons, in
# order, and the compiler fills in their registers. A letter gives the kind of each: `f` for a
# float, `r` for any 32 bits, and `l` for 64. `=` marks one that is written, and `+` one that is
# both read and written. `volatile` tells the compiler not to drop the line or merge it with
# another. Write such a line once, wrap it in a function, and forget it.
#
# Our instruction takes two strings, which are joined as in Python. It has a long name.
# `sync.aligned` says that all 32 lanes run it together. `m16n8k16` is the shape. `row.col` says
# that A is dealt out by rows and B by columns. The types are those of the new D, of A, of B and of
# the old D. Their four fragments follow in that order, each in braces.
#
# **Predict:** we multiply one 16 × 16 `x` by one 8 × 16 `w`. Which lane loads `x[10, 3]`? Which
# stores `out[15, 0]`?

# %%
MMA = r"""
__device__ void mma(float d[4], const unsigned a[4], const unsigned b[2])
{
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}
"""
ONE_MMA = r"""
extern "C" __global__ void layer(const half* x, const half* w, half* out, int rows)
{
    if (threadIdx.x / 4 >= rows) return;  // for the next experiment
    unsigned a[4], b[2];
    float d[4] = {};  // all zeros
    load_a(a, x, 16);
    load_b(b, w, 16);
    mma(d, a, b);
    store_d(out, 8, d);
}
"""


def build(*pieces, **constants):
    """Join pieces of C++ into a kernel. The option -DNAME=value puts the value for each NAME."""
    source = "#include <cuda_fp16.h>\n" + MMA + STORE_PAIRS + "".join(pieces)
    options = tuple(f"-D{name}={value}" for name, value in constants.items())
    return cp.RawKernel(source, "layer", options=options)


def arrays(M, N, K):
    """Random inputs and weights, and room for the results."""
    rng = cp.random.default_rng(0)
    x, w = (rng.standard_normal((rows, K), cp.float32).astype(cp.float16) for rows in (M, N))
    return x, w, cp.empty((M, N), cp.float16)


def compare(x, w, out):
    expected = x.get().astype(np.float32) @ w.get().astype(np.float32).T
    print("same as NumPy:", np.allclose(out.get(), expected, rtol=2e-3, atol=2e-3))


def one_mma():
    x, w, out = arrays(16, 8, 16)
    build(LOAD_PAIRS, ONE_MMA)((1,), (32,), (x, w, out, np.int32(16)))
    compare(x, w, out)


gpulearn.emulate(one_mma).picture()

# %% [markdown]
# Row 10 is row 2 of a lower square, and column 3 is in the second pair, so that is lane
# 2 × 4 + 1 = 9. Lane 28 stores `out[15, 0]`. The picture is one square of lane numbers, repeated
# four times in `x`, twice in `w` and twice in `out`.
#
# Suppose that only the first 5 rows of the result are wanted. Since lesson 7 your habit has been to
# send spare threads home, and lanes 20 to 31 hold nothing of those rows.
#
# **Predict:** they hold nothing that we need of `x` or of `out`. Can they go?


# %%
def five_rows():
    build(LOAD_PAIRS, ONE_MMA)((1,), (32,), (*arrays(16, 8, 16), np.int32(5)))


gpulearn.emulate(five_rows)

# %% [markdown]
# No. They hold rows 5 to 7 of `w`, which every row of the result needs. And the instruction is
# undefined unless the whole warp takes part. At a ragged edge, **guard the loads and the stores,
# and never the `mma`**. A lane with nothing to load brings zeros.
#
# ### Rung 1: one fragment for each warp
#
# A whole product is now a loop along `K`, in slices of 16, with the sums staying in registers. We
# write it with room to grow. A warp owns a *patch* of the result, which is `DOWN` by `ACROSS` of
# those 16 × 8 matrices, and a block is four warps, two by two. For now, `DOWN` and `ACROSS` are 1.
#
# Read the kernel first, at the bottom. `x += ...` moves this thread's copy of the pointer, like
# `x = x[first:]` in NumPy, so each function can work from its own corner. `total[i][j]` is an array
# of four floats, which is one fragment of D, and `a[i]` and `b[j]` are fragments too. We leave out
# most of lesson 24's pragmas, since the compiler unrolls loops as short as these by itself.

# %%
PATCH = r"""
constexpr int TALL = 16 * DOWN, WIDE = 8 * ACROSS;  // one warp's patch

__device__ int warp_top() { return threadIdx.x / 64 * TALL; }  // within the block's patch
__device__ int warp_left() { return threadIdx.x / 32 % 2 * WIDE; }

__device__ void multiply_slice(
    float total[DOWN][ACROSS][4], const half* x, const half* w, int stride)
{
    unsigned a[DOWN][4], b[ACROSS][2];
    x += warp_top() * stride;
    w += warp_left() * stride;
    for (int i = 0; i < DOWN; ++i) load_a(a[i], x + 16 * i * stride, stride);
    for (int j = 0; j < ACROSS; ++j) load_b(b[j], w + 8 * j * stride, stride);
    for (int i = 0; i < DOWN; ++i)
        for (int j = 0; j < ACROSS; ++j) mma(total[i][j], a[i], b[j]);
}

__device__ void store_patch(half* out, int N, float total[DOWN][ACROSS][4])
{
    out += (blockIdx.y * 2 * TALL + warp_top()) * N + blockIdx.x * 2 * WIDE + warp_left();
    for (int i = 0; i < DOWN; ++i)
        for (int j = 0; j < ACROSS; ++j) store_d(out + 16 * i * N + 8 * j, N, total[i][j]);
}
"""
FROM_GLOBAL = r"""
extern "C" __global__ void layer(const half* x, const half* w, half* out, int N, int K)
{
    x += blockIdx.y * 2 * TALL * K;  // this block's rows of each
    w += blockIdx.x * 2 * WIDE * K;
    float total[DOWN][ACROSS][4] = {};
    for (int k = 0; k < K; k += 16) multiply_slice(total, x + k, w + k, K);
    store_patch(out, N, total);
}
"""


def layer(*pieces, down=4, across=8, shared_bytes=0, **constants):
    """A function of x, w and out, which launches the kernel that these pieces make."""
    kernel = build(*pieces, DOWN=down, ACROSS=across, **constants)
    if shared_bytes:  # not until sitting 3
        kernel.max_dynamic_shared_size_bytes = shared_bytes

    def launch(x, w, out):
        (M, K), N = x.shape, len(w)
        grid = (N // (16 * across), M // (32 * down))
        kernel(grid, (128,), (x, w, out, np.int32(N), np.int32(K)), shared_mem=shared_bytes)

    return launch


# %% [markdown]
# Our instruments are lesson 18's. `count` prints the counters of a small product, with 128 × 128
# results and a `K` of 256. `climb` times a large one, with all three sizes 4,096.
#
# **Predict:** how many `mma` instructions does the small product take? Each needs six loads. How
# many sectors does one such load touch?

# %%
COUNTERS = ["mma", "global_load_sectors", "shared_load_requests", "shared_load_wavefronts"]
COUNTERS += ["async_copies", "mma_during_copies"]
speeds = {}


def try_small(launch):
    x, w, out = arrays(128, 128, 256)
    launch(x, w, out)
    compare(x, w, out)


def count(function):
    run = gpulearn.emulate(function)
    for name in filter(run.counters.get, COUNTERS):  # leaving out those that are 0
        print(f"{name:24} {run.counters[name]:8,}")
    return run


def teraflops(ms):
    return 2 * 4096**3 / ms / 1e9


def climb(rung, label, launch):
    def prepare():
        x, w, out = arrays(4096, 4096, 4096)
        return {label: lambda: launch(x, w, out)}

    timing = gpulearn.timings(f"layer_rung_{rung}", prepare, clock="device", quiet=True)
    ms = timing.milliseconds[label]
    speeds[f"{rung}. {label}"] = teraflops(ms)
    print(f"{label}: {ms:.2f} ms, {teraflops(ms):.0f} TFLOP/s")


one_fragment = layer(LOAD_PAIRS, PATCH, FROM_GLOBAL, down=1, across=1)


def rung_1():
    try_small(one_fragment)


count(rung_1)
climb(1, "one fragment", one_fragment)

# %% [markdown]
# There are 8 × 16 patches and 16 slices, which makes 2,048. Each load fetches a square, whose eight
# rows lie in eight sectors and fill only half of each. So there are 48 sectors for every `mma`.
#
# The recorded run is a shock. We are on the Tensor Cores, whose datasheet figure is 989 TFLOP/s on
# an H100, and we are far slower than lesson 24 was without them. Each `mma` waits for 768 bytes,
# and uses them once. The other two sittings are about feeding it. But first, make the fragments
# your own.

# %% [markdown] exercise="cuda/mma_tile"

# %% [markdown]
# ## Sitting 2: Filling the registers
#
# ### Rung 2: use each fragment again
#
# The cure is lesson 24's register tile, one level up. There a thread multiplied a column of numbers
# by a row of numbers. Here a warp multiplies a column of A fragments by a row of B fragments, each
# with each. `multiply_slice` does that already. We only have to ask for 4 down and 8 across, which
# is a patch of 64 × 64.
#
# **Predict:** how many squares does a warp now load for a slice, and for how many `mma`? How many
# sums does each lane hold?

# %%
large_patches = layer(LOAD_PAIRS, PATCH, FROM_GLOBAL, down=4, across=8)


def rung_2():
    try_small(large_patches)


count(rung_2)
climb(2, "large patches", large_patches)

# %% [markdown]
# It loads 4 × 4 + 8 × 2 = 32 squares for 32 `mma`. That is one for each where it was six, and the
# sectors fall by the same factor. The recorded run is more than three times as fast. Each lane
# holds 4 × 8 × 4 = 128 sums, so twice the patch would not fit in its 255 registers.
#
# ### Rung 3: share the tiles
#
# The loads are still wasteful. They use half of each sector, and two warps of the block fetch each
# row. You know this cure too. The block copies a tile of `x` and a tile of `w` into shared memory,
# with coalesced loads of 16 bytes, and the warps take their fragments from there. A tile is 128
# rows of 64, so a round has four slices. (`float4` is just a way to say 16 bytes, and
# `__align__(16)` makes the arrays fit for it.)
#
# **Predict:** the global sectors should fall to a quarter. Will the time follow?

# %%
THROUGH_SHARED = r"""
constexpr int STEP = 64, STRIDE = STEP + PAD;  // PAD is 0 until rung 5

__device__ void copy_tile(half* tile, const half* corner, int K)  // 128 rows of STEP
{
    int row = threadIdx.x / 8, col = threadIdx.x % 8 * 8;  // 8 threads to a row, so 16 rows at once
    half* to = tile + row * STRIDE + col;
    const half* from = corner + row * K + col;
    for (int i = 0; i < 128; i += 16) copy_16_bytes(to + i * STRIDE, from + i * K);
}
"""
PLAIN_COPY = r"""
__device__ void copy_16_bytes(half* to, const half* from)
{
    *reinterpret_cast<float4*>(to) = *reinterpret_cast<const float4*>(from);
}
"""
ONE_STAGE = r"""
extern "C" __global__ void layer(
    const half* __restrict__ x, const half* __restrict__ w, half* out, int N, int K)
{
    __shared__ __align__(16) half x_tile[128 * STRIDE], w_tile[128 * STRIDE];
    x += blockIdx.y * 128 * K;
    w += blockIdx.x * 128 * K;
    float total[DOWN][ACROSS][4] = {};
    for (int start = 0; start < K; start += STEP) {
        copy_tile(x_tile, x + start, K);
        copy_tile(w_tile, w + start, K);
        __syncthreads();
        for (int k = 0; k < STEP; k += 16) multiply_slice(total, x_tile + k, w_tile + k, STRIDE);
        __syncthreads();
    }
    store_patch(out, N, total);
}
"""
shared_tiles = layer(LOAD_PAIRS, PATCH, PLAIN_COPY, THROUGH_SHARED, ONE_STAGE, PAD=0)


def rung_3():
    try_small(shared_tiles)


count(rung_3)
climb(3, "shared tiles", shared_tiles)

# %% [markdown]
# The sectors fell, and the time hardly did. The emulator blames the banks, and we will come to
# that. (Its cure, one spare element, would misalign our copies.) First look at the other count.
# There is still one request for every `mma`, and the warp must issue them all.
#
# ### Rung 4: `ldmatrix`
#
# The deal of a square is no accident. One row of it is 16 bytes, shared among four lanes, and the
# hardware has a load that deals in just that way. **`ldmatrix`** reads one, two or four squares
# from shared memory, and leaves each in one register of every lane.
#
# It is an odd load, because **the address that a lane gives has nothing to do with what that lane
# gets**. Four squares have 32 rows, and the warp has 32 lanes, so each lane is asked where one
# *row* begins. Lanes 0 to 7 point to the rows of the first square, lanes 8 to 15 to those of the
# second, and so on. For A, whose squares go down and then across, that is:
#
# ```text
#              column 0            column 8
# row 0     +-------------------+-------------------+
#           | lanes 0 to 7      | lanes 16 to 23    |
# row 8     +-------------------+-------------------+
#           | lanes 8 to 15     | lanes 24 to 31    |
#           +-------------------+-------------------+
# ```
#
# So a lane points to row `lane % 16`, at column `lane / 16 * 8`. Lane 6 points to `x[6, 0]`. That
# row goes to lanes 24 to 27, and lane 6 gets `x[1, 4]` and the rest, exactly as before. Every row
# must begin at a multiple of 16 bytes.
#
# In the code, `.x4` is the number of squares, and `[%4]` means "at the address in `%4`". PTX takes
# a shared address as a 32-bit number, which `__cvta_generic_to_shared` makes from a pointer. And
# the compiler cannot see that our instruction reads memory. So `"memory"`, after a third colon,
# tells it not to move other loads and stores across the line.
#
# **Predict:** a slice now takes 4 + 8 requests, where it took 32. What happens to the wavefronts?

# %%
ADDRESS = r"""
__device__ unsigned in_shared(const half* pointer) { return __cvta_generic_to_shared(pointer); }
"""
LDMATRIX = r"""
__device__ void load_a(unsigned a[4], const half* corner, int stride)
{
    int lane = threadIdx.x % 32;
    unsigned row = in_shared(corner + lane % 16 * stride + lane / 16 * 8);
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(a[0]), "=r"(a[1]), "=r"(a[2]), "=r"(a[3]) : "r"(row) : "memory");
}

__device__ void load_b(unsigned b[2], const half* corner, int stride)
{
    int lane = threadIdx.x % 16;  // two squares take only 16 addresses
    unsigned row = in_shared(corner + lane % 8 * stride + lane / 8 * 8);
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
                 : "=r"(b[0]), "=r"(b[1]) : "r"(row) : "memory");
}
"""
with_ldmatrix = layer(ADDRESS, LDMATRIX, PATCH, PLAIN_COPY, THROUGH_SHARED, ONE_STAGE, PAD=0)


def rung_4():
    try_small(with_ldmatrix)


run = count(rung_4)
climb(4, "ldmatrix", with_ldmatrix)
run.banks(array="x_tile")

# %% [markdown]
# Nothing happens to them, and the recorded run is, if anything, slower. The picture shows one
# `ldmatrix`. It reads a square at a time, and a square is 128 bytes, which could be one wavefront.
# But a row of our tile is 64 halves, and that is 128 bytes too: exactly once round the 32 banks. So
# all eight rows of a square lie in the same four banks, and take turns. It is lesson 12's conflict,
# and it was the real limit of both rungs. Saving instructions is no use while something else is the
# limit.
#
# ### Rung 5: pad the rows
#
# Lesson 12 added one element to each row. That would now break the rule that rows begin at
# multiples of 16 bytes, so we add 16 bytes, or 8 halves. Each row then starts four banks after the
# one above.
#
# **Predict:** in which bank does row 7 begin? And row 8?

# %%
padded = layer(ADDRESS, LDMATRIX, PATCH, PLAIN_COPY, THROUGH_SHARED, ONE_STAGE, PAD=8)


def rung_5():
    try_small(padded)


run = count(rung_5)
climb(5, "padding", padded)
run.banks(array="x_tile")

# %% [markdown]
# Row 7 begins in bank 28, and row 8 is back at bank 0, but it belongs to another square. Each
# square now covers all 32 banks once. The wavefronts fall to an eighth, and the recorded run is
# more than twice as fast, for the sake of one constant.
#
# ### When the matrix lies the other way
#
# We were lucky in `w`, whose pairs along `K` lie side by side. In `a @ b` they are a row apart, as
# you found in the exercise. For that, `ldmatrix` has the option **`.trans`**. The lanes still point
# to rows as they lie in memory, but each square is turned on its side as it is dealt out. Let's
# watch it on a square in which 45 stands for row 4, column 5.
#
# **Predict:** lane 6 gets 14 and 15 from the plain load. What does it get with `.trans`?

# %%
BOTH_WAYS = r"""
extern "C" __global__ void layer(unsigned* pairs)
{
    __shared__ __align__(16) short square[8][8];  // ldmatrix moves any numbers of 16 bits
    int lane = threadIdx.x;
    for (int i = lane; i < 64; i += 32) square[i / 8][i % 8] = i / 8 * 10 + i % 8;
    __syncthreads();
    unsigned row = __cvta_generic_to_shared(square[lane % 8]);
    asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];"
                 : "=r"(pairs[lane]) : "r"(row) : "memory");
    asm volatile("ldmatrix.sync.aligned.m8n8.x1.trans.shared.b16 {%0}, [%1];"
                 : "=r"(pairs[32 + lane]) : "r"(row) : "memory");
}
"""
pairs = cp.empty((2, 32, 2), cp.int16)
build(BOTH_WAYS)((1,), (32,), (pairs.view(cp.uint32),))
print("lane  ", *(f"{lane:5}" for lane in range(10)), sep="  ")
for name, dealt in zip(["plain ", ".trans"], pairs.get(), strict=True):
    print(name, *(f"{first:02} {second:02}" for first, second in dealt[:10]), sep="  ")

# %% [markdown]
# It gets 41 and 51, which are two neighbours from one *column*. That is what a fragment of B needs
# when `K` runs down the rows, and it costs no more. A fragment is then a square and the one *below*
# it. You will use this in the last exercise.
#
# ## Sitting 3: Filling shared memory
#
# Each round of our kernel still has two phases. The block loads its tiles, and waits some hundreds
# of clock ticks for them. Then it multiplies, with nothing on its way. Registers let only three of
# these blocks fit on a multiprocessor, so there are few others to fill the gaps.
#
# Lesson 24 fetched the next tiles early, into registers. Here that would take 64 more registers for
# each thread, to be just one round ahead. It would be better if the data did not pass through
# registers at all.
#
# ### Rung 6: `cp.async`
#
# **`cp.async`** is lesson 18's asynchronous copy. A thread asks for 16 bytes to go from global to
# shared memory, and carries straight on. With an ordinary load, the hardware holds the warp up when
# it needs the register. Now there is no register to watch, so the waiting is our job.
#
# | Instruction | What it does, for this thread |
# |---|---|
# | `cp.async` | Starts one copy |
# | `cp.async.commit_group` | Ties the copies since the last commit into a *group* |
# | `cp.async.wait_group N` | Waits until at most the latest `N` groups are unfinished |
#
# We make one group for each round. The copies need somewhere to land while we read the present
# tiles, so we keep several sets of tiles, and use them in turn. These are the **stages** that
# Triton's `num_stages` asked for. With three stages, we ask for two rounds before we begin. After
# that, each round asks for one more:
#
# ```text
#                  stage 0          stage 1          stage 2
# before           ask for 0        ask for 1
# round 0          MULTIPLY 0       1 on its way     ask for 2
# round 1          ask for 3        MULTIPLY 1       2 on its way
# round 2          3 on its way     ask for 4        MULTIPLY 2
# ```
#
# A round begins with a wait and then a barrier, in that order. The wait says that *my* copies have
# arrived, and the barrier that everyone's have. The same barrier also says that every warp has
# finished the round before, whose stage we are about to fill again. So one barrier a round is
# enough.
#
# ### Room for the stages
#
# A stage takes 2 × 128 × 72 × 2 bytes, or 36 KiB. But the `__shared__` arrays of a kernel may take
# only 48 KiB in all. To get more, use **dynamic shared memory**, whose size is set at the launch.
# It takes three steps, and our `layer` function does the last two:
#
# - declare one array as `extern __shared__`, with no size, and cut it up yourself;
# - raise the kernel's limit, by setting its `max_dynamic_shared_size_bytes`;
# - pass the number of bytes to each launch, as `shared_mem`.
#
# In the code, `::` and `:::` are the usual colons with nothing between them, since these
# instructions write no register. `"n"` hands one a constant, and `.cg` says not to keep a copy in
# L1.
#
# **Predict:** there are three stages, so it seems natural to let two groups remain at the wait.
# Look at the start of round 0 in the table. Is that right?

# %%
ASYNC_COPY = r"""
__device__ void copy_16_bytes(half* to, const half* from)
{
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
                 :: "r"(in_shared(to)), "l"(from) : "memory");
}

__device__ void commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }
__device__ void wait() { asm volatile("cp.async.wait_group %0;" :: "n"(MAY_REMAIN) : "memory"); }
"""
PIPELINED = r"""
constexpr int TILE = 128 * STRIDE;
extern __shared__ __align__(1024) half tiles[];  // for each stage, a tile of x and then one of w

__device__ half* stage_of(int round) { return tiles + round % STAGES * 2 * TILE; }

__device__ void ask_for(int round, const half* x, const half* w, int K)
{
    if (round * STEP < K) {
        copy_tile(stage_of(round), x + round * STEP, K);
        copy_tile(stage_of(round) + TILE, w + round * STEP, K);
    }
    commit();  // even if it is empty, so that there is one group for each round
}

extern "C" __global__ void layer(const half* x, const half* w, half* out, int N, int K)
{
    x += blockIdx.y * 128 * K;
    w += blockIdx.x * 128 * K;
    float total[DOWN][ACROSS][4] = {};
    for (int round = 0; round < STAGES - 1; ++round) ask_for(round, x, w, K);
    for (int round = 0; round < K / STEP; ++round) {
        wait();
        __syncthreads();
        ask_for(round + STAGES - 1, x, w, K);
        const half* stage = stage_of(round);
        #pragma unroll
        for (int k = 0; k < STEP; k += 16)
            multiply_slice(total, stage + k, stage + TILE + k, STRIDE);
    }
    store_patch(out, N, total);
}
"""


def stage_bytes(pad):
    return 2 * 128 * (64 + pad) * 2


def pipelined(stages, may_remain, address=ADDRESS, pad=8):
    pieces = (address, LDMATRIX, PATCH, ASYNC_COPY, THROUGH_SHARED, PIPELINED)
    constants = {"PAD": pad, "STAGES": stages, "MAY_REMAIN": may_remain}
    return layer(*pieces, shared_bytes=stages * stage_bytes(pad), **constants)


def two_may_remain():
    try_small(pipelined(stages=3, may_remain=2))


gpulearn.emulate(two_may_remain)

# %% [markdown]
# The numbers are right, and the kernel is wrong. At the first wait only two groups exist, so if two
# may remain, it waits for nothing. On a card the tile will often have arrived anyway, which makes
# this a hard bug to catch there. At each wait, `STAGES - 1` groups are under way and we need the
# oldest. So `STAGES - 2` may remain.
#
# That count is also why `ask_for` commits a group when there is nothing left to ask for. Without
# the empty groups, the last round's own copies would be the latest, and would be allowed to remain.
#
# Cards differ in how much shared memory a block may have, so we ask. The counter
# `mma_during_copies` says how many `mma` ran while their block had copies under way.
#
# **Predict:** our small product has four rounds. How many of its 2,048 `mma` is that?

# %%
room = cp.cuda.Device().attributes["MaxSharedMemoryPerBlockOptin"]
stages = min(3, room // stage_bytes(pad=8))
in_stages = pipelined(stages, may_remain=stages - 2)


def rung_6():
    try_small(in_stages)


count(rung_6)
climb(6, "cp.async", in_stages)

# %% [markdown]
# It is three rounds of the four, since the last has nothing left to overlap with. The same data
# moves as before, and only its timing has changed. The recorded run is faster, but by less than a
# half. The stages have a price, which we will come to. And our padding now has one too.
#
# ### Rung 7: swizzle
#
# Picture shared memory as lines of 128 bytes, each one turn of the banks. A padded row takes 144
# bytes, so most of the rows that we copy now straddle two lines. By the rules of lesson 12 that
# costs nothing, but we will see that `cp.async` minds.
#
# Lesson 12 ended with a cure for conflicts that leaves the rows where they are, the swizzle. Here
# it rearranges the eight 16-byte pieces *within* each row, in a different way for each. Piece `p`
# of row `r` is stored at place `p ^ (r % 8)`, where `^` is exclusive or. Piece 1 of row 3 goes to
# place 2, since in binary 001 and 011 differ only in the middle bit. Here are all the places, row
# by row.

# %%
print(np.arange(8) ^ np.arange(8)[:, None])

# %% [markdown]
# No row has a place twice, so nothing is overwritten. A square is one column of the table, and no
# column has a place twice either, so there is no conflict. It works because `ldmatrix` takes a
# separate address for every row.
#
# Whatever writes or reads the tile must use the same formula. All our addresses pass through
# `in_shared`, so that is the one function to change. The tiles begin at a multiple of 1,024 bytes,
# so a piece lies at `128 * r + 16 * p` from there, and `address / 128 % 8` is `r % 8`. Times 16,
# that lines up with the bits of `p`. Piece 1 of row 3 is at 400, and `400 ^ 48` is 416, which is
# place 2.
#
# **Predict:** which of the emulator's counters will move?

# %%
SWIZZLED = r"""
__device__ unsigned in_shared(const half* pointer)
{
    unsigned address = __cvta_generic_to_shared(pointer);
    return address ^ (address / 128 % 8 * 16);  // rows are 128 bytes, and pieces 16
}
"""
swizzled = pipelined(stages, stages - 2, SWIZZLED, pad=0)


def rung_7():
    try_small(swizzled)


count(rung_7)
climb(7, "swizzle", swizzled)

# %% [markdown]
# None does, and yet the recorded run is more than a twentieth faster. The emulator counts the
# sectors that warps ask for. It does not know how the hardware goes about fetching them. When the
# time moves and your model does not, ask the card. Lesson 23's Nsight Compute can count the sectors
# that were really read from L2.


# %%
def both_layouts():
    x, w, out = arrays(4096, 4096, 4096)
    in_stages(x, w, out)
    swizzled(x, w, out)


NCU = "ncu --clock-control none -k layer --metrics lts__t_sectors_op_read.sum"
report = gpulearn.measure("layer_l2", lambda: gpulearn.under_tool(NCU, both_layouts)).values
print(f"asked for: {32 * 32 * 256 * 4096 * 2 / 32 / 1e6:.0f} million sectors")
found = re.findall(r"op_read\.sum +sector +([\d,]+)", report)
for name, sectors in zip(["padded", "swizzled"], found, strict=True):
    print(f"{name + ':':10} {int(sectors.replace(',', '')) / 1e6:.0f} million read from L2")

# %% [markdown]
# Each of the 32 × 32 blocks asks for 256 rows of 4,096 halves. With the swizzle, that is about what
# L2 delivers. With padding, the recorded card reads over a third more. Nothing in our model
# predicts that, which is a good reason to measure. The fast libraries swizzle.
#
# ### Rung 8: how many stages?
#
# More stages let a block look further ahead. But they come out of the multiprocessor's shared
# memory, which is 228 KiB on an H100. A swizzled stage is 32 KiB, and registers allow three blocks
# at most.
#
# **Predict:** how many blocks are resident with two, three and four stages? Which is fastest?


# %%
def each_depth():
    x, w, out = arrays(4096, 4096, 4096)
    launches = {
        n: pipelined(n, n - 2, SWIZZLED, 0) for n in (2, 3, 4) if n * stage_bytes(0) <= room
    }
    return {f"{n} stages": lambda it=it: it(x, w, out) for n, it in launches.items()}


depths = gpulearn.timings("layer_stages", each_depth, clock="device").milliseconds
best = min(depths, key=depths.get)
speeds[f"8. with {best}"] = teraflops(depths[best])

# %% [markdown]
# There are three, two and one. In the recorded run, four stages are clearly the worst, and two do
# at least as well as three. It is lesson 23's trade again. A wait can be hidden by looking ahead or
# by having other blocks to run, and both are paid for from the same purse. Other blocks also fill
# the gap at a barrier, which no number of stages does.
#
# ### How far can it go?
#
# Before tuning any further, find out what there is to gain. This kernel loads its fragments once,
# and then does nothing but `mma`. Its results mean nothing, but no kernel that is built on this
# instruction can be much faster. It goes round eight times as often as a real product, so that its
# start and end hardly count.
#
# **Predict:** will it reach the datasheet's 989 TFLOP/s? Will it beat cuBLAS, which has to load its
# data as well?

# %%
NOTHING_ELSE = r"""
extern "C" __global__ void layer(const half* x, const half* w, half* out, int N, int K)
{
    unsigned a[DOWN][4], b[ACROSS][2];
    for (int i = 0; i < DOWN; ++i) load_a(a[i], x + 16 * i * K, K);
    for (int j = 0; j < ACROSS; ++j) load_b(b[j], w + 8 * j * K, K);
    float total[DOWN][ACROSS][4] = {};
    for (int k = 0; k < 8 * K; k += 16)
        for (int i = 0; i < DOWN; ++i)
            for (int j = 0; j < ACROSS; ++j) mma(total[i][j], a[i], b[j]);
    store_patch(out, N, total);
}
"""
only_mma = layer(LOAD_PAIRS, PATCH, NOTHING_ELSE)


def limit_and_cublas():
    x, w, out = arrays(4096, 4096, 4096)
    x_tensor, w_tensor = torch.as_tensor(x, device="cuda"), torch.as_tensor(w, device="cuda")
    return {"mma alone": lambda: only_mma(x, w, out), "cuBLAS": lambda: x_tensor @ w_tensor.T}


top = gpulearn.timings("layer_limit", limit_and_cublas, clock="device", quiet=True)
speeds["mma alone"] = 8 * teraflops(top.milliseconds["mma alone"])
speeds["cuBLAS"] = teraflops(top.milliseconds["cuBLAS"])
gpulearn.charts.bars("The whole ladder", speeds, unit="TFLOP/s", caption=top.source)

# %% [markdown]
# Neither. On the recorded card, `mma` alone reaches under 70% of the datasheet's figure, and cuBLAS
# beats it while doing the whole job. Our ladder has gained more than tenfold, and stands at over
# half of that limit. But no tuning of it could catch the library.
#
# The reason is that the H100 and H200, whose design is called Hopper, have a newer instruction.
# **`wgmma`** is issued by four warps together, for a result of up to 64 × 256. It reads its tiles
# straight from shared memory, with no `ldmatrix`, and it runs asynchronously, as our copies do. The
# datasheet's figure takes that instruction. cuBLAS uses it, and so did `tl.dot` in lesson 18.
#
# We stop short of it because it runs on Hopper alone. The next design replaced it again, and the
# emulator does not have it. `mma` runs on every card since the A100, and on an A100 or an RTX 4090
# it is what the libraries use too. And the ideas carry over whole: sums in fragments, swizzled
# tiles, stages, and groups to wait for. If you only want a fast product on a new card, call the
# library or write Triton. Write it by hand when you need something between the instructions that
# they cannot express.
#
# | Rung | What held us back | The count that moved |
# |---|---|---|
# | 2. Large patches | each fragment was used once | a sixth of the global sectors |
# | 3. Shared tiles | half-used and repeated sectors | a quarter of those, but conflicts appeared |
# | 4. `ldmatrix` | not the requests, as it turned out | shared requests, from 32 a slice to 12 |
# | 5. Padding | bank conflicts | an eighth of the wavefronts |
# | 6. `cp.async` | waiting for tiles | `mma_during_copies` |
# | 7. Swizzle | copies into padded rows | sectors read from L2 |
# | 8. Stages | too few blocks | resident blocks |
#
# ## Your turn
#
# The exercise puts both halves together: the `a @ b` of your first exercise, fed as in this lesson.
# Its starting code has the instructions wrapped, the ragged edges handled and the launch written.
# Climb as we did. Get right numbers with one stage and no padding. Its copies are asynchronous even
# then, so commit them and wait for all of them before the barrier. Then let the budgets lead you
# up. The solution goes a few steps further, and in the recorded run it passes two thirds of the
# speed of `mma` alone.

# %% [markdown] exercise="cuda/hgemm"

# %% [markdown]
# ## What to remember
#
# - `mma` multiplies small matrices for a whole warp. Each lane holds a fixed fragment of each, and
#   all 32 must take part.
# - In every 8 × 8 square, a lane holds row `lane / 4`, and the pair at column `lane % 4 * 2`.
# - `ldmatrix` deals squares out from shared memory. Each lane points to a row, and `.trans` turns
#   the squares.
# - The eight rows of a square must lie in different banks. Pad by 16 bytes, or better, swizzle.
# - `cp.async` copies with no registers. Commit a group each round, wait for the oldest, and then
#   pass a barrier.
# - Stages live in dynamic shared memory, and compete for it with resident blocks.
# - Measure the limit before you tune. On Hopper, that of `mma` is below cuBLAS.
#
# ## Three questions
#
# **1.** You want the largest number in each row of one 16 × 8 result, as a softmax would. Which
# lanes hold row 11? How many shuffles does it take?
#
# <details>
# <summary>Answer</summary>
#
# Row 11 is row 3 of the lower square, so lanes 12 to 15 hold it, in `d[2]` and `d[3]`. Each takes
# the larger of its own two. Two shuffles, with `__shfl_xor_sync` by 1 and by 2, then give all four
# the answer. The same two serve all eight rows of the square at once. This is how attention kernels
# do their softmax without leaving the registers.
#
# </details>
#
# **2.** In the pipelined loop, someone swaps `wait()` and `__syncthreads()`. Every thread still
# waits, and there is still a barrier. What can go wrong?
#
# <details>
# <summary>Answer</summary>
#
# A thread waits only for its own copies, but its warp reads rows that other warps copied. With the
# barrier first, a warp can pass its own wait and read such a row while its owner is still waiting
# for it. The barrier must come after the waits to mean that all of them are over.
#
# </details>
#
# **3.** A tile has rows of 32 halves, with no padding. How many wavefronts does a square take?
# Would 8 halves of padding cure it?
#
# <details>
# <summary>Answer</summary>
#
# A row is 64 bytes, or half a turn of the banks. The even rows share four banks and the odd rows
# another four, so it takes four wavefronts. Padded rows are 80 bytes, or five pieces. They start at
# pieces 0, 5, 2, 7, 4, 1, 6 and 3 of a turn, which all differ, so it takes one. Any odd number of
# pieces will do.
#
# </details>
#
# **Next:** lesson 26 steps back from the single kernel, to overlap kernels with copies and with
# each other.
