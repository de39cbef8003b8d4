import pytest

from tests.processes import fixed_cluster


@pytest.fixture(scope="package")
def cluster(_private_cache):
    """The environment of the one cluster that these tests share."""
    with fixed_cluster() as env:
        yield env


def pytest_itemcollected(item):
    item.add_marker("ray")
