"""Runs a learner's code in a child process, and emulates its kernels outside that process.

In the grader      worker.py          calls tasks in one child, and enforces its time limits
                   device_server.py   runs the child's launches on the emulator
                   fork_server.py     starts the fork server, and asks it for children
In the server      supervisor.py      forks each child, measures it and ends it
                   process.py, other_user.py, sandbox/   the three kinds of isolation
In the child       child.py, code.py  run the tasks and the learner's code
Between them       channel.py, messages.py
"""


class WorkerFaultError(Exception):
    """A fault of gpulearn, of its installation or of the machine, and never the learner's."""
