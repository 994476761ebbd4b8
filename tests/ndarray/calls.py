"""Calls of each function that NumPy dispatches, of each ndarray method, and of ufuncs.

`f` is the function. The array under test has nine elements, and is `a`, or as a square, `m`. Its
plain counterparts are `b` and `n`. A call starts with its array's dtype, unless that is float.
"""

import importlib
import warnings
from contextlib import suppress

import numpy as np
from numpy.testing.overrides import get_overridable_numpy_array_functions

from safecopy._ndarray import numpy_functions

SUBMODULES = "char fft lib.recfunctions linalg ma matlib polynomial random rec strings"


def dispatched():
    """Return the dispatched functions by name. For one that takes `like=`, use the public one."""
    for name in SUBMODULES.split():
        # In NumPy 1, some are missing and some are only attributes of `numpy`.
        with warnings.catch_warnings(), suppress(ModuleNotFoundError):
            warnings.simplefilter("ignore")
            importlib.import_module(f"numpy.{name}")
    found = {
        numpy_functions.name_of(each): each for each in get_overridable_numpy_array_functions()
    }
    return found | {
        name: getattr(np, name.removeprefix("numpy.")) for name in numpy_functions.TAKE_LIKE
    }


# A function with no entry in `PARTICULAR` is tested with each of these calls that NumPy accepts.
GENERAL = """
    f(a)
    f(m)
    f(a, b)
    f(b, a)
    f(m, n)
    f(n, m)
    f(b, out=a)
    f(n, n, out=m)
    f(n, axis=0, out=a[:3])
    f(a, where=mask)
    int: f(a)
    complex: f(a)
"""

