"""Which Dask clusters may be given jobs. Only the TLS test opens a socket, on loopback."""

import contextlib
from unittest import mock

import pytest
from support.clusters import configured, dask_cluster, tls_settings

from gpulearn.classroom import cluster
from gpulearn.findings import UsageError

LOOPBACK = "tcp://127.0.0.1:8786"


@pytest.fixture
def client(monkeypatch):
    """Replace Dask's client with one that connects to nothing."""
    fake = mock.Mock(name="Client")
    fake.return_value.status = "running"
    fake.return_value.scheduler_info.return_value = {"address": LOOPBACK}
    fake.return_value.nthreads.return_value = {"tcp://127.0.0.1:9000": 1}
    fake.return_value.run.return_value = {}
    monkeypatch.setattr("distributed.Client", fake)
    return fake


@pytest.mark.parametrize(
    "address",
    [
        "tcp://scheduler.invalid:8786",
        "scheduler.invalid:8786",
        "ws://scheduler.invalid",
        "tcp://192.0.2.1:8786",
        "tcp://[2001:db8::1]:8786",
        "tcp://0.0.0.0:8786",
        "tcp://:8786",
        "tcp://localhost.invalid:8786",
        "tcp://127.0.0.1.invalid:8786",
        "tcp://127.0.0.1@scheduler.invalid:8786",
        "tls://tcp://scheduler.invalid:8786",
    ],
)
def test_an_unencrypted_scheduler_off_loopback_is_refused_before_connecting(client, address):
    with pytest.raises(UsageError, match=r"not encrypted.*TLS"):
        cluster.DaskWorkers(address, sandboxed=True)
    assert not client.called


@pytest.mark.parametrize(
    ("address", "says"),
    [
        ("tls://scheduler.invalid:8786", "no certificate"),
        ("tcp://localhost:port", "not an address"),
    ],
)
def test_an_address_that_cannot_work_is_explained(client, address, says):
    with pytest.raises(UsageError, match=says):
        cluster.DaskWorkers(address, sandboxed=True)
    assert not client.called


@pytest.mark.parametrize("address", [LOOPBACK, "localhost:8786", "tcp://[::1]:8786", "127.0.0.2:1"])
def test_loopback_needs_no_encryption(client, address):
    assert cluster.DaskWorkers(address, sandboxed=True).room == 2


@pytest.mark.parametrize("role", ["scheduler", "worker"])
def test_a_cluster_that_is_reached_on_loopback_must_not_listen_elsewhere(client, role):
    connected, elsewhere = client.return_value, "tcp://192.0.2.1:8786"
    if role == "scheduler":
        connected.scheduler_info.return_value = {"address": elsewhere}
    else:
        connected.nthreads.return_value = {elsewhere: 1}
    with pytest.raises(UsageError, match=f"The {role} at {elsewhere} is not encrypted"):
        cluster.DaskWorkers(LOOPBACK, sandboxed=True)
    assert connected.close.called and not connected.run.called


@pytest.mark.slow
def test_the_documented_tls_setup_admits_only_the_holder_of_the_key(tmp_path, monkeypatch):
    ours, theirs = tls_settings(tmp_path / "ours"), tls_settings(tmp_path / "theirs")
    # The stranger trusts our certificate, so it is the scheduler that must refuse.
    theirs |= {name: value for name, value in ours.items() if name.endswith("CA_FILE")}
    with dask_cluster(tmp_path, 1, ours) as (address, _):
        assert address.startswith("tls://127.0.0.1:")
        with (
            configured(ours),
            contextlib.closing(cluster.DaskWorkers(address, sandboxed=False)) as workers,
        ):
            assert workers.room == 2
        monkeypatch.setattr(cluster, "CONNECT_SECONDS", 1)
        with configured(theirs), pytest.raises(UsageError, match="Cannot reach"):
            cluster.DaskWorkers(address, sandboxed=False)
