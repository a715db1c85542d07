# expect: wrong-result
# says: 'memory'
"""Takes a TFLOP for 1,024 GFLOPs when it names the bound, which matters near the ridge."""


def place_on_roofline(count, m, k, n, bytes_each, gb_per_s, tflops):
    flops = count * 2 * m * k * n
    moved = count * (m * k + k * n + m * n) * bytes_each  # both inputs in, and the result out
    memory_seconds = moved / (gb_per_s * 1e9)
    compute_seconds = flops / (tflops * 1e12)
    return {
        "flops": flops,
        "bytes": moved,
        "intensity": flops / moved,
        "seconds": max(memory_seconds, compute_seconds),  # the two overlap
        "bound": "memory" if flops / moved < 1024 * tflops / gb_per_s else "compute",
    }
