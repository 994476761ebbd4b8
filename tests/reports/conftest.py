import shutil
from pathlib import Path

import pytest

from safecopy._cli.main import main


@pytest.fixture
def saved():
    return Path(__file__).with_name("saved")


@pytest.fixture
def report(saved, tmp_path, monkeypatch, capsys):
    """`safecopy report`, in a folder that has old.json. Returns the status and both outputs."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(saved / "release-0.1.0.json", "old.json")
    return lambda *arguments: (main(["report", *map(str, arguments)]), *capsys.readouterr())
