import psutil
import pytest


@pytest.fixture(scope="session")
def isolated_network():
    """Skip unless loopback is the only network, since some servers query metadata addresses."""
    if {name for name, interface in psutil.net_if_stats().items() if interface.isup} != {"lo"}:
        pytest.skip("runs only without a network, as in `make check-deployment`")
