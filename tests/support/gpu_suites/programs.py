"""Defines CUDA C++ programs in which threads cooperate, through CUDA's own libraries."""

from dataclasses import dataclass

import numpy as np
from support.gpu_suites.operands import generator
from support.gpu_suites.records import Output

WORDS = 256


@dataclass(frozen=True)
class Program:
    """A kernel made of named parts.

    In each part, thread `t` sees 256 random words `in`, and the part's own 256 zeroed words `out`.
    """

    parts: dict[str, str]
    header: str = ""
    threads: int = 64

    @property
    def source(self):
        body = "".join(
            f"{{ {part} }}\n__syncthreads(); out += {WORDS};\n" for part in self.parts.values()
        )
        return f"""{self.header}
            __global__ void k(const void* words, void* results) {{
                const unsigned* in = (const unsigned*)words;
                unsigned* out = (unsigned*)results;
                int t = threadIdx.x;
                {body}
            }}"""

    def arrays(self):
        words = np.frombuffer(generator("words").bytes(4 * WORDS), np.uint32).copy()
        return words, np.zeros((len(self.parts), WORDS), np.uint32)

    def results(self, arrays):
        return dict(zip(self.parts, map(Output, arrays[1]), strict=True))


GROUPS = Program(
    {
        "a block": """auto block = cg::this_thread_block();
            out[t] = block.thread_rank() + 1000 * block.size(); block.sync();
            out[t + 128] = out[127 - t];""",
        "tiles of 8": """auto tile = cg::tiled_partition<8>(cg::this_thread_block());
            out[t] = tile.shfl(in[t], 3) ^ tile.shfl_up(in[t], 1) ^ tile.shfl_xor(in[t], 2);
            tile.sync();
            out[t + 128] = tile.ballot(in[t] & 1) + 256 * tile.match_any(in[t] & 3)
                + (tile.meta_group_rank() << 16) + (tile.any(t == 9) << 24);""",
        "tiles sized at run time": """auto tile = cg::tiled_partition(cg::this_thread_block(), 4);
            out[t] = tile.thread_rank() + 100 * tile.size(); tile.sync();
            out[t + 128] = out[t ^ 1];""",
        "reduce": """auto tile = cg::tiled_partition<16>(cg::this_thread_block());
            out[t] = cg::reduce(tile, in[t], cg::plus<unsigned>());
            out[t + 128] = cg::reduce(tile, (float)(in[t] >> 12), cg::greater<float>());""",
        "scan": """auto tile = cg::tiled_partition<32>(cg::this_thread_block());
            out[t] = cg::inclusive_scan(tile, in[t]);
            out[t + 128] = cg::exclusive_scan(tile, in[t], cg::bit_xor<unsigned>());""",
        "tiles of two warps": """auto tile = cg::tiled_partition<64>(cg::this_thread_block());
            out[t] = cg::reduce(tile, in[t], cg::plus<unsigned>()); tile.sync();
            out[t + 128] = tile.shfl(in[t], 40) + out[t ^ 32] + cg::inclusive_scan(tile, in[t]);""",
        "coalesced threads": """if (in[t] & 1) {
                auto active = cg::coalesced_threads();
                out[t] = active.shfl(in[t], 0) + active.shfl_down(t, 1) * (t % 32 < 8)
                    + active.thread_rank();
                out[t + 128] = cg::reduce(active, in[t], cg::less<unsigned>())
                    + cg::inclusive_scan(active, t);
            }""",
        "partitions": """auto warp = cg::tiled_partition<32>(cg::this_thread_block());
            auto team = cg::labeled_partition(warp, in[t] % 5);
            out[t] = cg::reduce(team, in[t], cg::plus<unsigned>()) + team.thread_rank();
            auto side = cg::binary_partition(warp, in[t] & 8);
            out[t + 128] = side.size() + 100 * cg::reduce(side, t * 1.0f, cg::plus<float>());""",
        "memcpy_async": """__shared__ __align__(16) unsigned tile[256];
            auto block = cg::this_thread_block();
            cg::memcpy_async(block, tile, in, sizeof(tile)); cg::wait(block);
            out[t] = tile[255 - t];""",
    },
    """#include <cooperative_groups.h>
    #include <cooperative_groups/memcpy_async.h>
    #include <cooperative_groups/reduce.h>
    #include <cooperative_groups/scan.h>
    namespace cg = cooperative_groups;""",
    threads=128,
)
STANDARD = Program(
    {
        "atomic_ref": """cuda::atomic_ref<unsigned, cuda::thread_scope_device> sum(out[t % 3]);
            sum.fetch_add(in[t]);
            cuda::atomic_ref<int, cuda::thread_scope_block>(((int*)out)[4]).fetch_min(in[t]);
            cuda::atomic_ref<float>(((float*)out)[5]).fetch_add(t, cuda::memory_order_relaxed);
            cuda::atomic_ref<unsigned> own(out[t + 64]);
            unsigned expected = t % 2;
            own.compare_exchange_strong(expected, in[t]); own.store(own.load() + 1);""",
        "a flag": """cuda::atomic_ref<unsigned, cuda::thread_scope_block> flag(out[200]);
            if (t == 63) { out[100] = in[t]; flag.store(1, cuda::memory_order_release); }
            if (t == 0) { while (!flag.load(cuda::memory_order_acquire)); out[0] = out[100]; }""",
        "barrier": """__shared__ Barrier barrier; __shared__ unsigned slots[64];
            if (t == 0) init(&barrier, 64);
            __syncthreads();
            unsigned value = in[t];
            for (int turn = 0; turn < 3; ++turn) {
                slots[t] = value;
                auto token = barrier.arrive();
                value *= 3;
                barrier.wait(cuda::std::move(token));
                value += slots[(t + 37) % 64];
                barrier.arrive_and_wait();
            }
            out[t] = value;""",
        "a wait with a time limit": """__shared__ Barrier barriers[2];
            if (t < 2) init(barriers + t, t + 1);
            if (t < 2) out[t] = 1 + barriers[t].try_wait_for(
                barriers[t].arrive(), cuda::std::chrono::microseconds(50));""",
        "memcpy_async with a barrier": """__shared__ Barrier barrier;
            __shared__ __align__(16) unsigned tile[256];
            if (t == 0) init(&barrier, 64);
            __syncthreads();
            cuda::memcpy_async(tile + 4 * t, in + 4 * t, cuda::aligned_size_t<16>(16), barrier);
            barrier.arrive_and_wait();
            out[t] = tile[255 - t];""",
        "a thread's pipeline": """__shared__ unsigned tile[2][64];
            auto pipe = cuda::make_pipeline();
            for (int stage = 0; stage < 2; ++stage) {
                pipe.producer_acquire();
                cuda::memcpy_async(&tile[stage][t], in + 64 * stage + t, sizeof(unsigned), pipe);
                pipe.producer_commit();
            }
            for (int stage = 0; stage < 2; ++stage) {
                pipe.consumer_wait(); out[64 * stage + t] = tile[stage][t]; pipe.consumer_release();
            }""",
        "a block's pipeline": """__shared__ unsigned tile[2][64];
            __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
            auto block = cooperative_groups::this_thread_block();
            auto pipe = cuda::make_pipeline(block, &state);
            for (int used = 0, fetched = 0; used < 4; ++used) {
                for (; fetched < 4 && fetched < used + 2; ++fetched) {
                    pipe.producer_acquire();
                    cuda::memcpy_async(block, tile[fetched % 2], in + 64 * fetched, 256, pipe);
                    pipe.producer_commit();
                }
                pipe.consumer_wait();
                out[64 * used + t] = tile[used % 2][63 - t];
                pipe.consumer_release();
            }""",
    },
    """#include <cooperative_groups.h>
    #include <cuda/atomic>
    #include <cuda/barrier>
    #include <cuda/pipeline>
    #pragma nv_diag_suppress static_var_with_dynamic_init
    using Barrier = cuda::barrier<cuda::thread_scope_block>;""",
)
FRAGMENTS = Program(
    {
        "a product, scaled in its fragment": """__shared__ __align__(32) half tile[2][16][16];
            for (int n = t; n < 512; n += 32) (&tile[0][0][0])[n] = (int)(in[n / 2] >> n % 7) % 5;
            __syncwarp();
            fragment<matrix_a, 16, 16, 16, half, row_major> a;
            fragment<matrix_b, 16, 16, 16, half, col_major> b;
            fragment<accumulator, 16, 16, 16, float> c;
            fill_fragment(c, 1.0f);
            load_matrix_sync(a, &tile[0][0][0], 16); load_matrix_sync(b, &tile[1][0][0], 16);
            mma_sync(c, a, b, c);
            for (int n = 0; n < c.num_elements; ++n) c.x[n] = c.x[n] * n + t;
            store_matrix_sync((float*)out, c, 16, mem_row_major);""",
        "bytes from global memory": """fragment<matrix_a, 16, 16, 16, signed char, col_major> a;
            fragment<matrix_b, 16, 16, 16, signed char, row_major> b;
            fragment<accumulator, 16, 16, 16, int> c;
            load_matrix_sync(a, (signed char*)in, 32);
            load_matrix_sync(b, (signed char*)in + 512, 16);
            load_matrix_sync(c, (int*)in, 16, mem_row_major);
            mma_sync(c, a, b, c);
            store_matrix_sync((int*)out, c, 16, mem_col_major);""",
    },
    "#include <mma.h>\nusing namespace nvcuda::wmma;",
    threads=32,
)
BLOCKS = Program(
    {
        "reduce": """using Reduce = cub::BlockReduce<float, 64>;
            __shared__ Reduce::TempStorage room;
            float total = Reduce(room).Sum((float)in[t], 50);
            if (t == 0) *(float*)out = total;""",
        "scan": """using Scan = cub::BlockScan<unsigned, 64>;
            __shared__ Scan::TempStorage room;
            Scan(room).ExclusiveSum(in[t], out[t]);""",
        "sort": """using Sort = cub::BlockRadixSort<unsigned, 64, 4>;
            __shared__ Sort::TempStorage room;
            unsigned keys[4] = {in[t], in[t + 64], in[t + 128], in[t + 192]};
            Sort(room).Sort(keys);
            for (int n = 0; n < 4; ++n) out[4 * t + n] = keys[n];""",
    },
    """#include <cub/block/block_radix_sort.cuh>
    #include <cub/block/block_reduce.cuh>
    #include <cub/block/block_scan.cuh>""",
)
LIBRARIES = {"cooperative groups": GROUPS, "libcu++": STANDARD, "wmma": FRAGMENTS, "CUB": BLOCKS}
