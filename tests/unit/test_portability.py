"""Calls that exist on Linux alone, and argument types that other audio libraries accept."""

import numpy as np
import pytest

import streamclust
from streamclust.core.errors import StreamclustError
from tests.support.needs import ROOT


def test_no_module_uses_procfs():
    assert [path.name for path in ROOT.glob("streamclust/**/*.py") if "/proc/self" in path.read_text()] == []


@pytest.mark.parametrize("buffer_type", [bytes, bytearray, memoryview])
def test_bytes_input_error_names_conversion(buffer_type):
    data = buffer_type(np.zeros(1600, "<i2").tobytes())
    for function in (streamclust.Pipeline().feed, streamclust.identify):
        with pytest.raises(StreamclustError, match=rf"not {buffer_type.__name__}; .*numpy\.frombuffer"):
            function(data)
