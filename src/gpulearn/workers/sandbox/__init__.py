"""The sandbox for untrusted answers. docs/sandbox.md says what it stops.

    grader                  grader_limits.py: bounds its own work on what an answer sends
    └ bubblewrap            bubblewrap.py: a few read-only folders, and no network
      └ fork server         imports the libraries, and sees no answer
        └ supervisor        one for each answer; watches it from outside
          └ init            namespaces.py: new namespaces and scratch space, which end with it
            └ child         seccomp.py: fewer system calls

Importing this package loads no heavy library.
"""

from gpulearn.workers.sandbox.bubblewrap import is_visible, obstacle

__all__ = ["is_visible", "obstacle"]
