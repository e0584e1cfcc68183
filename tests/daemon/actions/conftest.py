import pytest

from support.parking import Scene


@pytest.fixture
def small_gpu(start_daemon):
    return lambda *options: start_daemon("--return-delay=0.1", *options, spec="1x2Gi")


@pytest.fixture
def scene(small_gpu):
    return lambda action, *options, **how: Scene(small_gpu(*options), action, **how)
