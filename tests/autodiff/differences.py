"""Check a derivative against finite differences, and then on every awkward layout."""

import warnings

import numpy as np

import distarray as da
from distarray import nn
from distarray.arrays.nests import leaves, map_tree
from distarray.autodiff import vjp
from tests.harness import LAYOUTS, assert_same, chosen_layouts, line, place, sampled

METERED = ("rows", "columns", "uneven")


def noise(*shape, dtype=float, seed=0):
    """Values between 0.2 and 0.9 in size, with no ties."""
    rng = np.random.default_rng([seed, *shape])
    real, imag = rng.uniform(0.2, 0.9, (2, *shape)) * rng.choice([-1, 1], (2, *shape))
    return np.asarray(real + 1j * imag if np.dtype(dtype).kind == "c" else real, dtype)


def function_of(source, **names):
    """Statements over a, b, c and d, of which the last is the value."""
    *statements, value = source.split("; ")
    scope = {"np": np, "da": da, "nn": nn, **names}
    body = "".join(f"    {each}\n" for each in statements)
    exec(f"def f(a, b=None, c=None, d=None):\n{body}    return {value}", scope)
    return scope["f"]


def _inner(first, second):
    return sum((da.to_numpy(x) * da.to_numpy(y)).real.sum() for x, y in zip(first, second))


def _received(trace):
    return sum(line().collective.all_gather_objects(trace.bytes_received))


def check_derivative(f, *arrays, layouts=None, moves=0):
    """The pullback may move twice what `f` does, and more for each of `moves`."""
    expected = f(*[a.copy() for a in arrays])
    value, pullback = vjp(f, *arrays)
    assert_same(leaves(value), list(map(da.to_numpy, leaves(expected))), 1e-11)
    seeds = map_tree(lambda y: noise(*y.shape, dtype=y.dtype, seed=7), expected)
    slopes = pullback(seeds)
    assert [(g.shape, g.dtype) for g in slopes] == [(a.shape, a.dtype) for a in arrays]
    for k, a in enumerate(arrays):
        step = noise(*a.shape, dtype=a.dtype, seed=8 + k) * 1e-6
        up, down = (
            leaves(f(*[x + sign * step if j == k else x.copy() for j, x in enumerate(arrays)]))
            for sign in (1, -1)
        )
        change = (_inner(up, leaves(seeds)) - _inner(down, leaves(seeds))) / 2
        np.testing.assert_allclose(_inner([slopes[k]], [step]), change, rtol=1e-5, atol=1e-13)

    names = [name for name in layouts or LAYOUTS if name in chosen_layouts]
    combinations = [(name,) * len(arrays) for name in names]
    if len(arrays) > 1:
        combinations += [(None, *["rows"] * (len(arrays) - 1)), ("columns", None, "uneven", None)]
    for combination in sampled(combinations):
        try:
            _check_placed(f, arrays, combination, seeds, slopes, moves)
        except Exception as error:
            error.add_note(f"with layouts {combination} on {line().size} ranks")
            raise


def _check_placed(f, arrays, combination, seeds, slopes, moves):
    placed = [a if name is None else place(a, name) for a, name in zip(arrays, combination)]
    with warnings.catch_warnings(record=True) as gathers, da.trace_communication() as forward:
        warnings.simplefilter("always", da.GatherWarning)
        value, pullback = vjp(f, *placed)
    each = iter(leaves(value))

    def like_its_value(g):
        y = next(each)
        return da.distribute(g, y.mesh, y._layout.reduced) if isinstance(y, da.DistArray) else g

    given = map_tree(like_its_value, seeds)
    with warnings.catch_warnings(), da.trace_communication() as backward:
        warnings.simplefilter("ignore" if gathers else "error", da.GatherWarning)
        found = pullback(given)
    assert_same(found, [np.asarray(g) for g in slopes], 1e-9)
    assert_same(placed, list(arrays))
    for g, x in zip(found, placed):
        assert type(g) is type(x)
        assert not isinstance(x, da.DistArray) or g._layout is x._layout.reduced
    if len(set(combination)) == 1 and combination[0] in METERED:
        # Of arrays this small, a few rows at each seam are as much as the whole.
        moved = _received(forward)
        seams = (line().size - 1) * (moves + 2) if moved else moves * line().size / 2
        allowed = 2 * moved + seams * sum(a.nbytes for a in arrays)
        assert _received(backward) <= allowed + 48 * line().size ** 2, f"{forward}\n{backward}"
