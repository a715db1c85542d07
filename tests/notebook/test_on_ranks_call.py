"""`gpulearn.on_ranks` shows each rank's output and traffic, and draws who sent what."""

import pytest
import torch
import torch.distributed as dist

import gpulearn
from gpulearn.findings import UsageError
from gpulearn.report.figures.picture import NARROW, NothingToDrawError


def relay():
    rank, x = dist.get_rank(), torch.ones(2, 3, device="cuda")
    if rank:
        dist.recv(x[1], rank - 1)
    if rank < 2:
        dist.send(x[1], rank + 1)
    dist.all_reduce(x)
    print(x.sum().item())


def stuck():
    dist.recv(torch.empty(1), 1 - dist.get_rank())


def ring():
    dist.send(torch.ones(1), (dist.get_rank() + 1) % 3)


def silent():
    pass


def test_output_and_traffic_come_in_the_order_of_the_ranks(capsys):
    run = gpulearn.on_ranks(relay, 3)
    assert capsys.readouterr().out.startswith("rank 0: 18.0\nrank 1: 18.0\nrank 2: 18.0\n")
    assert (run.findings, run.bytes_sent, run.steps) == ([], [44, 44, 32], 3)
    picture = run.picture()
    for canvas in (picture.canvas(), picture.canvas(NARROW)):
        assert (canvas.count("message"), canvas.count("collective")) == (2, 1)
    assert "[1]" in picture.svg and "44 bytes, in 3 steps" in picture.caption


def test_a_deadlock_is_shown_and_drawn(capsys):
    run = gpulearn.on_ranks(stuck, 2)
    assert "rank 1 waits for rank 0 to send" in capsys.readouterr().out
    assert run.picture().canvas().count("stalled") == 2


def test_the_arrow_that_closes_a_ring_goes_round_the_back():
    picture = gpulearn.on_ranks(ring, 3).picture()
    arrows = [
        item.points for item in picture.canvas().items if getattr(item, "role", "") == "stalled"
    ]
    assert len(arrows) == 3 and all(start[0] < end[0] for start, end in arrows)
    assert "comes back at the other" in picture.caption


def test_silence_has_no_picture():
    with pytest.raises(NothingToDrawError):
        gpulearn.on_ranks(silent, 1).picture()


@pytest.mark.parametrize(
    "arguments", [(relay, 0), (relay, 9), (relay, 2.0), (lambda: 0, 2), (3, 2)]
)
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(UsageError):
        gpulearn.on_ranks(*arguments)
