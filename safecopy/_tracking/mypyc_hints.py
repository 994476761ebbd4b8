"""`mypyc_attr`, which only the compiler reads, with no package to install for it.

The garbage collector skips an `acyclic` object, which makes it cheaper. A cycle through one has to
be broken by hand: a history is cleared with its memory, and a stream's clocks by the wait for it.
"""

from typing import TYPE_CHECKING

__all__ = ["mypyc_attr"]

if TYPE_CHECKING:
    from mypy_extensions import mypyc_attr
else:

    def mypyc_attr(**_):
        return lambda kind: kind
