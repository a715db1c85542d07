# %% [markdown]
# # Lesson 21: CUDA C++ through RawKernel
#
# In lesson 15 we took one pixel off a photograph of 134 million, and the Triton kernel lost more
# than a tenth of its speed. With an odd length, the compiler could no longer prove that wide loads
# were safe, so it gave them up everywhere. We could see that only the last three pixels needed
# care. But in Triton we ask for a result, and can only coax the compiler, which picks the
# instructions.
#
# **CUDA C++** is NVIDIA's own kernel language, and in it you pick. Most of the kernels inside
# PyTorch are written in it, and new hardware can be reached from it first. The price is that
# nothing looks after you. A kernel is handed some bytes, and believes whatever you said they are.
#
# We go back to the dark photograph once more, so that only the language is new. By the end you will
# be able to:
#
# - write and launch a CUDA C++ kernel from Python;
# - tell its three kinds of mistake apart: the refused, the silent and the late;
# - read the instructions that a compiler made, and ask for wide loads yourself.
#
# If you have never written C++, first read the [primer](../../docs/guides/cpp.md) to the end of
# "Structs", which takes ten minutes. Then allow about 40 minutes, and as long for the exercises.

# %%
import re
from collections import Counter

import numpy as np
import torch
import triton
import triton.language as tl
from numba import cuda, float32

import gpulearn

gpulearn.setup()

# Import CuPy after setup(), which provides it on the emulator even if it is not installed.
import cupy as cp

# %% [markdown]
# ## A kernel in a string
#
# We will write only the kernels in C++, and keep Python for the rest. The go-between is **CuPy**, a
# library that offers NumPy's functions for arrays on the device. `cp.asarray(x)` copies an array to
# the device, `x.get()` copies it back, and `cp.empty`, `cp.zeros` and slices work as you expect.
#
# CuPy's **`RawKernel`** takes C++ source as a string, and the name of a kernel in it. At the first
# launch it hands the string to **NVRTC**, NVIDIA's compiler in the form of a library. Here is
# lesson 7's kernel, which multiplies every pixel by a gain and caps the result at 1.

# %%
BRIGHTEN = r"""
extern "C" __global__ void brighten(const float* pixels, float gain, float* out, int n)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) {
        out[i] = fminf(pixels[i] * gain, 1.0f);
    }
}
"""
brighten_kernel = cp.RawKernel(BRIGHTEN, "brighten")

# %% [markdown]
# The body is Numba's with other punctuation. We are back to describing one *thread*, and "block"
# again means a team of threads. There is no `cuda.grid(1)`, so we spell it out. `fminf` is the
# minimum of two floats, and the `f` of `1.0f` makes that number a float32. The first line has more
# that is new:
#
# | Words | Meaning |
# |---|---|
# | `extern "C"` | Keep the name as written, so that CuPy can find it. C++ would alter it |
# | **`__global__`** | This is a kernel: the host launches it, and the device runs it |
# | `void` | It returns nothing |
# | `const float* pixels` | A pointer to float32 numbers, which the kernel will only read |
# | `float gain`, `int n` | One float32, and one int32 |
#
# As in Triton, an array arrives as a bare pointer, so its length must travel separately.
# `pixels[i]` means the float that lies `4 * i` bytes past that address.
#
# A launch is a call with three tuples: the grid, the block, and the kernel's arguments. A tuple of
# one item needs its comma.
#
# **Predict:** we launch ten pixels in blocks of four. Which thread of which block takes pixel 9?
# How many threads does the guard turn away?

# %%
TEN = np.array([0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.7], np.float32)


def brighten(pixels, gain, out, threads=256):
    blocks = (pixels.size + threads - 1) // threads
    brighten_kernel((blocks,), (threads,), (pixels, np.float32(gain), out, np.int32(pixels.size)))


def ten_pixels():
    out = cp.empty(10, cp.float32)
    brighten(cp.asarray(TEN), 2.0, out, threads=4)
    print(out.get())


gpulearn.emulate(ten_pixels).picture()

