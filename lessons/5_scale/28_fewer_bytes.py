# %% [markdown]
# # Lesson 28: Moving fewer bytes
#
# A busy service logs the time of every request, in microseconds. We want 67 million of those times
# on the card, which is 256 MiB. From pinned memory, at 50 GB/s, the copy takes over 5 ms. A kernel
# that reads at 3,000 GB/s then gets through them in under a tenth of a millisecond.
#
# Lesson 26 hid copies behind other work, but here there is hardly any work to hide behind. The only
# way left to shorten the copy is to send less, and spend some of the card's idle time on rebuilding
# the rest. Lesson 19 shrank weights by rounding them. This time the compression must be
# **lossless**: every bit comes back. By the end you will be able to:
#
# - shrink integers with deltas and bit packing, in a layout that suits a warp;
# - work out whether compressing will pay for itself, before you write a kernel;
# - say when run lengths and bit shuffling help, and when to reach for a library.
#
# Allow about 40 minutes, and an hour for the exercises.

# %%
import numpy as np

import gpulearn

gpulearn.setup()

# Import CuPy after setup(), which provides it on the emulator even if it is not installed.
import cupy as cp
import cupyx

# %% [markdown]
# ## Small numbers
#
# No method shrinks every input, since there are fewer short files than long ones. Each is a bet on
# some pattern in the data. The simplest bet is that the numbers are small. If all are under 64,
# then only 6 of each one's 32 bits are ever set. **Bit packing** stores just those, end to end. The
# number of bits that we keep is the **width**.
#
# Our times are not small. But each is close to the one before. So store the first, and then only
# the differences, which are called **deltas**. Here they are the gaps between requests:
#
# ```text
# times       1000000054   1000000094   1000000126   1000000143
# deltas                           40           32           17
# ```
#
# Deltas save nothing by themselves. They turn a pattern that packing cannot use into one that it
# can. To undo them you keep a running total, which is lesson 22's scan.
#
# **Predict:** our gaps are under 64, except that the service pauses for about 50,000 microseconds
# once in 8,000 requests. What width does the log need?


# %%
def event_log(n):
    rng = np.random.default_rng(0)
    gaps = rng.integers(0, 64, n)
    gaps[rng.random(n) < 1 / 8000] += 50_000  # now and then, a pause
    return (1_000_000_000 + gaps.cumsum()).astype(np.uint32)


def bits_for(values):
    """The bits that each value needs. frexp gives the e for which 2**(e-1) <= value < 2**e."""
    return np.frexp(values.astype(np.float64))[1]


times = event_log(2**20)
gaps = np.diff(times)
print("times:", *times[:4], "... the largest needs", bits_for(times).max(), "bits")
print("gaps: ", *gaps[:8], "... the largest needs", bits_for(gaps).max(), "bits")
print(f"{np.mean(bits_for(gaps) <= 6):.2%} of the gaps fit in 6 bits")

# %% [markdown]
# It needs 16 bits. The width must suit the largest value, so a few pauses cost every gap ten more
# bits.
#
# ## Chunks
#
# So cut the log into **chunks**, and compress each by itself. A chunk has a small header, with its
# own first time and its own width, and a pause spoils only the chunk that it falls in. Our header
# will take 8 bytes.
#
# **Predict:** with chunks of 16, the header adds 64 / 16 = 4 bits to each time. What does it add
# with chunks of 1,024? About what share of those will hold a pause?


# %%
def bits_each(times, chunk):
    widths = bits_for(np.diff(times.reshape(-1, chunk)).max(axis=1))
    return widths.mean() + 64 / chunk


sizes = [4**power for power in range(1, 10)]
gpulearn.charts.bars(
    "Bits for each time, by the size of a chunk",
    {f"{size:,}": bits_each(times, size) for size in sizes},
    unit="bits",
)

