"""The messages between a rank and the coordinator, and the rank's end of their channel."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import NoReturn

from gpulearn.distributed.matching import Call
from gpulearn.findings import Finding, Location
from gpulearn.workers.channel import Channel
from gpulearn.workers.messages import Fault, Message, Raised, Returned


class Joined(Message, frozen=True):
    """A notice that the rank has connected to the others."""


class Post(Message, frozen=True):
    """Asks whether a call may be passed on to gloo."""

    call: Call


class Await(Message, frozen=True):
    """Asks to be answered once the partners of the rank's call `number` have made theirs."""

    number: int
    place: tuple[Location, ...]


class Permission(Message, frozen=True):
    """The coordinator's answer."""

    is_granted: bool


FromRank = Joined | Post | Await | Returned | Raised | Fault


class Link(Channel):
    """A rank's channel to the coordinator."""

    def ask(self, message: Message) -> bool:
        """Send a message, and wait for the coordinator's answer."""
        self.send(message)
        return bool(self.receive(Permission).is_granted)

    def finish(self, message: Returned | Raised | Fault) -> NoReturn:
        """Send the last message, and wait to be killed. To exit would make the peers fail too."""
        with contextlib.suppress(OSError, ValueError):
            sys.stdout.flush()
        with contextlib.suppress(EOFError, OSError):
            self.ask(message)
        os._exit(0)

    def fail(self, finding: Finding) -> NoReturn:
        """End the rank with a finding. No exception is raised, since the code could catch one."""
        self.finish(Raised(finding))
