"""Recognizes a command that starts Python without the `sitecustomize` on its PYTHONPATH.

Such a child cannot speak for itself, so its parent has to count it. The evidence is the command
line, the program's `#!` line, and the text of a shell command or script. Nothing is evaluated.

A child on `standby` loads this module too, so it must import next to nothing.
"""

from __future__ import annotations

import os

_SHELLS = ("sh", "bash", "dash", "zsh", "ksh")
_PYTHON_PROGRAMS = (".py", "pytest", "torchrun")  # the endings of their names
_OWN_RUNS = ("safecopy", "--safecopy", "--safecopy-debug")
_SHELL_PUNCTUATION = str.maketrans(";&|()`", " " * 6, "\"'")
_MAX_OPTIONS = 32  # how far past a word to look, which keeps a long command line quick
_MAX_SCRIPT_BYTES = 1 << 16


def with_interpreter(command: list[str]) -> list[str]:
    """Return the command as the system runs it. For a script, that starts with its `#!` line."""
    head = "" if _is_interpreter(command[0]) else _read(command[0], 256)
    return [*head[2:].partition("\n")[0].split(), *command] if head.startswith("#!") else command


def is_own_run(words: list[str]) -> bool:
    """Return whether the command is `safecopy` or `pytest --safecopy`."""
    return any(os.path.basename(each) in _OWN_RUNS for each in words)


def hides_python(command: list[str], folder: str = "") -> bool:
    """Return whether `command`, when run in `folder`, starts a Python that cannot be followed."""
    command = with_interpreter(command)
    for position, word in enumerate(command):
        if _is_interpreter(word):
            break
        if os.path.basename(word) in _SHELLS:
            return _hides_python([command[:position], *_lines(command[position + 1 :], folder)])
    return _hides_python([command])


def _lines(arguments: list[str], folder: str) -> list[list[str]]:
    """Return the words of each line that a shell runs when it is given these arguments."""
    # The value of -o, as in `-euo pipefail`, is neither a command nor a script.
    words = [
        word
        for before, word in zip(["", *arguments], arguments, strict=False)
        if not (before.startswith("-") and before.endswith("o"))
    ]
    text = next((each for each in words if not each.startswith("-")), "")
    options = words[: words.index(text)] if text else []
    if not any("c" in each and not each.startswith("--") for each in options):
        text = _read(os.path.join(folder, text), _MAX_SCRIPT_BYTES)
    lines = (f" {line}".partition(" #")[0] for line in text.replace("\\\n", " ").splitlines())
    return [line.translate(_SHELL_PUNCTUATION).split() for line in lines]


def _hides_python(lines: list[list[str]]) -> bool:
    has_lost_path = False
    for words in (each for each in lines if not is_own_run(each)):
        for position, word in enumerate(words):
            rest = words[position + 1 : position + _MAX_OPTIONS]
            if word.startswith("PYTHONPATH="):
                has_lost_path |= " ".join([word, *rest]).count("PYTHONPATH") == 1
            elif os.path.basename(word) == "env" and rest[:1] == ["-i"]:
                has_lost_path = True
            elif _is_interpreter(word):
                if has_lost_path or _skips_sitecustomize(rest):
                    return True
            elif has_lost_path and word.endswith(_PYTHON_PROGRAMS):
                return True
    return False


def _is_interpreter(word: str) -> bool:
    name = os.path.basename(word).removesuffix(".exe")
    return "=" not in word and name.rstrip("0123456789.dt") in ("python", "pypy")


def _skips_sitecustomize(arguments: list[str]) -> bool:
    """Return whether the interpreter's own options include -E, -I or -S."""
    words = iter(arguments)
    for word in words:
        if not word.startswith("-") or word in ("-", "--"):
            break
        for position, letter in enumerate(word[1:], 2):
            if letter in "EIScm":  # the words after -c or -m belong to the program
                return letter in "EIS"
            if letter in "WX-":  # the rest of the word is a value, or else the next word is
                if position == len(word):
                    next(words, None)
                break
    return False


def _read(file: str, size: int) -> str:
    if not os.path.isfile(file):  # reading a pipe would take its data from the program
        return ""
    try:
        descriptor = os.open(file, os.O_RDONLY)
        try:
            return os.read(descriptor, size).decode(errors="replace")
        finally:
            os.close(descriptor)
    except OSError:
        return ""
