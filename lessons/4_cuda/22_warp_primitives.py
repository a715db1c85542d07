# %% [markdown]
# # Lesson 22: Warp primitives
#
# A detector has taken 268 million readings. Nearly all are noise, but about one in 160 is over the
# limit, and we will call that an alarm. How many alarms were there? And where are they?
#
# The first question is a reduction, which you met in lesson 13. The second is new. A thread that
# finds an alarm cannot write it in the list until it knows how many were found before it, by
# everyone else.
#
# Both come down to threads telling each other things. The lanes of a warp have special instructions
# for that, the **warp primitives**, which need neither memory nor a block's barrier. By the end you
# will be able to:
#
# - use shuffles, votes and `__syncwarp`, and say what their masks promise;
# - spot old code that trusts a warp to move in step;
# - take a reduction up to the rate of a plain copy, and say which steps mattered;
# - give each thread its place in a list, with a scan.
#
# If you are new to C++, first read the [primer](../../docs/guides/cpp.md) from "Constants and
# arrays" on. Then allow about 40 minutes, and an hour for the exercises.

# %%
import numpy as np
import torch

import gpulearn

gpulearn.setup()

# Import CuPy after setup(), which provides it on the emulator even if it is not installed.
import cupy as cp

# %% [markdown]
# ## Rung 1: a tree, in C++
#
# We will count the alarms in seven ways, as the rungs of a ladder. We begin with a tree in shared
# memory. Its tools are the ones that you know, under other names:
#
# | Numba | CUDA C++ |
# |---|---|
# | `tile = cuda.shared.array(256, int32)` | **`__shared__`** `int tile[256];` |
# | `cuda.syncthreads()` | **`__syncthreads()`** |
# | `cuda.atomic.add(total, 0, value)` | `atomicAdd(total, value)`, which takes an address |
#
# Each thread puts 1 in its slot for an alarm, and otherwise 0. Then we draw the tree as most people
# first would. Each even slot adds its neighbour. Every fourth slot adds the one two along, and so
# on, until slot 0 has the block's count. Lesson 13 warned against pairing neighbours, and now we
# can see the price.
#
# Each block stores its count, and CuPy adds those up, in a small second launch. An atomic for each
# block would do, but a million of them would queue at one address, and hide the changes that we
# want to see.

# %%
PAIRS = r"""
extern "C" __global__ void count_pairs(const float* x, float limit, int* counts, int n)
{
    __shared__ int tile[256];
    int t = threadIdx.x, i = blockIdx.x * 256 + t;
    tile[t] = i < n && x[i] > limit;  // true becomes 1, and false 0
    __syncthreads();

    for (int step = 1; step < blockDim.x; step *= 2) {
        if (t % (2 * step) == 0) tile[t] += tile[t + step];
        __syncthreads();
    }
    if (t == 0) counts[blockIdx.x] = tile[0];
}
"""
count_pairs = cp.RawKernel(PAIRS, "count_pairs")

# %% [markdown]
# Next come our instruments. `climb` prints the emulator's counters for about 65,536 readings, and
# then the speed of a real card on all of them, which is 1 GiB. Every rung reads the input once, so
# the sectors never change, and we leave them out.
#
# **Predict:** a block has eight warps. How many of them still have a lane at work in the fifth
# round, when only every 32nd thread adds?

# %%
LIMIT, FULL = np.float32(2.5), 2**28
COUNTERS = ["warp_instructions", "barriers", "shuffles", "threads", "global_load_requests"]
speeds = {}


def readings(n):
    return np.random.default_rng(0).standard_normal(n, np.float32)


