"""Provides the `dtype` fixture, which runs a test once for each 16-bit float type."""

import pytest

from support import HALVES


@pytest.fixture(params=HALVES)
def dtype(request):
    return request.param
