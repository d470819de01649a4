import pytest

from fedtf.ops import variants


@pytest.fixture(autouse=True)
def first_variants():
    """Or other tests' options would keep this one's from being compiled."""
    variants._earned.cache_clear()
