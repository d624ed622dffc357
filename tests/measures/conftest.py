import pytest

from tests.measures.checks import BACKENDS


@pytest.fixture(params=BACKENDS)
def each_backend(request):
    with BACKENDS[request.param]():
        yield
