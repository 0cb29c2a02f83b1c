import shutil

import pytest

from tests.processes import models


@pytest.fixture(scope="session")
def originals(tmp_path_factory):
    return models.write_all(tmp_path_factory.mktemp("originals"))


@pytest.fixture
def folder(originals, tmp_path, monkeypatch):
    """The working directory, with its own copy of each file."""
    shutil.copytree(originals, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path