# %% [markdown]
# It adds a sixteenth of a bit. But about one chunk in eight has a pause, which adds 10 / 8 bits on
# average. Small chunks are all header, and large ones all have a pause in them. Between the two
# lies a valley, and anything from 64 to 1,024 is near its floor.
#
# On a GPU, chunks have a second purpose, which matters more. They can be decoded *at the same
# time*, since none needs anything from another. We need thousands to fill the card, and each should
# be a fair job for a warp or a block. We will take 1,024, which is just 32 values for each lane of
# one warp.
#
# ## Packing, with a warp
#
# Lesson 19 packed eight codes of 4 bits in a 32-bit word. A width of 6 does not divide 32, so some
# values must straddle two words. The neat way to handle that is a 64-bit variable, in which bits
# wait until there are enough to store:
#
# ```text
# gap number       0    1    2    3    4    5                 6    7
# goes in at bit   0    6   12   18   24   30                 4   10
# bits held        6   12   18   24   30   36                10   16
#                                          store 32, keep 4
# ```
#
# Gap 5 leaves its two low bits in the first word, and its other four begin the second. After 32
# gaps, 192 bits have gone out as exactly six words. That holds for any width: **32 values of width
# `w` fill `w` words**. So if each lane packs 32 gaps, no word is shared between lanes.
#
# Which 32? The format is ours, so we choose what coalesces. Lane 0 takes gaps 0, 32, 64 and so on,
# and lane 1 takes 1, 33, 65. All the lanes have the same width, so they fill a word in the same
# turn, and store a *row* of 32 words side by side. A chunk of width 6 is six rows.
#
# One thing is missing. Chunks now differ in size, so where does each begin? This is lesson 22's
# count, scan, write. One kernel finds each chunk's longest gap, which gives its width. A scan of
# the widths gives `starts`, the first row of each chunk. A second kernel packs. The widths need not
# be stored, since they are the differences of `starts`.
#
# **Predict:** how many bytes does a chunk of width 6 take, with its header? How many sectors does
# one store of a row touch?

# %%
COMMON = r"""
const unsigned ALL = 0xffffffff;

// The gap before time i. A chunk's first time is stored apart, and has none.
__device__ unsigned gap_before(const unsigned* times, int i, int n)
{
    return i < n && i % 1024 != 0 ? times[i] - times[i - 1] : 0;
}

__device__ unsigned warp_max(unsigned value)
{
    for (int bit = 16; bit > 0; bit /= 2) value = max(value, __shfl_xor_sync(ALL, value, bit));
    return value;
}
"""
ENCODE = r"""
extern "C" __global__ void longest_gaps(const unsigned* times, unsigned* longest, int n)
{
    int chunk = blockIdx.x * 8 + threadIdx.x / 32, lane = threadIdx.x % 32;
    if (chunk * 1024 >= n) return;  // a whole warp leaves, so no shuffle misses a lane
    unsigned most = 0;
    #pragma unroll
    for (int k = 0; k < 32; ++k)
        most = max(most, gap_before(times, chunk * 1024 + k * 32 + lane, n));
    most = warp_max(most);
    if (lane == 0) longest[chunk] = most;
}

extern "C" __global__ void pack(const unsigned* times, const int* starts, unsigned* words, int n)
{
    int chunk = blockIdx.x * 8 + threadIdx.x / 32, lane = threadIdx.x % 32;
    if (chunk * 1024 >= n) return;
    int row = starts[chunk], width = starts[chunk + 1] - row;

    unsigned long long waiting = 0;  // bits that are not stored yet: up to 31, and one more gap
    int held = 0;
    for (int k = 0; k < 32; ++k) {
        unsigned long long gap = gap_before(times, chunk * 1024 + k * 32 + lane, n);
        waiting |= gap << held;
        held += width;
        if (held >= 32) {
            words[row++ * 32 + lane] = (unsigned)waiting;
            waiting >>= 32;
            held -= 32;
        }
    }
}
"""
longest_gaps = cp.RawKernel(COMMON + ENCODE, "longest_gaps")
pack = cp.RawKernel(COMMON + ENCODE, "pack")


