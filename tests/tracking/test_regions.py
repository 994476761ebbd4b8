from itertools import product
from random import Random

from safecopy._tracking import Access, Action, Mode, Region
from safecopy._tracking.index import Index, Search


def layouts(count):
    randint = Random(0).randint
    for _ in range(count):
        axes = [(randint(-20, 20), randint(0, 40) % 6 or randint(0, 2)) for _ in range(3)]
        yield randint(300, 340), randint(0, 5), axes[: randint(0, 3)]


def bytes_of(start, width, axes):
    offsets = product(range(width), *([stride * i for i in range(n)] for stride, n in axes))
    return {start + sum(each) for each in offsets}


def test_regions_behave_as_their_sets_of_bytes():
    regions = [(Region.strided(*each), bytes_of(*each)) for each in layouts(80)]
    for region, members in regions:
        assert bytes_of(region.start, region.width, region.steps) == members
    for (a, ours), (b, theirs) in product(regions, repeat=2):
        assert a.overlaps(b) == bool(ours & theirs)
        assert ours >= theirs or not a.covers(b)


def test_an_index_finds_just_the_regions_that_overlap(w):
    regions = {Region.strided(*each): bytes_of(*each) for each in layouts(120)}
    index, stream = Index(), w.stream()
    for region in regions:
        action = Action("work", None, stream)
        access = Access(action, w.memory, region, Mode.WRITE)
        action.tick, access.is_logged = 1, True
        index.add(access)
    for region, members in regions.items():
        index.search(search := Search(Action("the host", None), region, Mode.READ, True))
        found = [access.region for access in search.found]
        assert len(found) == len(set(found))
        assert set(found) == {each for each in regions if regions[each] & members}


def test_rows_that_touch_are_one_range():
    assert Region.strided(8, 4, [(16, 10), (4, 4)]) == Region(8, 168)


def test_rows_that_are_evenly_spaced_are_one_step():
    axes = [(8, 2), (100, 3), (300, 2), (2000, 1), (5000, 2)]
    assert Region.strided(0, 4, axes).steps == ((8, 2), (100, 6), (5000, 2))
    assert Region.strided(0, 4, [(8, 2), (16, 3)]).steps == ((8, 6),)
    assert Region.strided(0, 1, [(2, 2), (5, 2), (20, 2), (40, 2)]).steps[1:] == ((5, 2), (20, 4))


def test_interleaved_regions_are_compared_without_listing_their_rows():
    evens = Region.strided(0, 4, [(8, 10**15)])
    assert not evens.overlaps(Region.strided(4, 4, [(8, 10**15)]))
    assert not evens.overlaps(Region.strided(4, 4, [(24, 10**14)]))
    assert evens.overlaps(Region.strided(4, 4, [(8 * 10**7 + 4, 10**7)]))
    assert not Region.strided(0, 1, [(3, 10**9), (10**12, 2)]).overlaps(Region(10**11, 10**11 + 9))
    assert evens.overlaps(Region.strided(4, 4, [(12, 10**14)]))
