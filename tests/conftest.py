import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session):
    """Compile the kernels once, before any worker or subprocess would."""
    from problems import warm_up

    warm_up()