# Calls for particular functions. Each key lists their names, without the prefix `numpy.`.
PARTICULAR = {
    "all any alltrue sometrue": "bool: f(a); bool: f(a, where=mask); bool: f(n, 0, out=a[:3])",
    "allclose isclose array_equal array_equiv": "f(a, same); f(same, a)",
    "array_equal array_equiv": "f(a, b[:4])",
    "max min amax amin nanmax nanmin": "f(a); f(a, where=mask, initial=5); f(n, 0, a[:3])",
    "minmax": "f(a); f(a, where=mask, initial=5); f(n, 0, (a[:3], a[6:]))",
    "unwrap": "f(a); f(m); f(m, axis=0)",
    "top_k": "f(a, 2); f(m, 1, axis=0)",
    "sum prod": "f(m, 0, where=mask[:3]); f(a, where=False); f(a); f(n, 0, None, a[:3])",
    "angle": "complex: f(a); f(a)",
    "apply_along_axis": """
        f(lambda row: row[0], 1, m); f(lambda row: row[1:], 1, m); f(lambda row: row.fill(0), 0, m);
        f(lambda row, other: other[4], 0, n, a); f(func1d=np.sum, axis=0, arr=m)
    """,
    "apply_over_axes": "f(np.sum, m, [0]); f(lambda x, axis: x[:1] + 1, m, [0])",
    "recfunctions.apply_along_fields": "record: f(np.sum, a)",
    "arange": "f(3, like=a)",
    "empty ones zeros eye identity tri": "f(3, like=a)",
    "array asarray asanyarray ascontiguousarray asfortranarray require": """
        f([1], like=a); f(a, like=a); f(a[:4], 'f4', like=a)
    """,
    "frombuffer": "f(bytes(8), like=a); f(a, like=a)",
    "fromfile": "f(os.devnull, like=a)",
    "fromfunction": "f(np.add, (2, 2), like=a)",
    "fromiter": "f([1], float, like=a); f(a[:2], float, like=a)",
    "fromstring": "f('1 2', sep=' ', like=a)",
    "full": "f(3, 1, like=a); f(3, a[:3], like=a)",
    "genfromtxt loadtxt": "f(['1 2'], like=a)",
    "argpartition partition": "f(a, 4)",
    "array2string": "f(a); f(a, threshold=3, edgeitems=2); f(m, threshold=3, edgeitems=1)",
    "array_split split hsplit": "f(a, 3); int: f(b, a[:2])",
    "vsplit": "f(m, 3)",
    "dsplit": "f(m[None], 3)",
    "astype": "f(a, 'f4'); f(a, 'f8', copy=False)",
    "block column_stack concatenate dstack hstack stack vstack": "f([b, a]); f(m)",
    "isneginf isposinf": "f(a); bool: f(n, out=m)",
    "bincount": "int: f(a); f(np.arange(9), a)",
    "broadcast_to": "f(a, (2, 9))",
    "busday_count": "date: f(a, b); int: f(dates, dates + 9, out=a)",
    "busday_offset": "date: f(a, 1, 'forward'); date: f(b, 1, 'forward', out=a)",
    "is_busday": "date: f(a); bool: f(dates, out=a)",
    "datetime_as_string": "date: f(a)",
    "can_cast": "f(a, 'f4')",
    "char.index char.rindex": "text: f(a, same)",
    "choose": """
        f(mask * 1, [a, b]); f([0, 2, 2], m); int: f(a, [b, -b - 1], mode='wrap');
        f([-1, 5, 0], [a[:3], a[3:6], a[6:]], mode='clip'); f(mask * 1, [b, b], out=a)
    """,
    "clip": "f(a, 2, 7); f(b, a, 7); f(b, 2, 7, a); f(a, 2, 7, out=b, where=mask); "
    "f(b, 2, 7, out=a, where=mask)",
    "compress": "f(mask, a); f([0, 1], m, 1); bool: f(a, b); f(mask, b, out=a[:3])",
    "extract": "f(mask, a); f(arr=m, condition=mask.reshape(3, 3))",
    "concatenate": "f([a[:2], b]); f([b[:1], b[:2]], 0, a[4:7])",
    "copyto": "f(a, b); f(b, a); f(a, b, where=mask); f(b, a, 'no', mask); f(a, b, where=False)",
    "cross linalg.cross": "f(m, n)",
    "delete": "f(a, [1, -1]); f(m, 1, 1); f(a, slice(1, 7, 2)); f(a, mask); f(a, [])",
    "diff": "f(a); f(a, 0); f(a, 9); f(b, prepend=a[:2])",
    "digitize": "f(a, [2, 5])",
    "dot": "f(a, b); f(n, n, m)",
    "einsum": """
        f('i,i', a, b); f('ii', m); f('ii->i', m); f('ij->ji', m); f(m, [0, 0]); f('ii,j', n, a);
        f('ij,jk', n, n, out=m)
    """,
    "einsum_path": "f('i,i', a, b)",
    "expand_dims": "f(a, 0)",
    "fft.fft fft.ifft fft.rfft fft.ihfft fft.irfft fft.hfft": "f(a); f(a, 4); f(a, 20); f(m, 2, 0)",
    "fft.fft2 fft.ifft2 fft.rfft2 fft.irfft2 fft.fftn fft.ifftn fft.rfftn fft.irfftn": """
        f(m); f(m, (2, 2), (0, 1)); f(m, (1, 3), (1, 0))
    """,
    "fill_diagonal": "f(m, 0); f(a[:8].reshape(4, 2), 0); f(a[:8].reshape(4, 2), 0, True); "
    "f(a[:8].reshape(2, 2, 2), 0); f(m[:2, :2], a[5:]); f(a[:8].reshape(2, 4), 0)",
    "full_like": "f(a, 1); f(b, a)",
    "geomspace linspace logspace": "f(a, b, 3)",
    "gradient": "f(a); f(b, a)",
    "histogram": "f(a); f(b, weights=a); f(b, 2, (2, 5), weights=a)",
    "histogram_bin_edges": "f(a); f(a, [1, 2]); f(a, 2, (2, 5)); f(b, weights=a)",
    "histogram2d": "f(a, b); f(b, b, weights=a)",
    "histogramdd": "f(m); f(b, weights=a)",
    "insert": "f(a, 1, 0); f(b, 1, a)",
    "interp": "f(a, [0, 9], [0, 9]); f([2.5], np.arange(9), a); f([], np.arange(9), a)",
    "isin in1d intersect1d setdiff1d setxor1d union1d": "f(a, b); f(b, a)",
    "ix_": "int: f(a); bool: f(a)",
    "lexsort": "f(m); f((a, b * 0))",
    "linalg.cholesky": "square: f(m)",
    "linalg.eigh linalg.eigvalsh": "f(m); f(m, 'U')",
    "linalg.matrix_rank": "f(m, 3); f(m, 3, hermitian=True)",
    "linalg.svd linalg.pinv": "f(m); f(m, hermitian=True)",
    "linalg.matrix_power": "f(m, 0); f(m, 1); f(m, 2)",
    "linalg.multi_dot": "f([m, n]); f([n, n], out=m)",
    "linalg.tensorinv": "f(m, 1)",
    "linalg.tensorsolve": "f(m, b[:3])",
    "linalg.trace": "f(m); f(a[:8].reshape(2, 2, 2)); f(m, offset=1)",
    "median nanmedian": "f(a); f(a, overwrite_input=True); f(n, 0, a[:3])",
    "percentile nanpercentile quantile nanquantile": "f(a, [0, 1]); f(n, 0.5, 0, a[:3])",
    "quantile nanquantile": "f(a, 0.5, overwrite_input=True)",
    "meshgrid": "f(a, b); f(a, b, copy=False)",
    "min_scalar_type": "f(a); f(a[4, ...])",
    "moveaxis swapaxes": "f(m, 0, 1)",
    "rollaxis": "f(m, 1)",
    "nan_to_num": "f(a); f(a, False); gaps: f(a, copy=False); int: f(a, copy=False)",
    "packbits": "bool: f(a)",
    "unpackbits": "byte: f(a); byte: f(a, count=12); byte: f(a, count=0)",
    "pad": "f(a, 1)",
    "piecewise": """
        f(a, mask, [np.sqrt]); f(a, [mask], [1, np.sqrt]); f(a, [mask], [1]);
        f(m, [mask[:3]], [abs])
    """,
    "place": "f(a, mask, [0]); f(b, mask, a); bool: f(dates, a, [99])",
    "putmask": "f(a, mask, 0); f(b, mask, a); f(b, mask, a[:4])",
    "put": "f(a, [1, -2], 0); f(b, [1, 2], a); f(a, [11], 0, 'wrap'); f(a, [-3], 0, mode='clip')",
    "put_along_axis": "f(m, np.array([[1], [0], [1]]), 0, 1); f(a, np.array([4]), 0, None)",
    "take": "f(a, [1, -2]); f(m, [2], 1); f(m, 7, 0, mode='wrap'); f(b, [1], out=a[:1])",
    "take_along_axis": "f(m, np.array([[1], [0], [1]]), 1); f(m, np.array([4]), None)",
    "poly roots": "f(a[:4])",
    "polyder": "f(a); f(a, 3); f(a, 0)",
    "polyfit": "f(a, b, 1); f(b, a, 1)",
    "polynomial.polygrid2d polynomial.polyval2d": "f(a, b, n); f(b, b, m)",
    "polynomial.polyvalnd": "f((a, b), n); f((b, b), m)",
    "ravel": "f(m); f(m.T); f(a[::2])",
    "ravel_multi_index": "int: f((a, b), (99, 99))",
    "unravel_index": "int: f(a, (9, 9))",
    "repeat": "f(a, 2); f(a, 0); f(a, mask * 2); f(m, [1, 0, 2], 1)",
    "reshape": "f(a, (3, 3)); f(m.T, 9)",
    "resize": "f(a, 4); f(m.T, (2, 2)); f(a, 20)",
    "roll": "f(a, 1)",
    "round around round_": "f(a); int: f(a); f(b, 0, a)",
    "save savetxt": "f(file, a)",
    "savez savez_compressed": "f(file, a[:3], x=a[6:])",
    "searchsorted": "f(a, [4.5]); f([2, 5], a); f(a, []); int: f(b, [3], sorter=a)",
    "select": """
        f([mask, b > 3], [b, a]); f([mask], [a[:1]], a); f([mask], [a]); f([mask[:3]] * 3, m)
    """,
    "stride_tricks.sliding_window_view": "f(a, 2)",
    "tensordot linalg.tensordot": "f(m, n)",
    "tile": "f(a, 2); f(a, 0)",
    "trace": "f(m); f(m, 1); f(a[:8].reshape(2, 2, 2), 0, 1, 2)",
    "tril triu": "f(m); f(m, 1); f(m, k=-1); f(a[:3]); f(m, 5); f(m, -5)",
    "trim_zeros": "f(a)",
    "vander": "f(a); f(a, 1)",
    "where": "f(a); bool: f(a, b, 7); f(mask, a, b); f(mask, b, a); f(mask[:3], m, 0); f(0, a, b)",
    "recfunctions.append_fields recfunctions.rec_append_fields": "record: f(a, 'z', dates)",
    "recfunctions.assign_fields_by_name": "record: f(a, b); record: f(b, a)",
    "recfunctions.recursive_fill_fields": "record: f(a, b); record: f(b[:4], a)",
    "recfunctions.drop_fields recfunctions.rec_drop_fields": "record: f(a, 'x')",
    "recfunctions.find_duplicates": "record: f(np.ma.array(a.copy()), 'x')",
    "recfunctions.join_by recfunctions.rec_join": "record: f('x', a, same)",
    "recfunctions.merge_arrays recfunctions.stack_arrays": "record: f([a, b])",
    "recfunctions.rename_fields": "record: f(a, {'x': 'z'})",
    "recfunctions.repack_fields recfunctions.structured_to_unstructured": "record: f(a)",
    "recfunctions.require_fields": "record: f(a, [('x', 'f8')])",
    "recfunctions.unstructured_to_structured": "f(m); f(m.T)",
}

