from itertools import product

from hypothesis import given, settings
from hypothesis import strategies as st

from safecopy.tracking import Region

layouts = st.tuples(
    st.integers(300, 340),
    st.integers(0, 5),
    st.lists(st.tuples(st.integers(-20, 20), st.integers(0, 5)), max_size=3),
)


def bytes_of(start, width, axes):
    offsets = product(range(width), *([stride * i for i in range(n)] for stride, n in axes))
    return {start + sum(each) for each in offsets}


@settings(max_examples=1500)
@given(layouts, layouts)
def test_regions_behave_as_their_sets_of_bytes(one, other):
    a, b = Region.strided(*one), Region.strided(*other)
    assert bytes_of(a.start, a.width, a.steps) == bytes_of(*one)
    assert a.overlaps(b) == bool(bytes_of(*one) & bytes_of(*other))
    if a.covers(b):
        assert bytes_of(*one) >= bytes_of(*other)


def test_rows_that_touch_are_one_range():
    assert Region.strided(8, 4, [(16, 10), (4, 4)]) == Region(8, 168)


def test_interleaved_regions_are_told_apart_without_listing_their_rows():
    evens = Region.strided(0, 4, [(8, 10**15)])
    assert not evens.overlaps(Region.strided(4, 4, [(8, 10**15)]))
    assert not evens.overlaps(Region.strided(4, 4, [(24, 10**14)]))
    assert evens.overlaps(Region.strided(4, 4, [(12, 10**14)]))
