import pytest

from safecopy._cli.main import main


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    """Write files and run `safecopy check`, for its status and output.

    Sets `check.summary` and `check.last_line`.
    """

    def check(files, *paths):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        status, (output, errors) = main(["check", *(paths or ["."])]), capsys.readouterr()
        check.summary = errors
        check.last_line = errors.splitlines()[-1]
        return status, output

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    monkeypatch.chdir(tmp_path)
    return check
