"""Generates `pith_messages` from the shipped sets. The runtime under test is the one in src."""

import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from support import SETS, Gateway, generate

_folder = tempfile.TemporaryDirectory()
shutil.rmtree(generate(SETS, Path(_folder.name)) / "pith_device")
sys.path.insert(0, _folder.name)


def pytest_unconfigure():
    _folder.cleanup()


@pytest.fixture
def unstarted(tmp_path):
    gateway = Gateway(tmp_path)
    yield gateway
    gateway.kill()
