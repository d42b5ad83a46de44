"""A browser for the tests of the page. Every test also fails on anything in its console."""

import pytest


@pytest.fixture(scope="module")
def chromium():
    driving = pytest.importorskip("browser", reason="needs python3-selenium")
    if not driving.DRIVER:
        pytest.skip("needs chromium-driver")
    with driving.Browser() as started:
        yield started


@pytest.fixture
def browser(chromium):
    yield chromium
    assert chromium.get_log("browser") == []
