import pytest

from support import HALVES


@pytest.fixture(params=HALVES)
def dtype(request):
    return request.param