TEXT = """
    text: f(a); text: f(a, b); text: f(a, 'bab'); text: f(a, 4); text: f(a, 'a', 'b');
    text: f(a, ()); bytes: f(a); text: f(a, {97: 98})
"""

METHODS = """
    a.all(); a.any(); a.argmax(); a.argmin(); a.argpartition(4); a.argsort(); a.astype('f4');
    a.astype('f8', copy=False); a.byteswap(); a.byteswap(True); a.clip(2, 7); a.clip(max=7);
    int: a.choose(b, -b - 1, mode='wrap'); int: a[:3].choose([a[3:6], a[6:]], mode='wrap');
    a.compress(mask); m.compress([0, 1], 1); a[:2].compress([1], 0, a[8:]); a.conj();
    complex: a.conjugate(); a.copy(); a.cumprod(); a[:2].cumsum(0, None, a[7:]); a.diagonal;
    a.dot(b); a[:2].fill(0); a.flatten(); a.getfield('f8'); a.item(4); a.max(); a.mean(where=mask);
    a.min(); a.nonzero(); a.partition(4); a.prod(); a.put([1], 0); a.put(indices=[1], values=a[4:]);
    a.ravel(); a.repeat(mask * 1); a.reshape(3, 3); a.round(); a.searchsorted([4.5]); a.sort();
    a.setfield(0, 'f8'); a.squeeze(); a.std(); a.sum(where=mask); m.swapaxes(0, 1); a.take([1]);
    m.take([1], 1); a.tobytes(); a.tolist(); m.trace(1); m.transpose(); a.var(); a.view('i8');
    a.dumps(); a.dump(file); a.flat[[1, 5]]; m.T.flat[mask]; m.T.flat[1::4];
    int: a.flat[a[3:4]];
    a[:2].flat.__setitem__(slice(None), a[4:])
"""
# Before NumPy 2.6, `any` took a `dtype` before `out`.
HAS_DTYPE = np.lib.NumpyVersion(np.__version__) < "2.6.0.dev0"
METHODS += f"; bool: m[:1, :2].any(0, {'None, ' * HAS_DTYPE}a[7:])"