# %% [markdown]
# It is thread 1 of block 2, since 2 × 4 + 1 = 9, and the last two threads are idle. The machine is
# the one that you know. (PyTorch's tensors can come too: `cp.asarray(tensor)` gives a CuPy array on
# the same device memory, with no copy.)
#
# ## Mistakes that are refused
#
# Your commonest mistakes will be slips of grammar, and they are the best kind, because nothing
# runs. Let's drop a semicolon.
#
# **Predict:** does the error come from `cp.RawKernel(...)`, or from the launch? Which line of the
# kernel does it name?

# %%
TYPO = r"""
extern "C" __global__ void darken(float* pixels, int n)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x
    if (i < n) pixels[i] *= 0.5f;
}
"""


def with_a_typo():
    kernel = cp.RawKernel(TYPO, "darken")
    print("The kernel object exists.")
    kernel((1,), (32,), (cp.asarray(TEN), np.int32(10)))


gpulearn.emulate(with_a_typo)

# %% [markdown]
# It comes at the launch, which is when NVRTC first sees the text. (`kernel.compile()` asks sooner.)
# And it names the line *after* the slip. The end of a line means nothing in C++, so the compiler
# read on until it met an `if` in the middle of a sum. When a line looks innocent, look at the one
# above it. On a GPU you get the same words in a `CompileException`, often followed by more errors
# that the first one caused. Mend the first, and compile again.
#
# ## Mistakes that are silent
#
# Why did `brighten` wrap its numbers in `np.float32` and `np.int32`? Numba and Triton look at your
# arguments, and compile a kernel to suit them. Here the kernel is compiled from the text alone, and
# CuPy never reads that text. It takes each argument's bytes and sends them. The kernel takes as
# many bytes as its parameter needs, from the start of what was sent. **Nothing converts an
# argument, and nothing checks it.**
#
# Work through a gain of `2.0`. A Python float is a float64, so CuPy sends eight bytes. Memory holds
# a number's lowest byte first, so the mantissa comes first, and the sign and the exponent last.
# This number's mantissa is all zeros:
#
# ```text
# 2.0, as float64        00 00 00 00 00 00 00 40      in hexadecimal, two digits a byte
# `float gain` takes     00 00 00 00                  which is the float32 0.0
# it should have had     00 00 00 40                  which is the float32 2.0
# ```
#
# The photograph comes out black. NumPy's `view` also takes bytes as another type, so we can try
# more cases with no kernel at all.
#
# **Predict:** which of these six arrive intact?


# %%
def arrives_as(sent, dtype):
    return np.array([sent]).view(dtype)[0]


for sent, declared, dtype in [
    (2.0, "float", np.float32),
    (1.1, "float", np.float32),
    (2, "float", np.float32),
    (np.float32(2), "float", np.float32),
    (10, "int", np.int32),
    (10.0, "int", np.int32),
]:
    print(f"{type(sent).__name__:>7} {sent:<4}  for {declared:5} is {arrives_as(sent, dtype):.2g}")

# %% [markdown]
# Only two. The `float32` is right by design. The Python `10` is right by luck: it travels as an
# int64, whose low bytes come first, so the first four hold the whole of a small number. The rest
# are rubbish. The last is especially puzzling to meet, because with `n` at 0 every thread fails the
# guard, and the kernel seems not to run.
#
# Arrays fare no better, since only their address is sent. CuPy, like NumPy, makes float64 arrays
# unless you say otherwise, and a `float*` takes each element for two. A view's strides are left
# behind too, as in lesson 15. If you pass them yourself, note that CuPy's `strides` count *bytes*,
# where a pointer counts elements.
#
# A card reports none of this. The emulator does read the kernel's declaration, and refuses.


# %%
def with_a_python_float():
    pixels, out = cp.asarray(TEN), cp.empty(10, cp.float32)
    brighten_kernel((1,), (32,), (pixels, 2.0, out, np.int32(10)))


gpulearn.emulate(with_a_python_float)

