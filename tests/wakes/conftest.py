"""The wake of the C and the Python library. Most tests here run once with each."""

import shutil
import sys
import tempfile
from pathlib import Path

import pytest

PACKAGE = Path(__file__).resolve().parents[2] / "adapters/device-py"
sys.path[:0] = [str(PACKAGE / "src"), str(PACKAGE / "tests")]

from support import TRACKER, generate

_folder = tempfile.TemporaryDirectory()
shutil.rmtree(generate(TRACKER, Path(_folder.name)) / "pith_device")
sys.path.insert(0, _folder.name)

from libraries import CLibrary, PythonLibrary, Toolchain


def pytest_unconfigure():
    _folder.cleanup()


@pytest.fixture(scope="session")
def toolchain(tmp_path_factory):
    return Toolchain(tmp_path_factory.mktemp("c"))


@pytest.fixture(scope="session", params=["c", "python"])
def library(request):
    if request.param == "python":
        yield PythonLibrary()
        return
    agent = CLibrary(request.getfixturevalue("toolchain"))
    yield agent
    agent.close()
