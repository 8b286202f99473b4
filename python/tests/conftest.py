"""Fixtures that several files use."""

from pathlib import Path

import pytest
from support import encode, scene


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("filterwarnings", "error")
    config.addinivalue_line("filterwarnings", "ignore:gst_nvcodec runs on the CPU")


@pytest.fixture(scope="session")
def clip(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Forty frames with B-frames, under a name that gst-launch's syntax would trip over."""
    return encode(tmp_path_factory.mktemp("clip") / 'my "clip" ! %d\udcff.mp4', scene(40))