# %% [markdown]
# So launch each kernel from one small Python function, as we did, and there give every argument the
# type that the kernel declares.
#
# | The kernel declares | Pass | The kernel declares | Pass an array of |
# |---|---|---|---|
# | `int` | `np.int32(n)` | `int*` | `cp.int32` |
# | `long long` | `np.int64(n)` | `unsigned char*` | `cp.uint8` |
# | `float` | `np.float32(x)` | `float*` | `cp.float32` |
# | `double` | `np.float64(x)` | `double*` | `cp.float64` |
#
# ## Underneath an array
#
# If a kernel needs only an address, we should be able to do without arrays altogether. A program
# that is all C++ does just that, with three functions from CUDA's **runtime** library.
# **`cudaMalloc`** sets aside some bytes of device memory and gives their address. **`cudaMemcpy`**
# copies bytes from one address to another. `cudaFree` gives the memory back. You will meet them in
# nearly every CUDA book, around a launch that is written with angle brackets:
#
# ```cpp
# float *pixels, *out;
# cudaMalloc(&pixels, bytes);
# cudaMalloc(&out, bytes);
# cudaMemcpy(pixels, photo, bytes, cudaMemcpyHostToDevice);  // to, from, how many, which way
# brighten<<<blocks, threads>>>(pixels, 2.0f, out, n);
# cudaMemcpy(result, out, bytes, cudaMemcpyDeviceToHost);
# cudaFree(pixels);
# cudaFree(out);
# ```
#
# `cudaMalloc` is given `&pixels`, the address of the pointer, so that it can fill the pointer in.
# In such a program one compiler, `nvcc`, sees both the kernel and the launch, so it does check the
# arguments. CuPy offers the same three functions, and we can follow that program line for line.
#
# **Predict:** what is `bytes` for our ten pixels? A launch does not wait for its kernel, so what
# stops us from reading the result too early?

# %%
runtime = cp.cuda.runtime


def without_arrays():
    result, size = np.empty_like(TEN), TEN.nbytes
    pixels, out = runtime.malloc(size), runtime.malloc(size)  # two plain integers
    runtime.memcpy(pixels, TEN.ctypes.data, size, runtime.memcpyHostToDevice)
    brighten_kernel((1,), (32,), (np.uint64(pixels), np.float32(2), np.uint64(out), np.int32(10)))
    runtime.memcpy(result.ctypes.data, out, size, runtime.memcpyDeviceToHost)
    runtime.free(pixels)
    runtime.free(out)
    print(size, "bytes:", result)
    print("the addresses, modulo 256:", pixels % 256, out % 256)


without_arrays()

# %% [markdown]
# Sizes are always in bytes, so it is 40. The copy back takes its place in lesson 1's queue, behind
# the kernel, and the host waits for it. Note too that both addresses are multiples of 256.
# `cudaMalloc` promises that, and we will soon rely on it.
#
# So an array is an address, with a shape, strides and a type that are kept on the host. But
# `cp.empty` seldom calls `cudaMalloc`. Like PyTorch's caching allocator in lesson 5, CuPy keeps
# freed memory in a pool and hands it out again. Here is why.


# %%
def two_allocators():
    size = 64 * 2**20
    return {
        "cudaMalloc and cudaFree": lambda: runtime.free(runtime.malloc(size)),
        "cp.empty, from the pool": lambda: cp.empty(size, cp.uint8),
    }


allocating = gpulearn.timings("raw_allocators", two_allocators)

# %% [markdown]
# In the recorded run, asking CUDA for 64 MiB and giving it back takes more than ten times as long
# as going to the pool. `cudaFree` may also wait for the whole queue to empty. So use arrays.
#
# ## What the compiler made
#
# We now have one kernel in three languages, and the card understands none of them. All three
# compilers translate to **PTX**, NVIDIA's assembly language: a list of simple instructions for one
# thread. (It is also what the emulator runs.) A last step, the **assembler**, turns PTX into the
# machine code of your own card, which lesson 23 looks at.
#
# You will seldom write PTX, but reading it settles arguments. Here is the heart of `brighten`, with
# our own names for the registers in place of the compiler's `%r1` and `%f2`:
#
# ```text
# mad.lo.s32     i, block, threads, thread;    multiply and add, in signed 32-bit integers
# setp.ge.s32    outside, i, n;                set a true-or-false register to i >= n
# @outside bra   END;                          where it is true, branch to the end
# mul.wide.s32   offset, i, 4;                 from elements to bytes, in 64 bits
# add.s64        from, pixels, offset;
# ld.global.f32  value, [from];                load a float32 from global memory
# mul.ftz.f32    value, value, gain;
# min.ftz.f32    value, value, 0f3F800000;     those are the bits of 1.0
# add.s64        to, out, offset;
# st.global.f32  [to], value;                  store it
# ```
#
# An instruction is an operation, some details, and a type, joined by dots. Its result comes first,
# and square brackets mean "the memory at this address". (`ftz` lets numbers under about 1e-38 count
# as zero, which CuPy asks for.) To read a long listing, skip the integer work, and look for `ld`,
# `st` and the arithmetic between them. The next cell does that for all three languages.
#
# **Predict:** Triton has blocks of 1,024 pixels and 128 threads. How many multiplications are in
# its PTX? How many loads, for 4,096 pixels and for 4,095?


