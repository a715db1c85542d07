"""Runs a function on several `torch.distributed` processes, and watches what they send.

A worker's child is the `referee`. It forks each `rank`, whose `hooks` report every call before
gloo sees it. The `ledger` pairs the calls up, and so knows who is waiting for whom.
"""
