"""Suppressing hazards with a comment or with `[[tool.safecopy.ignore]]`."""

import pytest

from tests.support import PRELUDE, RACE, python, run_forked

DOWNLOAD = "cuda.memcpy_dtoh_async(h, d, s)"


@pytest.mark.parametrize(
    ("lines", "status"),
    [
        (f"{DOWNLOAD}  # safecopy: ignore[read-after-write]\nh[0]", 0),
        (f"{DOWNLOAD}\nh[0]  # noqa  # safecopy: ignore[out-of-bounds, read-after-write] why", 0),
        (f"{DOWNLOAD}\nif h[0]:  # safecopy: ignore\n    pass", 0),
        (f"{DOWNLOAD}\nprint(\n    h[0],\n)  # safecopy: ignore[read-after-write]", 0),
        (f"{DOWNLOAD}\nif (h[0]\n    > 0):  # safecopy: ignore - a progress bar\n    pass", 0),
        (f"{DOWNLOAD}\nh[0]  # safecopy: ignore[write-after-read]", 66),
        (f"{DOWNLOAD}\nh[0], '# safecopy: ignore[read-after-write]'", 66),
        (f"{DOWNLOAD}\nh[0]  # safecopy: ignore[read-after-write", 66),
        (
            "cuda.memcpy_dtoh_async(h[:4], d, s)\n"
            "cuda.memcpy_dtoh_async(h[4:], d, s)  # safecopy: ignore\nh.sum()",
            66,
        ),
    ],
)
def test_a_comment_suppresses_its_own_hazards_only(lines, status, tmp_path):
    done = run_forked(tmp_path, PRELUDE + lines)
    assert done.returncode == status, done.stderr
    assert ("Suppressed: 1 hazard" in done.stderr) == (status == 0)


def test_a_comment_with_an_unknown_kind_is_named(tmp_path):
    done = run_forked(tmp_path, PRELUDE + f"{DOWNLOAD}\nh[0]  # safecopy: ignore[raw]")
    assert (
        done.returncode == 66
        and "main.py:4: UserWarning: safecopy: ignore[...] names 'raw'" in done.stderr
    )


@pytest.mark.parametrize(
    ("entry", "status"),
    [
        ('files = ["vendor/*.py"]\nkinds = ["read-after-write"]', 0),
        ('files = ["*/vendor/lib.py"]', 0),
        ('files = ["vendor/"]', 0),
        ('files = ["vendor/*"]\nkinds = ["write-after-read"]', 66),
        ('files = ["lib.py"]', 66),
    ],
)
def test_files_can_be_ignored_in_pyproject(entry, status, tmp_path):
    (tmp_path / "vendor").mkdir()
    (tmp_path / "vendor/lib.py").write_text(RACE)
    text = f"[[tool.safecopy.ignore]]\n{entry}\n".replace("\n", "\r\n")
    (tmp_path / "pyproject.toml").write_bytes(text.encode("utf-8-sig"))
    assert run_forked(tmp_path, "import vendor.lib").returncode == status


@pytest.mark.parametrize("path", ["../vendor/lib.py", "../../link/vendor/lib.py"])
def test_a_file_is_ignored_however_its_path_is_spelled(path, tmp_path):
    for folder in ("vendor", "sub"):
        (tmp_path / "project" / folder).mkdir(parents=True)
    (tmp_path / "link").symlink_to("project")
    (tmp_path / "project/vendor/lib.py").write_text(RACE)
    (tmp_path / "project/pyproject.toml").write_text("[[tool.safecopy.ignore]]\nfiles = ['vendor']")
    assert (
        "Suppressed" in python("-m", "safecopy", "run", path, cwd=tmp_path / "project/sub").stderr
    )
