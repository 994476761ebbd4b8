"""The text of CUDA C. `safecopy check` uses this, and starts sooner for its not needing NumPy."""

import re

_COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?(?:\*/|\Z)|"(?:\\.|[^"\\\n])*"', re.DOTALL)


def code_only(source: str) -> str:
    """Return the source without its comments and string literals."""
    return _COMMENT_OR_STRING.sub(" ", source)
