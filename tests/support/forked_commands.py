"""Runs gpulearn's commands in forks of one process, which imports the libraries only once."""

import contextlib
import json
import os
import subprocess
import sys
import traceback
from pathlib import Path


@contextlib.contextmanager
def forked_commands():
    """Yield `command(folder, *arguments)`, which returns the exit status and all the output."""
    with subprocess.Popen(
        [sys.executable, "-P", __file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env={**os.environ, "GPULEARN_DEVICE": "emulator", "OMP_NUM_THREADS": "1"},
    ) as server:

        def command(folder, *arguments):
            print(json.dumps([str(word) for word in (folder, *arguments)]), file=server.stdin)
            server.stdin.flush()
            return int(server.stdout.readline()), (folder / "output").read_text()

        yield command


def _run_in_child(folder, arguments):
    from gpulearn.cli.main import main

    os.chdir(folder)
    with Path("output").open("w") as output:
        os.dup2(output.fileno(), sys.stdout.fileno())
        os.dup2(output.fileno(), sys.stderr.fileno())
    sys.argv[1:], status = arguments, 1
    try:
        main()
    except SystemExit as exit_:
        status = exit_.code or 0
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)


def _serve():
    from gpulearn.frontends import import_hooks

    import_hooks.install()
    for language in ("numba", "pytorch"):
        import_hooks.warm_up(language)
    for line in sys.stdin:
        folder, *arguments = json.loads(line)
        if not (pid := os.fork()):
            _run_in_child(folder, arguments)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)


if __name__ == "__main__":
    _serve()