def full_size():
    return cp.tile(cp.asarray(readings(2**20)), FULL // 2**20)


def count_alarms(kernel, each, x):
    blocks = (x.size + 256 * each - 1) // (256 * each)
    counts = cp.empty(blocks, np.int32)
    kernel((blocks,), (256,), (x, LIMIT, counts, np.int32(x.size)))
    return counts.sum(dtype=np.int32)


def try_small(kernel, each=1, n=65_533):
    x = readings(n)
    total = count_alarms(kernel, each, cp.asarray(x))
    print(f"{int(total)} alarms, and NumPy finds {np.count_nonzero(x > LIMIT)}")


def climb(rung, label, small, kernel, each=1):
    def prepare():
        x = full_size()
        return {label: lambda: count_alarms(kernel, each, x)}

    run = gpulearn.emulate(small)
    for name in COUNTERS:
        print(f"{name:22}{run.counters[name]:8,}")
    timing = gpulearn.timings(f"alarms_rung_{rung}", prepare, clock="device", quiet=True)
    speeds[f"{rung}. {label}"] = speed = 4 * FULL / timing.milliseconds[label] / 1e6
    print(f"{label}: {speed:,.0f} GB/s")
    return run


def in_pairs():
    try_small(count_pairs)


climb(1, "neighbours", in_pairs, count_pairs).lanes(warp=3)

# %% [markdown]
# All eight, with one lane each. The picture follows one warp, whose workers thin out from 16 to 8
# and on down. An instruction costs the same for one lane as for 32. The `%` is dear too. It counts
# as one instruction of PTX, but the card cannot divide integers in one step, and needs many.
#
# Divide `warp_instructions` by the 2,048 warps of this launch. Each runs over 120 instructions, for
# the sake of one load.
#
# ## Rung 2: keep the workers together
#
# This is lesson 13's tree, in which the lower half of the slots adds the upper half.
#
# **Predict:** the additions are the same 255. Which counter moves?

# %%
HALVES = r"""
extern "C" __global__ void count_halves(const float* x, float limit, int* counts, int n)
{
    __shared__ int tile[256];
    int t = threadIdx.x, i = blockIdx.x * 256 + t;
    tile[t] = i < n && x[i] > limit;
    __syncthreads();

    for (int gap = 128; gap > 0; gap /= 2) {
        if (t < gap) tile[t] += tile[t + gap];
        __syncthreads();
    }
    if (t == 0) counts[blockIdx.x] = tile[0];
}
"""
count_halves = cp.RawKernel(HALVES, "count_halves")


def in_halves():
    try_small(count_halves)


run = climb(2, "halves", in_halves, count_halves)

# %% [markdown]
# The instructions fall by more than half, and the recorded run is more than twice as fast. The
# barriers have not moved: nine for each warp.
#
# ## Rung 3: the last warp
#
# In the last five rounds, only the first warp has anything to do. Yet all eight stop at five more
# barriers. Why not send seven of them home? And since a warp runs one instruction for all its
# lanes, surely the last one needs no barrier at all?
#
# Many older programs reason like that, and the style is called **warp-synchronous**. They mark the
# array `volatile`, which tells the compiler to do every load and store as it is written, and keep
# no copy in a register.
#
# **Predict:** is the count right? Is the kernel?

# %%
LOCKSTEP = r"""
extern "C" __global__ void count_lockstep(const float* x, float limit, int* counts, int n)
{
    __shared__ volatile int tile[256];
    int t = threadIdx.x, i = blockIdx.x * 256 + t;
    tile[t] = i < n && x[i] > limit;
    __syncthreads();

    for (int gap = 128; gap >= 32; gap /= 2) {
        if (t < gap) tile[t] += tile[t + gap];
        __syncthreads();
    }
    if (t >= 32) return;
    for (int gap = 16; gap > 0; gap /= 2) {
        if (t < gap) tile[t] += tile[t + gap];  // "one warp needs no barrier"
    }
    if (t == 0) counts[blockIdx.x] = tile[0];
}
"""
count_lockstep = cp.RawKernel(LOCKSTEP, "count_lockstep")


def in_lockstep():
    try_small(count_lockstep, n=2000)


lockstep = gpulearn.emulate(in_lockstep)

# %% [markdown]
# The count is right, and the kernel is not. Lane 0 reads `tile[8]` in one round, and lane 8 wrote
# it in the round before. Nothing says that lane 8 has got that far.

# %%
lockstep.race()

# %% [markdown]
# On early GPUs, the hardware kept those two accesses in order. A warp had one place in the program
# for all its lanes, so they could not help but move in step. Since the Volta generation of 2017,
# each lane has its own. This is **independent thread scheduling**. The card still runs lanes
# together when it can, as that is faster. But it promises nothing: lanes that have once parted, as
# at an `if`, need not meet again at its end. Lane 0 may then be a whole round ahead of lane 8.
#
# Usually they do meet, which is why such code can pass its tests for years, and then fail with a
# new compiler. `volatile` is no help. It makes a lane really read the slot, but does not make it
# wait.
#
# The cure is to say what we need. **`__syncwarp()`** is a barrier for one warp. It holds each lane
# until all have arrived, and what they stored before it can be read after it. It costs next to
# nothing when they are together already.
#
# **Predict:** how many block barriers does each warp pass now?

# %%
LAST_WARP = r"""
extern "C" __global__ void count_last_warp(const float* x, float limit, int* counts, int n)
{
    __shared__ int tile[256];
    int t = threadIdx.x, i = blockIdx.x * 256 + t;
    tile[t] = i < n && x[i] > limit;
    __syncthreads();

    for (int gap = 128; gap >= 32; gap /= 2) {
        if (t < gap) tile[t] += tile[t + gap];
        __syncthreads();
    }
    if (t >= 32) return;  // the block has no more barriers, so seven warps may leave
    for (int gap = 16; gap > 0; gap /= 2) {
        if (t < gap) tile[t] += tile[t + gap];
        __syncwarp();
    }
    if (t == 0) counts[blockIdx.x] = tile[0];
}
"""
count_last_warp = cp.RawKernel(LAST_WARP, "count_last_warp")


def with_last_warp():
    try_small(count_last_warp)


run = climb(3, "the last warp alone", with_last_warp, count_last_warp)

# %% [markdown]
# Four, where there were nine. A quarter of the instructions have gone with them, and the recorded
# speed is up by more than 15%.
#
# ## Rung 4: shuffles
#
# Lanes need not go through shared memory at all. Lesson 13's shuffle, which reads another lane's
# register, is one of a family of four:
#
# | Call | Each lane receives `value` from |
# |---|---|
# | `__shfl_down_sync(mask, value, d)` | lane `lane + d`, or itself if there is none |
# | `__shfl_up_sync(mask, value, d)` | lane `lane - d`, or itself if there is none |
# | `__shfl_xor_sync(mask, value, bits)` | lane `lane ^ bits`: its own, with those bits flipped |
# | `__shfl_sync(mask, value, source)` | lane `source`, which may be the same for all |
#
# The `_sync` means that a shuffle first waits for the lanes in its mask. As in lesson 13, that is
# one number with a bit for each lane, and not Triton's block of booleans: `0xffffffff` names all 32
# lanes. The mask does not choose who runs the line. It is your *promise* that exactly those lanes
# will. If you read from a lane that is not there, you get an undefined value, and if a named lane
# is off waiting somewhere else, the warp can hang. So make it a habit to use the full mask, keep
# the shuffle out of any `if` that splits a warp, and let spare lanes bring a value that does no
# harm.
#
# With `xor`, lanes swap in pairs, and both can add. Try it on a warp of four:
#
# ```text
# lane                    0    1    2    3
# at the start            3    1    4    2
# add lane ^ 2            7    3    7    3       0 swaps with 2, and 1 with 3
# add lane ^ 1           10   10   10   10       0 swaps with 1, and 2 with 3
# ```
#
# This pattern is called a **butterfly**. It takes as many rounds as shuffling down, and *every*
# lane ends with the total, which is what a softmax wants. We put it in a `__device__` function,
# with another that combines a block's warps. (Its `__shared__` array is still one for the whole
# block.) The source is only a Python string, so a `+` puts both functions in front of any later
# kernel.
#
# **Predict:** the barriers fall to one. Do the instructions fall too?

# %%
HAND_IN = r"""
const unsigned ALL = 0xffffffff;

__device__ int warp_total(int count)
{
    for (int bit = 16; bit > 0; bit /= 2) count += __shfl_xor_sync(ALL, count, bit);
    return count;  // the same in every lane
}

// Adds up the counts of a block's eight warps, and stores the sum.
__device__ void hand_in(int count, int* counts)
{
    __shared__ int of_warp[8];
    int t = threadIdx.x;
    if (t % 32 == 0) of_warp[t / 32] = count;
    __syncthreads();

    if (t >= 32) return;
    count = warp_total(t < 8 ? of_warp[t] : 0);
    if (t == 0) counts[blockIdx.x] = count;
}
"""
SHUFFLED = r"""
extern "C" __global__ void count_shuffled(const float* x, float limit, int* counts, int n)
{
    int i = blockIdx.x * 256 + threadIdx.x;
    hand_in(warp_total(i < n && x[i] > limit), counts);
}
"""
count_shuffled = cp.RawKernel(HAND_IN + SHUFFLED, "count_shuffled")


def with_shuffles():
    try_small(count_shuffled)


run = climb(4, "shuffles", with_shuffles, count_shuffled)

# %% [markdown]
# They rise. In the tree, half of the warps dropped out in each round. Now all eight do five
# shuffles and five additions. But they no longer load and store shared memory in each round, or
# wait for each other, and the recorded run comes out a little ahead. No one counter tells the whole
# story.
#
# ## Rung 5: a vote
#
# Those five shuffles carry 32 bits each, to add up values that are only 0 or 1. For questions of
# yes or no there are **votes**, in which every lane offers a condition, and all get the same
# answer. `__any_sync(mask, condition)` says whether it holds in any lane, and `__all_sync` whether
# it holds in all. **`__ballot_sync`** gives the whole poll, as an `unsigned` whose bit `k` is lane
# `k`'s vote. Here it is for eight lanes, with our limit of 2.5:
#
# ```text
# lane          7   6   5   4   3   2   1   0       lane 0 is the lowest bit, so it is on the right
# reading       2   0   9   4   0   1   3   0
# ballot        0   0   1   1   0   0   1   0
# ```
#
# `__popc`, for *population count*, counts the bits that are set: here, three. So two instructions
# count a warp's alarms.
#
# **Predict:** each block had 8 × 5 + 5 shuffles. How many are left?

# %%
VOTED = r"""
extern "C" __global__ void count_voted(const float* x, float limit, int* counts, int n)
{
    int i = blockIdx.x * 256 + threadIdx.x;
    hand_in(__popc(__ballot_sync(ALL, i < n && x[i] > limit)), counts);
}
"""
count_voted = cp.RawKernel(HAND_IN + VOTED, "count_voted")


def with_a_vote():
    try_small(count_voted)


run = climb(5, "a vote", with_a_vote, count_voted)

# %% [markdown]
# Five are left, in `hand_in`, where the first warp adds up the eight warps' counts. The
# instructions are the fewest yet, and the speed is the best. But the gains have grown small, and we
# are far from the card's bandwidth. When the counters fall and the time hardly follows, something
# else is holding you back.
#
# Look at what has never moved: the number of threads. At full size we launch a million blocks. Here
# is a way to find what that costs.
#
# **Predict:** how long does the same grid take, if the kernel does nothing at all?

# %%
nothing = cp.RawKernel('extern "C" __global__ void nothing() {}', "nothing")


def empty_blocks():
    return {"an empty kernel": lambda: nothing((FULL // 256,), (256,), ())}


idle = gpulearn.timings("alarms_empty", empty_blocks, clock="device", quiet=True)
print(f"as if it read the input: {4 * FULL / idle.milliseconds['an empty kernel'] / 1e6:,.0f} GB/s")

# %% [markdown]
# In the recorded run, doing nothing takes more than two thirds as long as rung 5. The card can only
# start blocks so fast, and each of ours deals with just 1 KiB. No cleverness inside the block can
# get past that.
#
# ## Rung 6: more for each thread
#
# So give each thread 16 readings, as lesson 13's loop did. A thread's count is no longer 0 or 1, so
# the shuffles come back. `#pragma unroll` asks the compiler to write out all 16 turns of the loop.
# No load depends on another, so it can then start them all before it waits for the first.
#
# **Predict:** which of the five counters stays as it was?

# %%
SIXTEEN = r"""
extern "C" __global__ void count_sixteen(const float* x, float limit, int* counts, int n)
{
    int count = 0;
    #pragma unroll
    for (int k = 0; k < 16; ++k) {
        int i = (blockIdx.x * 16 + k) * 256 + threadIdx.x;
        float reading = i < n ? x[i] : limit;
        count += reading > limit;
    }
    hand_in(warp_total(count), counts);
}
"""
count_sixteen = cp.RawKernel(HAND_IN + SIXTEEN, "count_sixteen")


def sixteen_each():
    try_small(count_sixteen, each=16)


run = climb(6, "16 readings each", sixteen_each, count_sixteen, each=16)

# %% [markdown]
# Only the load requests stay as they were. There are a sixteenth as many threads, with a sixteenth
# of the barriers between them, and the recorded run gains more than it did from the last three
# rungs together.
#
# ## Rung 7: wide loads
#
# That leaves the load requests. Lesson 21's `float4` fetches the same 16 readings in four loads.
# The last one to three readings, which make no whole four, go to the first threads of block 0. As
# before, `x` must be aligned.
#
# **Predict:** in lesson 21, wide loads gained more than a tenth. Will they here?

# %%
WIDE = r"""
extern "C" __global__ void count_wide(const float* x, float limit, int* counts, int n)
{
    const float4* fours = reinterpret_cast<const float4*>(x);
    int count = 0;
    #pragma unroll
    for (int k = 0; k < 4; ++k) {
        int i = (blockIdx.x * 4 + k) * 256 + threadIdx.x;
        float4 r = i < n / 4 ? fours[i] : make_float4(limit, limit, limit, limit);
        count += (r.x > limit) + (r.y > limit) + (r.z > limit) + (r.w > limit);
    }
    if (blockIdx.x == 0 && threadIdx.x < n % 4) count += x[n - 1 - threadIdx.x] > limit;
    hand_in(warp_total(count), counts);
}
"""
count_wide = cp.RawKernel(HAND_IN + WIDE, "count_wide")


def four_at_once():
    try_small(count_wide, each=16)


def plain_copy():
    x = torch.rand(FULL // 2, device="cuda")  # half of the bytes are read, and half written
    out = torch.empty_like(x)
    return {"a plain copy": lambda: out.copy_(x)}


climb(7, "wide loads", four_at_once, count_wide, each=16)
top = gpulearn.timings("alarms_copy", plain_copy, clock="device", quiet=True)
speeds |= {name: 4 * FULL / ms / 1e6 for name, ms in top.milliseconds.items()}
gpulearn.charts.bars("The whole ladder", speeds, unit="GB/s", caption=top.source)

# %% [markdown]
# They gain next to nothing, for there was nothing left. In the recorded run, both of the last rungs
# move bytes at over 90% of the rate of a plain copy. Sixteen narrow loads were enough to keep the
# memory busy.
#
# | Rung | The count that moved | The recorded speed |
# |---|---|---|
# | 2. Halves | under half the instructions | more than doubled |
# | 3. The last warp alone | barriers, from nine to four | up by over 15% |
# | 4. Shuffles | barriers to one, but more instructions | up a little |
# | 5. A vote | a ninth of the shuffles | up a little |
# | 6. 16 readings each | a sixteenth of the threads | about the copy rate |
# | 7. Wide loads | a quarter of the requests | much the same |
#
# Once the tree was sound, making the talk between threads cheaper helped a little, and making it
# *rarer* helped a lot. So why learn the primitives? Because some jobs cannot make it rare. A
# softmax over short rows needs a reduction for every few loads. And in our second question, every
# part of the input needs an answer of its own.
#
# ## Where are the alarms?
#
# We want the alarms' positions, in order and with no gaps. Keeping the elements that pass a test is
# called **compaction**. It is what `np.flatnonzero(x > limit)` does, and `x[x > limit]` too.
#
# A thread could take the next free place with `atomicAdd`, which returns the counter's old value.
# But the order would then change from run to run. To keep it, we go over the data twice: once to
# count, and once to write.
#
# Ballots make the second pass cheap. A ballot records *which* of 32 readings were alarms, in 4
# bytes where the readings took 128. In the first kernel, `mark`, a warp takes 1,024 readings, 32 at
# a time, and so makes 32 ballots. Lane `k` keeps ballot `k`, so that they can all be stored
# together. The warp stores its count too. We try it on the eight readings from rung 5.

# %%
MARK = r"""
extern "C" __global__ void mark(const float* x, float limit, unsigned* ballots, int* counts, int n)
{
    int thread = blockIdx.x * blockDim.x + threadIdx.x, warp = thread / 32, lane = thread % 32;
    float reading[32];
    #pragma unroll  // start all the loads before the first vote has to wait for one
    for (int k = 0; k < 32; ++k) {
        int i = warp * 1024 + k * 32 + lane;
        reading[k] = i < n ? x[i] : limit;
    }

    unsigned mine = 0;
    int count = 0;
    #pragma unroll
    for (int k = 0; k < 32; ++k) {
        unsigned ballot = __ballot_sync(0xffffffff, reading[k] > limit);
        count += __popc(ballot);
        if (lane == k) mine = ballot;
    }
    ballots[thread] = mine;
    if (lane == 0) counts[warp] = count;
}
"""
mark = cp.RawKernel(MARK, "mark")


def marked(x):
    blocks = (x.size + 8191) // 8192  # eight warps, with 1,024 readings each
    ballots, counts = cp.empty(blocks * 256, np.uint32), cp.empty(blocks * 8, np.int32)
    mark((blocks,), (256,), (x, LIMIT, ballots, counts, np.int32(x.size)))
    return ballots, counts


ballots, counts = marked(cp.array([0, 3, 1, 0, 4, 9, 0, 2], np.float32))
print(f"ballot {ballots.get()[0]:08b}, count {counts.get()[0]}")

# %% [markdown]
# ## Scan
#
# In the second kernel, each thread takes one ballot. Its alarms go in the list after those of all
# earlier threads, so it needs the sum of their counts. Running totals like these are called a
# **scan**, or *prefix sum*. An **inclusive** scan counts each element in its own total, as
# `np.cumsum` does. An **exclusive** scan stops just before it, and so says where each one's share
# *begins*.
#
# It looks like a job for one thread, since each total needs the one before. But let each lane add
# the value from 1 place below it, then from 2 below, and then from 4:
#
# ```text
# lane                    0   1   2   3   4   5   6   7
# count                   2   0   1   3   0   1   0   2
# add from 1 below        2   2   1   4   3   1   1   2      each is a sum of up to 2 counts
# add from 2 below        2   2   3   6   4   5   4   3      of up to 4
# add from 4 below        2   2   3   6   6   7   7   9      of up to 8: the inclusive scan
# less its own count      0   2   2   3   6   6   7   7      the exclusive scan
# ```
#
# Follow lane 6. After one round it covers lanes 5 and 6. It then adds lane 4's value, which by now
# covers 3 and 4. Last it adds lane 2's, which covers 0 to 2. The reach doubles each time, so a
# whole warp takes five rounds of `__shfl_up_sync`. The last row tells lane 3 to write its three
# alarms in places 3, 4 and 5.
#
# That places a lane within its warp. To place the warp, we need a scan of the warps' counts. They
# are a thousand times fewer than the readings, and for now we leave them to `cp.cumsum`. The one
# other new thing is `__ffs`, *find first set*, which gives the position of the lowest bit that is
# set, counting from 1.
#
# **Predict:** with one reading in 160 an alarm, will most threads write anything? Can two threads
# write the same place?

# %%
LIST = r"""
__device__ int warp_scan(int value, int lane)
{
    for (int distance = 1; distance < 32; distance *= 2) {
        int below = __shfl_up_sync(0xffffffff, value, distance);  // every lane takes part
        if (lane >= distance) value += below;                     // and only some use the result
    }
    return value;
}

extern "C" __global__ void list_alarms(const unsigned* ballots, const int* ends, int* alarms)
{
    int thread = blockIdx.x * blockDim.x + threadIdx.x, warp = thread / 32, lane = thread % 32;
    unsigned ballot = ballots[thread];
    int count = __popc(ballot);
    int place = (warp > 0 ? ends[warp - 1] : 0) + warp_scan(count, lane) - count;
    while (ballot != 0) {
        alarms[place] = thread * 32 + __ffs(ballot) - 1;
        place += 1;
        ballot &= ballot - 1;  // clears the lowest bit that is set
    }
}
"""
list_alarms = cp.RawKernel(LIST, "list_alarms")


def find_alarms(x):
    ballots, counts = marked(x)
    ends = cp.cumsum(counts, dtype=np.int32)
    alarms = cp.empty(int(ends[-1]), np.int32)  # a sync: the host must learn the size
    list_alarms((ballots.size // 256,), (256,), (ballots, ends, alarms))
    return alarms


def short_list():
    x = readings(8000)
    alarms = find_alarms(cp.asarray(x)).get()
    print(*alarms[:8], "...")
    print("same as NumPy:", np.array_equal(alarms, np.flatnonzero(x > LIMIT)))


gpulearn.emulate(short_list).picture(array="alarms")

# %% [markdown]
# Most write nothing: 256 threads share 43 alarms. The picture names the thread that filled each
# place. Thread 24 has two, and yet every place is filled once, and in the order of the threads.
# There was no atomic and no barrier. **Count, scan, write** is the way to parallelise almost any
# job in which each thread makes a different amount of output.
#
# PyTorch has both parts ready-made. The textbook way is to scan a flag for every reading, with
# `torch.cumsum`, and we time that step alone. `torch.nonzero` does the whole job.
#
# **Predict:** a scan of flags reads 4 bytes and writes 4 for each reading. About how many do we
# move?


# %%
def three_ways():
    x = full_size()
    tensor = torch.from_dlpack(x)  # the same memory, with no copy
    flags = (tensor > float(LIMIT)).int()
    return {
        "torch.cumsum of the flags, alone": lambda: flags.cumsum(0, dtype=torch.int32),
        "torch.nonzero(x > limit)": lambda: torch.nonzero(tensor > float(LIMIT)),
        "ballots and scans": lambda: find_alarms(x),
    }


lists = gpulearn.timings("alarms_list", three_ways, quiet=True)
gpulearn.charts.bars("Listing the alarms", lists.milliseconds, unit="ms", caption=lists.source)

# %% [markdown]
# Just over 4: the readings once, and an eighth of a byte each way for the ballots. In the recorded
# run our whole job takes less time than the scan of the flags alone, and less than `torch.nonzero`,
# which needs the comparison written out for it first. We did not write a faster scan than the
# library's. We used a vote to leave far less to scan.
#
# ## Your turn
#
# The first exercise is the ladder's top, for a sum of floats. There CuPy may not add the blocks'
# sums for you, but with so few blocks, an atomic for each is cheap. In the second you write the
# scan that we left to `cp.cumsum`, and on a GPU it is timed beside `torch.cumsum`. The third is old
# code, for which one `__syncwarp()` in each round will not be enough.

# %% [markdown] exercise="cuda/reduce"

# %% [markdown] exercise="cuda/scan"

# %% [markdown] exercise="cuda/warp_race"

# %% [markdown]
# ## What to remember
#
# - The lanes of a warp need not move in step. To pass a value, use a shuffle, or shared memory with
#   `__syncwarp()`. `volatile` orders nothing.
# - A mask is a promise that those lanes will arrive. Keep all 32 in, and let spare ones bring the
#   identity.
# - A butterfly leaves the total in every lane. A ballot gathers one bit from each, and `__popc`
#   counts them.
# - A reduction reaches the copy rate when each thread has many loads under way, and the talk is
#   rare.
# - A warp scans in five shuffles. Count, scan, write gives each thread its place in a list.
#
# ## Three questions
#
# **1.** A colleague shortens the round of `warp_scan` to
# `if (lane >= distance) value += __shfl_up_sync(0xffffffff, value, distance);`. What is wrong?
#
# <details>
# <summary>Answer</summary>
#
# The mask promises 32 lanes, and the lowest never arrive. They have nothing to receive, but they do
# have something to give: in the first round, lane 1 reads lane 0. Taking them out of the mask would
# not help, for the same reason.
#
# </details>
#
# **2.** Each lane has one reading, and the warp holds a ballot. How can a lane find how many alarms
# are in the lanes below it, with no shuffle? Try lane 5, with the ballot `00110010`.
#
# <details>
# <summary>Answer</summary>
#
# Keep the bits below its own, and count them: `__popc(ballot & ((1u << lane) - 1))`. For lane 5
# that is `00110010 & 00011111`, or `00010010`, so there are two. It is an exclusive scan of 0s and
# 1s, with no rounds at all.
#
# </details>
#
# **3.** You run the butterfly with bits 4, 2 and 1 only. What does lane 13 end with? When is that
# useful?
#
# <details>
# <summary>Answer</summary>
#
# The sum of lanes 8 to 15. Flipping the three low bits never leaves a group of eight, so the warp
# does four separate reductions at once. That suits a matrix with rows of eight, where a warp for
# each row would leave three quarters of its lanes idle.
#
# </details>
#
# **Next:** lesson 23 asks why 16 loads for each thread were enough and one was not, and works the
# number out.
