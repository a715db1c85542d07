"""CUDA C++ that is joined from strings in several cells is located piece by piece."""

import cupy as cp

from gpulearn import user_code

HELPER = '''# the first cell
HELPER = """
__device__ void put(float* row, int place)
{
    row[place] = 1.0f;
}
"""
'''
KERNEL = '''KERNEL = """
extern "C" __global__ void put_twice(float* row, float* other_row, int first_place)
{
    put(row, first_place + threadIdx.x);
    other_row[first_place + threadIdx.x] = 2.0f;
}
"""
'''


def test_each_line_is_found_in_its_own_cell(reports, monkeypatch):
    monkeypatch.setattr(user_code, "registered", [])
    cells = {}
    for name, text in {"first cell": HELPER, "second cell": KERNEL}.items():
        user_code.register(name, text)
        exec(text, cells)
    monkeypatch.setattr(user_code, "user_frames", lambda: iter(()))  # this file holds both pieces
    monkeypatch.setattr(user_code, "is_users", lambda file: file.endswith(" cell"))
    kernel = cp.RawKernel(cells["HELPER"] + cells["KERNEL"], "put_twice")
    kernel((1,), (2,), (cp.zeros(2, "f4"), cp.zeros(2, "f4"), cp.int32(0)))
    stores = [at for at, counts in reports[0].by_line.items() if counts["global_store_requests"]]
    assert {(at.file, at.line) for at in stores} == {("first cell", 5), ("second cell", 5)}
