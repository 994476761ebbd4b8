"""Tables of the NumPy functions and ndarray methods that use their arrays in a simple way.

The other functions each have a rule in `rules`. A name starts with the last part of its module's
name, as in `linalg.eig`. A method is treated as the function of the same name, unless it is listed
under `ndarray`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def name_of(function: Callable[..., Any]) -> str:
    """Return the name under which the tables and the rules list `function`."""
    module = getattr(function, "__module__", None) or "numpy"
    if module.partition(".")[0] == "numpy":
        module = module.rpartition(".")[2].strip("_").removesuffix("_impl")
    return f"{'char' if module == 'strings' else module}.{function.__name__}"


def names(**modules: str) -> frozenset[str]:
    """Return full names: `names(linalg="det inv")` has "linalg.det" and "linalg.inv"."""
    return frozenset(f"{module}.{each}" for module in modules for each in modules[module].split())


# Functions that take a `like=` argument, which NumPy dispatches on but does not pass on.
_CREATE = names(
    numpy="""
        arange empty eye fromfile fromfunction fromiter fromstring full genfromtxt identity loadtxt
        ones tri zeros
    """
)
_CONVERT = names(
    numpy="array asanyarray asarray ascontiguousarray asfortranarray frombuffer require"
)
TAKE_LIKE = _CREATE | _CONVERT

# Functions that read all of every array that they are given, and write all of `out`.
READ_ALL = _CREATE | names(
    numpy="""
        all allclose alltrue amax amin angle any append argmax argmin argpartition argsort argwhere
        average bincount block busday_count busday_offset clip column_stack concatenate convolve
        copy corrcoef correlate count_nonzero cov cross cumprod cumproduct cumsum cumulative_prod
        cumulative_sum datetime_as_string diagflat digitize dot dstack fix flatnonzero geomspace
        gradient hstack i0 in1d inner insert intersect1d is_busday isclose isin isneginf isposinf
        kron lexsort linspace logspace max mean median min minmax msort nanargmax nanargmin
        nancumprod nancumsum nanmax nanmean nanmedian nanmin nanpercentile nanprod nanquantile
        nanstd nansum nanvar nonzero outer packbits pad partition percentile poly polyadd polydiv
        polyfit polyint polymul polysub polyval prod product ptp quantile ravel_multi_index roll
        roots save savetxt savez savez_compressed setdiff1d setxor1d sinc sometrue sort sort_complex
        stack std sum tensordot top_k trapezoid trapz union1d unique unique_all unique_counts
        unique_inverse unique_values unravel_index unwrap var vdot vstack
    """,
    ndarray="""
        byteswap dump dumps flatten tobytes tofile tolist tostring __bool__ __complex__ __contains__
        __copy__ __deepcopy__ __float__ __index__ __int__ __reduce__ __reduce_ex__
    """,
    char="""
        add capitalize center count decode encode endswith equal expandtabs find greater
        greater_equal index isalnum isalpha isdecimal isdigit islower isnumeric isspace istitle
        isupper join less less_equal ljust lower lstrip mod multiply not_equal partition replace
        rfind rindex rjust rpartition rsplit rstrip split splitlines startswith str_len strip
        swapcase title translate upper zfill _join _rsplit _split _splitlines
    """,
    fft="fftshift ifftshift",
    linalg="""
        cond cross det eig eigvals inv lstsq matmul matrix_norm multi_dot norm outer qr slogdet
        solve svdvals tensordot tensorinv tensorsolve vecdot vector_norm
    """,
    polynomial="polygrid2d polyval2d polyvalnd",
    recfunctions="append_fields rec_append_fields",
    scimath="arccos arcsin arctanh log log10 log2 logn power sqrt",
)

# Functions that return a view where they can, or an empty result, and then read nothing. Otherwise
# they read all of each array, or what their rule says if they have one.
VIEW_OR_COPY = _CONVERT | names(
    numpy="""
        around asfarray astype diag diff ediff1d einsum ix_ meshgrid polyder ravel reshape round
        round_ tile unpackbits unstack
    """,
    ndarray="conj conjugate",
    linalg="matrix_power",
    recfunctions="""
        merge_arrays repack_fields stack_arrays structured_to_unstructured
        unstructured_to_structured
    """,
)

# Functions that use only the shape and dtype of their first argument, or make a view of it.
FIRST_UNTOUCHED = names(
    numpy="""
        array_split broadcast_to can_cast diag_indices_from diagonal dsplit empty_like expand_dims
        flip fliplr flipud full_like hsplit imag iscomplexobj isrealobj matrix_transpose moveaxis
        ndim ones_like real rollaxis rot90 shape size split squeeze swapaxes transpose
        tril_indices_from triu_indices_from vsplit zeros_like
    """,
    linalg="diagonal matrix_transpose",
    recfunctions="rename_fields",
    stride_tricks="sliding_window_view",
)

# Functions that use only the shape and dtype of every argument, or make views of them.
ALL_UNTOUCHED = names(
    numpy="""
        atleast_1d atleast_2d atleast_3d broadcast_arrays common_type einsum_path may_share_memory
        result_type shares_memory
    """
)

# Functions that read some of the fields or records of their arrays.
READ_SOME = names(
    recfunctions="drop_fields find_duplicates join_by rec_drop_fields rec_join require_fields"
)

# Functions that only pass views of their arrays to a callback, which is their first argument.
CALL_BACK = names(numpy="apply_along_axis apply_over_axes", recfunctions="apply_along_fields")

# The positional parameters of the C functions that have no signature in some NumPy versions, and of
# the methods whose parameters differ from those of the function with the same name.
PARAMETERS = {
    "numpy.busday_count": "begindates enddates weekmask holidays busdaycal out",
    "numpy.busday_offset": "dates offsets roll weekmask holidays busdaycal out",
    "numpy.can_cast": "from_",
    "numpy.concatenate": "arrays axis out",
    "numpy.copyto": "dst src casting where",
    "numpy.dot": "a b out",
    "numpy.empty_like": "prototype",
    "numpy.is_busday": "dates weekmask holidays busdaycal out",
    "numpy.min_scalar_type": "a",
    "numpy.putmask": "a mask values",
    "numpy.unpackbits": "a axis count",
    "numpy.where": "condition x y",
    "ndarray.byteswap": "a inplace",
    "ndarray.choose": "a",
    "ndarray.compress": "a condition axis out",
    "ndarray.conj": "a out",
    "ndarray.conjugate": "a out",
    "ndarray.put": "a indices values mode",
}
