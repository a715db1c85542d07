"""The package's exports load on first use."""

import pytest
from support.commands import python

import gpulearn


def test_every_export_is_the_object_of_that_name():
    assert {"check", "charts", "trace"} <= set(gpulearn.__all__)
    for name in gpulearn.__all__:
        assert getattr(gpulearn, name).__name__.rpartition(".")[2] == name
    with pytest.raises(AttributeError, match="no attribute 'chekc'"):
        _ = gpulearn.chekc


def test_importing_and_listing_the_package_loads_none_of_its_modules(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import sys, gpulearn; dir(gpulearn); print([m for m in sys.modules if 'gpulearn.' in m])"
    )
    assert python(script).stdout == "[]\n"
