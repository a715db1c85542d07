"""Runs a function on several `torch.distributed` processes, and checks what they send.

The `launcher` starts a worker whose child is the `coordinator`. That forks each `rank`, whose
`hooks` report every call before gloo sees it. `matching` pairs the calls, and so knows who waits
for whom, and `diagnosis` turns that into findings.
"""
