"""Provides `mypyc_attr`, which only the compiler reads, with no need for `mypy_extensions`.

`acyclic=True` hides a class's objects from the garbage collector, which makes them cheaper. A
reference cycle through such an object must be broken explicitly: a history is cleared when its
memory is released, and a stream's clocks are cleared when the host has waited for all its work.
"""

from typing import TYPE_CHECKING

__all__ = ["mypyc_attr"]

if TYPE_CHECKING:
    from mypy_extensions import mypyc_attr
else:

    def mypyc_attr(**_):
        return lambda kind: kind
