"""Control characters in a warning's file name and source line are escaped, wherever it is shown."""

import logging
import warnings

import pytest

from safecopy._reports.warning import warn_at
from tests.support import python

SHOWN = "ma\\x1bin.py:2: UserWarning: racy\n  größe[0]  # \\x1b[2J\\u202e\n"


@pytest.fixture
def file(tmp_path):
    (tmp_path / "ma\x1bin.py").write_text("if True:\n\tgröße[0]  # \x1b[2J\u202e\n", "utf-8")
    return str(tmp_path / "ma\x1bin.py")


def test_on_standard_error(file):
    call = (
        f"from safecopy._reports.warning import warn_at; warn_at(UserWarning('racy'), {file!r}, 2)"
    )
    assert python("-c", call, PYTHONUTF8="1").stderr.endswith(SHOWN)


def test_recorded_and_formatted_later_as_pytest_does(file):
    warning = UserWarning("racy")
    with pytest.warns(UserWarning) as recorded:
        warn_at(warning, file, 2)
    (each,) = recorded
    text = warnings.formatwarning(
        each.message, each.category, each.filename, each.lineno, each.line
    )
    assert each.message is warning and text.endswith(SHOWN)


@pytest.mark.filterwarnings("always")
def test_logged(file, caplog):
    logging.captureWarnings(True)
    try:
        warn_at(UserWarning("racy"), file, 2)
    finally:
        logging.captureWarnings(False)
    (message,) = caplog.messages
    assert message.endswith(SHOWN)


def test_filters_apply_and_the_programs_hook_is_put_back(file):
    hook = warnings.showwarning
    warnings.simplefilter("error")
    warnings.filterwarnings("ignore", "racy", lineno=1)
    warn_at(UserWarning("racy"), file, 1)
    with pytest.raises(UserWarning, match="racy"):
        warn_at(UserWarning("racy"), file, 2)
    assert warnings.showwarning is hook