def per_chunk(kernel, *arrays, n):
    """Launches a warp for each chunk of 1,024, eight to a block."""
    kernel(((n + 8191) // 8192,), (256,), (*arrays, np.int32(n)))


def encode(times):
    firsts = times[::1024].copy()
    longest, starts = cp.empty_like(firsts), cp.zeros(firsts.size + 1, np.int32)
    per_chunk(longest_gaps, times, longest, n=times.size)
    starts[1:] = cp.cumsum(bits_for(longest))
    words = cp.empty(32 * int(starts[-1]), np.uint32)
    per_chunk(pack, times, starts, words, n=times.size)
    return firsts, starts, words


def encode_some():
    times = event_log(16_000)
    firsts, starts, words = encode(cp.asarray(times))
    print("widths:", *np.diff(starts.get()))
    print(f"{times.nbytes:,} bytes became {firsts.nbytes + starts.nbytes + words.nbytes:,}")


gpulearn.emulate(encode_some).sectors("pack", array="words")

# %% [markdown]
# It takes 6 × 128 + 8 = 776 bytes, in place of 4,096. A row is four sectors, with no byte wasted.
# You can see the two chunks with a pause in them. The size before, divided by the size after, is
# the **compression ratio**, and here it is a little over 4.
#
# ## The way back
#
# Decoding runs the same steps backwards. In `take`, a lane loads a word if it holds too few bits,
# and then takes a gap off the bottom. (`1ull << width`, less 1, is a number whose lowest `width`
# bits are set.) In each turn the warp then has 32 neighbouring gaps, and five shuffles scan them.
# Lane 31's total carries over to the next turn.
#
# A decoder is tested by a *round trip*, with no tolerance, and on the data that it was not designed
# for too.
#
# **Predict:** what width do equal times get? What happens to random numbers, which go down as often
# as up?

# %%
DECODE = r"""
// The next `width` bits of a lane's words. A parameter with & is the caller's own variable.
__device__ unsigned take(int width, const unsigned*& word, unsigned long long& waiting, int& held)
{
    if (held < width) {
        waiting |= (unsigned long long)*word << held;
        word += 32;
        held += 32;
    }
    unsigned gap = waiting & ((1ull << width) - 1);  // 1ull has 64 bits, as width may be 32
    waiting >>= width;
    held -= width;
    return gap;
}

extern "C" __global__ void unpack(
    const unsigned* firsts, const int* starts, const unsigned* words, unsigned* times, int n)
{
    int chunk = blockIdx.x * 8 + threadIdx.x / 32, lane = threadIdx.x % 32;
    if (chunk * 1024 >= n) return;
    int width = starts[chunk + 1] - starts[chunk], held = 0;
    const unsigned* word = words + starts[chunk] * 32 + lane;
    unsigned long long waiting = 0;

    unsigned latest = firsts[chunk];
    for (int k = 0; k < 32; ++k) {
        unsigned since = take(width, word, waiting, held);
        for (int distance = 1; distance < 32; distance *= 2) {  // lesson 22's scan
            unsigned below = __shfl_up_sync(ALL, since, distance);
            if (lane >= distance) since += below;
        }
        int i = chunk * 1024 + k * 32 + lane;
        if (i < n) times[i] = latest + since;
        latest += __shfl_sync(ALL, since, 31);
    }
}
"""
unpack = cp.RawKernel(COMMON + DECODE, "unpack")


def round_trips():
    noise = np.random.default_rng(0).integers(0, 2**32, 16_000, np.uint32)
    logs = {"events": event_log(16_000), "all equal": np.full(16_000, 7, np.uint32), "noise": noise}
    for name, times in logs.items():
        parts, back = encode(cp.asarray(times)), cp.empty(times.size, np.uint32)
        per_chunk(unpack, *parts, back, n=times.size)
        ratio = times.nbytes / sum(part.nbytes for part in parts)
        print(f"{name:10} ratio {ratio:6.2f}   exact: {np.array_equal(back.get(), times)}")


run = gpulearn.emulate(round_trips)

# %% [markdown]
# Equal times have a width of 0, and only the headers are left. Noise gets a width of 32, and
# *grows*. But it does come back exactly. Unsigned arithmetic wraps round, so a step down becomes a
# huge step up, and adding it wraps back to the right place.
#
# ## Does it pay?
#
# Say that the link carries `B` bytes a second, the ratio is `r`, and the decoder makes `D` bytes of
# output a second. For each byte of the original, the plain copy takes `1 / B`. The packed copy and
# the decoding take `1 / (r × B) + 1 / D`. Packing wins if that is less:
#
# ```text
# 1 / (r × B) + 1 / D  <  1 / B          which is          r  >  1 / (1 - B / D)
# ```
#
# Try round numbers: 50 GB/s for PCIe, and 1,000 GB/s for the decoder. Our 268 MB take 5.4 ms as
# they are. At a ratio of 4 they take 1.34 ms to copy and 0.27 to decode, or 1.6 in all. And the
# **break-even** ratio, at which the two ways tie, is 1 / (1 − 0.05), or 1.05.
#
# Everything hangs on `B / D`. A decoder that is twice as fast as the link needs a ratio of 2. One
# that is slower than the link loses at any ratio, even an infinite one.
#
# The next cell makes logs of five widths, already packed and in pinned memory. It times the copy
# and the decoding together.
#
# **Predict:** a width of 24 saves only a quarter of the bytes. Is that worth a kernel? Is 32?

# %%
N, WIDTHS = 2**26, (4, 8, 16, 24, 32)


def pinned(array):
    host = cupyx.empty_pinned(array.shape, array.dtype)
    return array.get(out=host)


def uploads():
    out = cp.empty(N, np.uint32)

    def packed_upload(width):
        gaps = np.random.default_rng(0).integers(0, 2**width, 2**20, np.uint32)
        parts = encode(cp.tile(cp.asarray(gaps.cumsum(dtype=np.uint32)), N // 2**20))
        on_host = [pinned(part) for part in parts]

        def call():
            for part, host in zip(parts, on_host, strict=True):
                part.set(host)
            per_chunk(unpack, *parts, out, n=N)

        return call

    raw = pinned(out)
    calls = {"not packed": lambda: out.set(raw)}
    return calls | {f"{width} bits": packed_upload(width) for width in WIDTHS}


sent = gpulearn.timings("packed_uploads", uploads, quiet=True)
gpulearn.charts.bars(
    "Getting 256 MiB of times onto the card", sent.milliseconds, unit="ms", caption=sent.source
)

# %% [markdown]
# In the recorded run the time follows the bytes, and even 24 bits is a clear win. At 32 we save
# nothing and still decode, and lose less than a tenth. Over PCIe, it is a cheap bet.
#
# But we have left something out. Who packed the data? If it has to be done for this one copy, the
# encoder's time goes on the bill too. Here is the rate of each step, in bytes of the original log.
#
# **Predict:** could the host pack the log just before sending it, and still come out ahead?


# %%
def each_step():
    times = cp.tile(cp.asarray(event_log(2**20)), N // 2**20)
    parts, raw = encode(times), pinned(times)
    gaps = np.empty(N - 1, np.uint32)
    return {
        "upload": lambda: times.set(raw),
        "decode, on the GPU": lambda: per_chunk(unpack, *parts, times, n=N),
        "encode, on the GPU": lambda: encode(times),
        "only the deltas, in NumPy": lambda: np.subtract(raw[1:], raw[:-1], out=gaps),
    }


steps = gpulearn.timings("packed_steps", each_step, quiet=True)
rates = {name: 4 * N / ms / 1e6 for name, ms in steps.milliseconds.items()}
for name, rate in rates.items():
    print(f"{name:28}{rate:8,.0f} GB/s")
print(f"break-even ratio: {1 / (1 - rates['upload'] / rates['decode, on the GPU']):.2f}")

# %% [markdown]
# Not in NumPy. In the recorded run, merely taking the deltas is slower than sending the whole log.
# So for an upload, compression pays when the data is *kept* compressed: packed once, when it was
# logged, and sent many times. It has then saved room on the disk too.
#
# The card is another matter. It decodes more than ten times as fast as the link delivers, which
# puts the break-even under 1.1. It also encodes several times as fast as the link, so results can
# be worth packing on their way out, to the host or over a slow network.
#
# ## Against device memory
#
# Now let the log live on the card. Kernels that read it are memory-bound, so can packing speed
# those up too? The link is now device memory, and `B` is about 3,000 GB/s or more. But `unpack`
# *writes* its output to that same memory. So `D` cannot be more than `B`, and no ratio is enough.
#
# The way out is lesson 16's fusion, as in lesson 19: decode in registers, use the values, and never
# store them. Suppose that we want the longest silence in each chunk. `longest_gaps` finds that from
# the plain log. Here is a kernel that finds it from the packed one.
#
# **Predict:** put the three ways in order: not packed, unpack and then ask, and fused. Will the
# fused kernel gain the whole ratio of 4?

# %%
FUSED = r"""
extern "C" __global__ void longest_packed(
    const int* starts, const unsigned* words, unsigned* longest, int n)
{
    int chunk = blockIdx.x * 8 + threadIdx.x / 32, lane = threadIdx.x % 32;
    if (chunk * 1024 >= n) return;
    int width = starts[chunk + 1] - starts[chunk], held = 0;
    const unsigned* word = words + starts[chunk] * 32 + lane;
    unsigned long long waiting = 0;

    unsigned most = 0;
    for (int k = 0; k < 32; ++k) most = max(most, take(width, word, waiting, held));
    most = warp_max(most);
    if (lane == 0) longest[chunk] = most;
}
"""
longest_packed = cp.RawKernel(COMMON + DECODE + FUSED, "longest_packed")


def ways_to_ask(times):
    firsts, starts, words = encode(times)
    longest, n = cp.empty_like(firsts), times.size

    def not_packed():
        per_chunk(longest_gaps, times, longest, n=n)
        return longest

    def unpack_first():
        per_chunk(unpack, firsts, starts, words, times, n=n)
        return not_packed()

    def fused():
        per_chunk(longest_packed, starts, words, longest, n=n)
        return longest

    return {"not packed": not_packed, "unpack, then ask": unpack_first, "fused": fused}


def ask_some():
    ways = ways_to_ask(cp.asarray(event_log(16_000)))
    print("same answer:", np.array_equal(ways["not packed"]().get(), ways["fused"]().get()))


def ask_all():
    return ways_to_ask(cp.tile(cp.asarray(event_log(2**20)), 256))


for report in gpulearn.emulate(ask_some).launches[-2:]:
    counts = report.counters
    print(
        f"{report.launch.kernel.name:15}{counts['global_distinct_sectors']:6,} distinct sectors"
        f"{counts['warp_instructions']:8,} instructions"
    )
asked = gpulearn.timings("packed_on_device", ask_all, clock="device", quiet=True)
gpulearn.charts.bars(
    "Finding the longest gaps in a 1 GiB log", asked.milliseconds, unit="ms", caption=asked.source
)

# %% [markdown]
# In the recorded run, unpacking first takes more than twice as long as never having packed. The
# fused kernel wins, but by far less than the ratio. It loads under a quarter of the sectors, and
# runs slightly more instructions, so bandwidth is no longer its limit. And this question was a kind
# one, as it needed no scan.
#
# The same format was an easy win over PCIe, and is a hard-won gain here. **The faster the link, the
# simpler the decoder must be.**
#
# ## Other patterns: runs and bit planes
#
# Some data repeats itself: a status code, a sorted column, the background of a mask. **Run-length
# encoding** stores each *run* of equal values as the value and a length. On a GPU it is lesson 22's
# compaction. Each thread asks whether its value differs from the one before, and the list of those
# that do is where the runs begin.
#
# Floats from a real instrument are harder. Here is a pressure that drifts slowly around 1,000, with
# a little noise.
#
# **Predict:** neighbouring pressures agree to four or five digits. How many runs are there?


# %%
def runs(values):
    """Each run's value and length."""
    begins = np.flatnonzero(np.append(True, values[1:] != values[:-1]))
    return values[begins], np.diff(begins, append=values.size)


print(*runs(np.array([7, 7, 7, 7, 2, 2, 7, 7, 7])))

rng = np.random.default_rng(0)
pressure = (1000 + 10 * np.sin(np.arange(2**16) / 5000) + rng.normal(0, 0.01, 2**16)).astype("f4")
as_words = pressure.view(np.uint32)
print(f"{as_words.size:,} pressures make {runs(as_words)[0].size:,} runs")

# %% [markdown]
# Nearly as many as there are values, and at 8 bytes a run, we would double the size. Yet there is a
# pattern. Neighbours share their sign, their exponent and the top of their mantissa. Only the low
# bits are noise, but every word has some of those.
#
# So regroup the bits. Put bit 0 of all the values together, then bit 1 of all the values, and so
# on. Each such group is a **bit plane**, and the regrouping is called **bit shuffling**. (It has
# nothing to do with a warp's shuffles, except that they are a good way to do it.) For four values
# of four bits:
#
# ```text
#               bit 3   bit 2   bit 1   bit 0
# 13              1       1       0       1
# 12              1       1       0       0         read across: 13, 12, 13, 14, with no repeats
# 13              1       1       0       1
# 14              1       1       1       0         read down: 1111, 1111, 0001, 1010
# ```
#
# It is a transpose. Like deltas, it saves nothing by itself, and prepares the data for a step that
# does. We will store each plane as runs if that is smaller, and otherwise as it is.
#
# **Predict:** which planes will have few runs? Which will not shrink at all?


# %%
def bit_planes(words):
    """Row b holds bit b of every word, 32 to an element."""
    bits = (words >> np.arange(32, dtype=np.uint32)[:, None]) & 1
    return np.packbits(bits.astype(np.uint8), axis=1, bitorder="little").view(np.uint32)


planes = bit_planes(as_words)
costs = [min(plane.nbytes, 8 * runs(plane)[0].size) for plane in planes]
print(f"ratio {pressure.nbytes / sum(costs):.1f}")
gpulearn.charts.lines(
    "Runs in each bit plane of the pressures",
    {"runs": {bit: runs(plane)[0].size for bit, plane in enumerate(planes)}},
    x="bit",
    y="runs",
)

# %% [markdown]
# The top planes are one run each. The lowest ten or so are noise, in which each of the 2,048 words
# is a run of its own, and no lossless method can shrink those. That is why measured floats seldom
# give large ratios, and why lesson 19 had to round its weights to get one.
#
# ## Where nvCOMP fits
#
# **nvCOMP** is NVIDIA's library of compressors for the GPU, with interfaces for C, C++ and Python.
# It too cuts its input into chunks, and works on them in parallel. Its documentation lists these
# formats, among others:
#
# | Format | What it is | Suits |
# |---|---|---|
# | Cascaded | run lengths, deltas and bit packing, in layers | tables of integers, like our log |
# | LZ4, Snappy | repeated strings become references to earlier ones | bytes of any kind |
# | Deflate, Zstandard | the same, with short codes for common symbols | files that exist already |
# | GDeflate | Deflate, rearranged to decode well on a GPU | files made for a GPU |
# | Bitcomp | a format of NVIDIA's own | scientific data |
#
# Some cards of the Blackwell generation, which followed the H100's, also have a *decompression
# engine*, which decodes LZ4, Snappy and Deflate without using the multiprocessors.
#
# We have not timed nvCOMP here. Measure `r` and `D` on your own data, and put them in the formula.
# Use the library when the format is a standard one, or the bytes only need to cross a link. Write
# your own when the pattern is simple, and you want the decoder inside the kernel that uses the
# values.
#
# ## Your turn
#
# Each exercise goes there and back, and is graded bit for bit. Since there are two directions, your
# answer is a small class with a method for each. In the first, ask what each thread should own. In
# the second, think of what a ballot does.

# %% [markdown] exercise="scale/bit_pack"

# %% [markdown] exercise="scale/bit_shuffle"

# %% [markdown]
# ## What to remember
#
# - Packing bets on small values, and run lengths on repeats. Deltas and bit shuffling save nothing,
#   but make those patterns appear.
# - Chunks confine the harm of an outlier, and let warps work apart. A scan of their sizes says
#   where each begins.
# - Compression pays when `r > 1 / (1 - B / D)`. Count the encoder too, unless the data is kept
#   compressed.
# - Over PCIe, a fast GPU decoder pays at almost any ratio. Against device memory, only a fused one
#   can.
# - Test by a round trip, bit for bit, and on data that does not suit the method.
#
# ## Three questions
#
# **1.** A decoder makes 100 GB/s, and gets a ratio of 3 on your data. Does it pay for reading from
# a disk at 5 GB/s? Over PCIe at 50? Over NVLink at 450?
#
# <details>
# <summary>Answer</summary>
#
# For the disk the break-even is 1 / (1 − 0.05), or 1.05, so it pays well. For PCIe it is 2, so it
# pays a little: each GB takes 6.7 + 10 ms in place of 20. Over NVLink the decoder alone is slower
# than the plain copy, and no ratio can help.
#
# </details>
#
# **2.** Temperatures go up and down by at most 3 from one reading to the next. What width does our
# encoder give them? How would you mend it?
#
# <details>
# <summary>Answer</summary>
#
# 32, since a delta of −1 wraps round to the largest unsigned number. Keep the chunk's smallest
# delta in its header, and subtract it from them all. They then lie between 0 and 6, and need 3
# bits. Another way is to number the deltas in the order 0, −1, 1, −2, 2, which is called *zigzag*.
#
# </details>
#
# **3.** You use lesson 26's streams to decode each piece of a log while the next is being copied.
# What does the formula become?
#
# <details>
# <summary>Answer</summary>
#
# The slower of the two steps sets the pace, so a byte takes the larger of `1 / (r × B)` and
# `1 / D`, and not their sum. Any ratio over 1 now pays, so long as the decoder is faster than the
# link. The gain stops growing at `r = D / B`, where the decoder becomes the slower step.
#
# </details>
#
# **Next:** lesson 29 puts the course together, and runs GPT-2 on your own kernels.