UFUNCS = """
    np.add(a, b); np.add(b, b, a); np.add(a, b, out=b, where=mask); np.add(b, b, out=a, where=mask);
    np.add(a[:3], n, out=n, where=mask.reshape(3, 3)); np.add(a, b, out=b, where=False);
    bool: np.add(dates, 1, out=dates, where=a); np.add(a[:, None], b[:0]); np.matmul(m, n);
    np.divmod(b[:2], 2, out=(a[:2], a[7:])); np.isnan(a); int: np.isnan(a); int: np.isfinite(a);
    np.add.reduce(m, 1); np.add.reduce(a, where=mask); np.add.reduce(n, out=a[:3]);
    np.add.reduce(n, out=a[:3], where=mask[:3]); np.add.reduce(b, initial=a[4, ...]);
    np.add.accumulate(a); np.add.accumulate(b, out=a); np.add.outer(a[:2], a[7:]);
    np.add.outer(a[:3], a[6:], out=n, where=np.eye(3, k=1, dtype=bool));
    np.add.outer(b[:3], b[:3], out=m, where=mask.reshape(3, 3)); np.add.reduceat(a, [3, 6]);
    np.add.reduceat(a, [7, 2, 4]); np.add.reduceat(a, []);
    np.add.reduceat(m, [1], axis=1); int: np.add.reduceat(b, a[:2]);
    np.add.reduceat(b, [1, 4], out=a[:2]); np.add.at(a, [1, 1, -1], 1); np.add.at(b, [1, 2], a[:2]);
    np.add.at(m, (slice(1, None), [0]), 1); np.negative.at(a, mask); int: np.add.at(b, a[:2], 1)
"""


def split(calls):
    return [each.strip() for each in calls.replace("\n", ";").split(";") if each.strip()]


def calls_of(name):
    """Return the calls to test for a function, and whether they were written for that function."""
    short = name.removeprefix("numpy.")
    own = [calls for names, calls in PARTICULAR.items() if short in names.split()]
    return split(";".join(own) or (TEXT if name.startswith("char.") else GENERAL)), bool(own)