# %%
@cuda.jit
def brighten_numba(pixels, gain, out):
    i = cuda.grid(1)
    if i < out.size:
        out[i] = min(pixels[i] * gain, float32(1))


@triton.jit
def brighten_triton(pixels_ptr, gain, out_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    pixels = tl.load(pixels_ptr + offsets, mask=offsets < n)
    tl.store(out_ptr + offsets, tl.minimum(pixels * gain, 1.0), mask=offsets < n)


def three_languages():
    pixels, out = torch.rand(4096, device="cuda"), torch.empty(4096, device="cuda")
    brighten(cp.asarray(pixels), 2.0, cp.asarray(out))
    brighten_numba[16, 256](pixels, np.float32(2), out)
    for n in (4096, 4095):
        brighten_triton[(4,)](pixels, 2.0, out, n, BLOCK=1024)


def show_instructions(name, report):
    """Count the global accesses and float arithmetic, less the details that vary by version."""
    ptx = re.sub(r"\.(ftz|nc|rn)\b", "", report.launch.kernel.ptx)
    found = Counter(re.findall(r"\b(?:ld|st)\.global(?:\.v\d)?|\b(?:mul|min)\.f\d+", ptx))
    print(f"{name:14}", *(f"{count:2} {word:13}" for word, count in found.items()))


names = ["CUDA C++", "Numba", "Triton, 4,096", "Triton, 4,095"]
for name, report in zip(names, gpulearn.emulate(three_languages).launches, strict=True):
    show_instructions(name, report)

# %% [markdown]
# C++ and Numba come to the same four instructions. A kernel is not fast because it is in C++. It is
# fast because of the instructions that it runs.
#
# Triton's programs and blocks have vanished. What is left is code for one thread, which has
# 1,024 / 128 = 8 pixels and so multiplies eight times. For 4,096 pixels it needs only two loads,
# because **`.v4`** moves four neighbouring values at once. That is lesson 15's wide load. For 4,095
# it has eight narrow ones. (Another version of a compiler may choose differently.
# [Side by side](../../docs/guides/side-by-side.md) shows how to get the PTX from each library, and
# translates the rest of what you know into C++.)
#
# ## Asking for wide loads
#
# In C++ the width of a load is the size of the type that you load. **`float4`** is a struct of four
# floats, named `x`, `y`, `z` and `w`, so loading one moves 16 bytes. Our pointer is to floats, but
# a pointer is only an address and a claim about what lies there. `reinterpret_cast` changes the
# claim. It is C++'s `view`, and costs no instruction.
#
# ```text
# as float*      0   1   2   3   4   5   6   7   8   9
# as float4*     0-----------    1-----------    (no whole four)
# ```
#
# Thread `t` takes `float4` number `t`, which is pixels `4 * t` to `4 * t + 3`. With ten pixels,
# threads 0 and 1 have a whole four. Thread 2 must not load one, since pixels 10 and 11 do not
# exist, so it takes pixels 8 and 9 singly. In Triton the ragged end cost every thread its wide
# loads. Here it costs only one.
#
# A function that kernels may call is marked `__device__`. We use one to write the formula once.
#
# **Predict:** for 4,095 pixels, the first kernel makes 128 load requests, one for each warp. How
# many does this one make? Does it load fewer sectors?

# %%
WIDE = r"""
__device__ float brighter(float pixel, float gain) { return fminf(pixel * gain, 1.0f); }

extern "C" __global__ void brighten_wide(const float* pixels, float gain, float* out, int n)
{
    int t = blockIdx.x * blockDim.x + threadIdx.x;
    if (4 * t + 3 < n) {
        float4 four = reinterpret_cast<const float4*>(pixels)[t];
        four.x = brighter(four.x, gain);
        four.y = brighter(four.y, gain);
        four.z = brighter(four.z, gain);
        four.w = brighter(four.w, gain);
        reinterpret_cast<float4*>(out)[t] = four;
    } else {  // one thread has up to three pixels left, and those after it have none
        for (int i = 4 * t; i < n; ++i) out[i] = brighter(pixels[i], gain);
    }
}
"""
wide_kernel = cp.RawKernel(WIDE, "brighten_wide")


def brighten_wide(pixels, gain, out):
    blocks = (pixels.size + 4 * 256 - 1) // (4 * 256)
    wide_kernel((blocks,), (256,), (pixels, np.float32(gain), out, np.int32(pixels.size)))


def narrow_and_wide():
    pixels = cp.linspace(0, 1, 4095, dtype=cp.float32)
    narrow, wide = cp.empty_like(pixels), cp.empty_like(pixels)
    brighten(pixels, 2.0, narrow)
    brighten_wide(pixels, 2.0, wide)
    print("the same results:", np.array_equal(narrow.get(), wide.get()))


both = gpulearn.emulate(narrow_and_wide)
print(f"{'':26}{'float':>8}{'float4':>8}")
for counter in ["global_load_requests", "global_load_requests_16B", "global_load_sectors"]:
    print(f"{counter:26}", *(f"{it.counters[counter]:8}" for it in both.launches), sep="")
both.sectors(array="pixels", warp=0)

# %% [markdown]
# There are 32 wide requests, and three narrow ones for the last three pixels. The picture shows a
# wide one: 32 lanes take 512 bytes, which fill 16 sectors. So the same data moves, in about a
# quarter of the requests. (The three extra sectors are the last one, asked for again.)
#
# **Predict:** this kernel is memory-bound, and we have saved no bytes. Will it be any faster? Here
# are both, on lesson 15's odd number of pixels.

# %%
N = 2**27 - 1


def each_width():
    pixels = cp.asarray(torch.rand(N, device="cuda"))
    out = cp.empty_like(pixels)
    return {
        "a float for each thread": lambda: brighten(pixels, 2.0, out),
        "a float4 for each thread": lambda: brighten_wide(pixels, 2.0, out),
        "a plain copy": lambda: cp.copyto(out, pixels),
    }


widths = gpulearn.timings("raw_widths", each_width, clock="device", quiet=True)
rates = {name: 8 * N / ms / 1e6 for name, ms in widths.milliseconds.items()}
gpulearn.charts.bars("Brightening 134,217,727 pixels", rates, unit="GB/s", caption=widths.source)

# %% [markdown]
# In the recorded run it is more than a tenth faster, and within a twentieth of the rate of a plain
# copy, odd length and all. A load takes a long time to come back, and a thread that has asked for
# 4 bytes can only wait. With 16 bytes on order for each thread, the memory is kept busier. Several
# narrow loads for each thread can do that too, and lesson 23 works out how many it takes. What only
# wide loads give is fewer instructions, which will matter in lesson 24.
#
# ## Mistakes that come late
#
# Triton had a second reason for caution. The hardware can only load a value whose address is a
# multiple of its size: 4 for a `float`, and 16 for a `float4`. Such an address is **aligned**. By
# writing the cast, we promised that ours are. A fresh array keeps the promise, because it starts at
# a multiple of 256. A slice may not.
#
# **Predict:** which of `pixels[4:]` and `pixels[1:]` can the wide kernel take?


# %%
def on_slices():
    pixels = cp.linspace(0, 1, 100, dtype=cp.float32)
    for start in (4, 1):
        part = pixels[start:]
        print(f"pixels[{start}:] starts {part.data.ptr % 16} bytes past a multiple of 16")
        brighten_wide(part, 2.0, cp.empty_like(part))


gpulearn.emulate(on_slices)

# %% [markdown]
# Four floats are 16 bytes, so the first is fine. The second is not, and the emulator names the
# line. A card also notices, and stops the kernel. But by then the launch has long since returned,
# since it only put the kernel in the queue. This is what the same mistake did on an H200:
#
# | Python runs | What happens |
# |---|---|
# | `brighten_wide(pixels[1:], 2.0, out)` | no error |
# | `out.get()` | `cudaErrorMisalignedAddress: misaligned address` |
# | `pixels.get()`, which has nothing to do with it | "misaligned address" again |
# | `brighten(pixels, 2.0, out)`, which is correct | "misaligned address" again |
#
# The error is *asynchronous*: it is raised by some later call, often the next one that waits for
# the device, so the traceback points at an innocent line. It is also **sticky**. CUDA no longer
# trusts anything that this process has on the device, and refuses all further work. Catching the
# exception does not help, and nor does mending the kernel. You must restart Python. (Jupyter's menu
# calls that restarting the "kernel", in another sense of the word.) An access far outside any array
# ends in the same way, with "an illegal memory access was encountered".
#
# To find the launch at fault, run the code on the emulator at a small size. Or start Python with
# the environment variable `CUDA_LAUNCH_BLOCKING=1`, which makes every launch wait for its kernel.
#
# Not every error from a launch is of this kind. Ask for 2,048 threads in a block, and the launch is
# refused at once. Nothing has run, so nothing is spoilt, and you can try again.
#
# ## Your turn
#
# The first exercise is an old friend, so only the C++ is new. (`__restrict__`, in its starting
# code, promises that the arrays do not overlap.) The second has a correct kernel and a careless
# launch. The third takes up what we have left undone: wide loads on a slice that starts anywhere.

# %% [markdown] exercise="cuda/vector_add"

# %% [markdown] exercise="cuda/wrong_arguments"

# %% [markdown] exercise="cuda/copy_float4"

# %% [markdown]
# ## What to remember
#
# - A CUDA C++ kernel describes one thread. Declare it `extern "C" __global__ void`, and launch it
#   with `kernel((blocks,), (threads,), (arguments...))`.
# - Arguments travel as bytes, unconverted and unchecked. Give every number and every array the type
#   that the kernel declares, and pass sizes and strides yourself.
# - Under an array lie `cudaMalloc` and `cudaMemcpy`, which know only addresses and bytes.
# - All three languages become PTX. Its loads, stores and types show what you really asked for.
# - A `float4` moves 16 bytes in one instruction, from an address that is a multiple of 16.
# - A fault in a running kernel is reported late, and sticks until you restart Python.
#
# ## Three questions
#
# **1.** A colleague passes `brighten_kernel` the array `cp.ones(4)`, with a correct gain of 0.5 and
# `n` of 4. The float64 1.0 has the bytes `00 00 00 00 00 00 f0 3f`, and the float32 1.875 has
# `00 00 f0 3f`. What does a card put in `out`?
#
# <details>
# <summary>Answer</summary>
#
# 0, 0.9375, 0 and 0.9375, with no error. `cp.ones` made float64, and the kernel takes each for two
# floats, 0 and 1.875. It never reaches the second half of the array. When every second result is
# zero or wild, suspect a float64 array.
#
# </details>
#
# **2.** A fresh float32 matrix has 1,002 columns. A kernel loads each row as `float4`s, from the
# row's first element. For which rows does that work? What would make it work for all?
#
# <details>
# <summary>Answer</summary>
#
# The even ones. A row is 4,008 bytes, which is 8 more than a multiple of 16, so the odd rows start
# 8 bytes out of line. Pad each row to 1,004 columns. Or load `float2`s, which need only a multiple
# of 8.
#
# </details>
#
# **3.** A notebook cell fails with "an illegal memory access was encountered", at a line that only
# prints an array. You find an overrun in a kernel, mend it, and run the cell again. It fails in the
# same way. Was your repair wrong?
#
# <details>
# <summary>Answer</summary>
#
# You cannot tell yet. The error is sticky, so this process would fail with any kernel at all.
# Restart it, and try again. The `print` was only the first line that waited for the device.
#
# </details>
#
# **Next:** lesson 22 lets the threads of a warp work together, and builds a sum and a scan on that.
