"""Syntax from newer Pythons is followed, or named as a syntax error by an older Python."""

import sys

import pytest

from tests.static.support import PLAIN, flagged, marked, verdict

START = "cuda.memcpy_dtoh_async(h, d, s)\n"
PROGRAMS = {
    "except*": ((3, 11), "try: elsewhere.f()\nexcept* OSError: pass\nh[0]  # hazard"),
    "type parameters": (
        (3, 12),
        "type Rows[T] = h[0]\nclass Box[T: int, *U, **P]:\n"
        "    def get[V](self, x: V, y: Rows[T]) -> V: return x[0]  # hazard\nBox().get(h, g)",
    ),
    "a t-string": ((3, 14), "t'{h} {n!r:>{n}}'\nt'{h[0]}'  # hazard"),
    "a wait in a t-string": ((3, 14), "t'{n:{s.synchronize()}}'\nh[0]"),
    "except without brackets": ((3, 14), "try: h[0]  # hazard\nexcept OSError, KeyError: pass"),
    "a list that unpacks": ((3, 15), "[*x for x in ([g], [h])][1].sum()  # hazard"),
    "a list that unpacks another buffer": ((3, 15), "[*x for x in ([g], [h])][0].sum()"),
    "a buffer that is unpacked": ((3, 15), "sum(*x for x in (g, h))  # hazard"),
    "a set that unpacks": ((3, 15), "for each in {*x for x in [[s]]}: each.synchronize()\nh[0]"),
    "a dict that unpacks": ((3, 15), "{**x for x in ({'a': g}, {'b': h})}['b'].sum()  # hazard"),
    "a lazy import": ((3, 15), "lazy from numpy import argmax\nargmax(h)  # hazard"),
}


@pytest.mark.parametrize("title", PROGRAMS)
def test_new_syntax(title, tmp_path):
    version, code = PROGRAMS[title]
    source = f"{PLAIN}{START}{code}\n"
    if sys.version_info >= version:
        assert flagged(tmp_path, source) == marked(source)
    else:
        assert "syntax error" in verdict(tmp_path, source).refusals[0].message
