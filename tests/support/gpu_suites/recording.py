"""Records suites on this machine's GPU. A case that fails is reported, and the rest go on."""

import argparse
import multiprocessing
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path

from support.gpu_suites import SUITES, cases, records

from gpulearn.device.detection import find_gpu

WORKERS = 8


def _record(suite, name):
    try:
        return records.as_bytes(cases(suite)[name](on_gpu=True))
    except Exception:
        return traceback.format_exc(limit=-2)


def _record_suite(suite):
    """Record a suite. A fault corrupts a CUDA context, so failures run again in new processes."""
    done, left, context = {}, list(cases(suite)), multiprocessing.get_context("spawn")
    for lifetime in (None, 1):
        with ProcessPoolExecutor(WORKERS, context, max_tasks_per_child=lifetime) as pool:
            done |= zip(left, pool.map(_record, [suite] * len(left), left), strict=True)
        left = [name for name in left if isinstance(done[name], str)]
    for name in left:
        print(f"{suite}: {name} failed\n{done.pop(name)}", file=sys.stderr)
    print(f"{suite}: {len(done)} cases recorded, {len(left)} failed")
    return done, left


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=SUITES)
    parser.add_argument("--into", type=Path, default=records.FOLDER)
    arguments, gpu, failed = parser.parse_args(), find_gpu(), []
    if gpu is None:
        parser.error("this needs a GPU")
    source = {"card": gpu.name} | {
        package: version(package) for package in ("numba-cuda", "triton", "torch")
    }
    for suite in arguments.suites:
        done, left = _record_suite(suite)
        records.save(suite, source, done, arguments.into)
        failed += left
    return bool(failed)
