"""What NumPy's functions and methods return for a `DistArray`, where that is not just another."""


def _each(names, value):
    return dict.fromkeys(names.split(), value)


ARRAY, ARRAYS = "DistArray", "tuple[DistArray, ...]"

RESULTS = {
    **_each("allclose array_equal array_equiv can_cast iscomplexobj isrealobj isscalar", "bool"),
    **_each("may_share_memory shares_memory", "bool"),
    **_each("array2string array_repr array_str", "str"),
    **_each("ndim size", "int"),
    **_each("copyto fill_diagonal place put put_along_axis putmask", "None"),
    **_each("array_split dsplit hsplit split vsplit", "list[DistArray]"),
    **_each("broadcast_arrays diag_indices_from histogram histogram2d ix_ lstsq", ARRAYS),
    **_each("meshgrid nonzero polydiv tril_indices_from triu_indices_from", ARRAYS),
    **_each("tril_indices triu_indices", ARRAYS),
    **_each("unravel_index unstack divmod frexp modf __divmod__ __rdivmod__", ARRAYS),
    **_each("min_scalar_type result_type", "np.dtype[Any]"),
    "shape": "tuple[int, ...]",
    # Named tuples, and results whose kind depends on the arguments.
    **_each("eig eigh qr slogdet svd unique_all unique_counts unique_inverse", "Any"),
    **_each("atleast_1d atleast_2d atleast_3d common_type einsum_path gradient", "Any"),
    **_each("histogramdd fromfunction ndenumerate nditer bmat item tolist poly roots", "Any"),
    **_each("load get_state", "Any"),
}

SWITCHES = {
    "average": "returned",
    "indices": "sparse",
    "intersect1d": "return_indices",
    "linspace": "retstep",
    "polyfit": "full cov",
    "unique": "return_index return_inverse return_counts",
}
"""The parameters that make a function return several arrays."""

OF_SEQUENCES = """
    block column_stack concat concatenate dstack hstack lexsort multi_dot ravel_multi_index select
    stack vstack
"""
"""Those whose first argument is a sequence of arrays."""

FIRST_OVERLOADS = {
    "einsum": ["(subscripts: str, first: DistArray, /, *rest: Any, **options: Any) -> DistArray"],
    "where": [
        f"(condition: DistArray, /) -> {ARRAYS}",
        "(condition: DistArray, x: Any, y: Any, /) -> DistArray",
    ],
    "apply_along_axis": [
        "(func1d: Any, axis: Any, arr: DistArray, *args: Any, **kwargs: Any) -> DistArray"
    ],
    "apply_over_axes": ["(func: Any, a: DistArray, axes: Any) -> DistArray"],
}
"""For those that follow no rule."""
