"""Where NVIDIA's compiler and libraries differ from NumPy. Most of this only a real GPU shows."""

import ml_dtypes
import numpy as np
import pytest

import distarray as da
from tests.harness import assert_same, line, place, sample

pytestmark = [pytest.mark.usefixtures("cupy"), pytest.mark.filterwarnings("ignore::RuntimeWarning")]


@pytest.mark.parametrize("rows", [8, 40_000])
@pytest.mark.parametrize("layout", ["rows", "replicated"])
def test_subnormals_are_not_flushed(layout, rows):
    def work(x):
        tiny = x * np.float32(1e-20) * np.float32(1e-20)
        return tiny, tiny > 0, tiny.astype(float), tiny.max(1), np.nonzero(tiny)[1], tiny.cumsum(1)

    plain = np.tile(np.arange(4, dtype="f4"), (rows, 1))
    assert_same(work(place(plain, layout)), work(plain), rtol=0)
    assert_same(np.log(np.exp(place(plain - 90, layout))), plain - 90, rtol=1e-5)


@pytest.mark.parametrize("rows", [8, 40_000])
@pytest.mark.parametrize("layout", ["rows", "replicated"])
@pytest.mark.parametrize("dtype", ["u1", "u2", "u4", "i1"])
def test_a_float_wraps_round_a_narrow_integer(dtype, layout, rows):
    plain = np.tile([-4.5, -1, 0.5, 300], (rows, 1))
    x, expected = place(plain, layout), plain.astype("i8").astype(dtype)
    assigned, copied = (np.zeros_like(x, dtype) for _ in range(2))
    assigned[...] = x
    np.copyto(copied, x, "unsafe")
    assert_same([x.astype(dtype), (x * 1).astype(dtype), assigned, copied], [expected] * 4)


def test_a_program_keeps_cupys_options_for_its_own_kernels(cupy, device):
    from tests.simulator import kernels

    x = cupy.ones(3, "f4")
    cupy.ElementwiseKernel("T x", "T y", "y = x * x + x", "theirs")(x)
    cupy.ElementwiseKernel("T x", "T y", "y = x * x + x", "distarray_ours")(x)
    theirs, ours = (kernel.options + ("-ftz=true",) for kernel in kernels.known[-2:])  # noqa: RUF005
    assert (theirs[-1], ours[-1]) == ("-ftz=true", "--fmad=false") and "--fmad=false" not in theirs


@pytest.mark.parametrize("copies", [1, 4000])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_results_that_are_whole_numbers_are_exact(dtype, copies):
    k = np.tile(np.arange(11 if dtype == "f4" else 23), copies)
    x = place(k.astype(dtype), "rows")
    tens, twos = (place(np.array([b**n for n in k.tolist()], dtype), "rows") for b in (10.0, 2.0))
    found = [10**x, 2**x, (-2) ** x, 2**-x, np.exp2(x), x**3.0, np.log10(tens), np.log2(twos)]
    found += [np.hypot(3 * x, 4 * x), np.float_power(2, x).astype(dtype)]
    found += [abs(3 * x + 4j * x), (x * x) ** (0.5 + 0 * x)]
    expected = [tens.to_numpy(), 2**k, (-2) ** k, 1 / 2**k, 2**k, k**3, k, k, 5 * k, 2**k, 5 * k, k]
    assert_same(found, [each.astype(dtype) for each in expected], rtol=0)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("layout", ["rows", "replicated"])
@pytest.mark.parametrize(
    "source",
    [
        "np.sort(a), np.argsort(a, stable=True), np.sort(a.reshape(-1, 4), None), (a.sort(), a)[1]",
        "np.unique(a, return_counts=True), np.isin(a[:9], a), np.lexsort([a, a > 0])",
        "np.median(a), np.nanmedian(a), np.nanquantile(a, 0.25), np.partition(a, 3)[3]",
    ],
)
def test_a_nan_with_the_sign_bit_sorts_last(source, layout, dtype):
    plain = sample(400).astype(dtype)
    plain[::7], plain[3::11] = -np.nan, np.nan
    ours, expected = (
        eval(source, {"np": np, "a": a}) for a in (place(plain, layout), plain.copy())
    )
    assert_same(ours, expected)


@pytest.mark.parametrize("shape", [(200, 200), (3000, 4, 4)])
def test_large_factorisations(shape):
    plain = np.random.default_rng(0).normal(size=shape)
    x = place(plain, "replicated")
    (u, s, vh), (w, v) = np.linalg.svd(x), np.linalg.eigh(x + x.mT)
    assert_same((u * s[..., None, :] @ vh, s), (plain, np.linalg.svdvals(plain)), rtol=1e-11)
    assert_same(v * w[..., None, :] @ v.mT, plain + plain.mT, rtol=1e-11)
    assert_same(np.linalg.eigvals(x), np.linalg.eigvals(plain), rtol=1e-11)
    for function in (np.linalg.pinv, np.linalg.inv, np.linalg.svdvals, np.linalg.slogdet):
        assert_same(function(x), function(plain), rtol=1e-7)
    x[0, 0] = np.nan
    with pytest.raises(np.linalg.LinAlgError):
        np.linalg.svd(x)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("layout", ["rows", "columns", "replicated"])
@pytest.mark.parametrize(
    "source",
    [
        "a @ b",
        "b.T @ a.T",
        "a[1:, ::2] @ b[::2, 1:]",
        "a[::-1, 3:] @ b[3:, :1]",
        "a[:1] @ np.broadcast_to(b[:1], b.shape)",
        "a.reshape(4, 6, -1) @ b",
        "np.matmul(a, b, out=np.zeros_like(a[:, :16]))",
    ],
)
def test_narrow_products_are_summed_in_single_precision(source, layout, dtype):
    a, b = (np.rint(sample(*shape, seed=k)) for k, shape in enumerate([(24, 5000), (5000, 16)]))
    a[0], b[:, 0] = 1, 1
    narrow = {"np": np, "a": a.astype(dtype), "b": b.astype(dtype)}
    expected = eval(source, {"np": np, "a": a, "b": b}).astype(eval(source, narrow).dtype)
    ours = eval(
        source, {"np": np, "a": place(narrow["a"], layout), "b": place(narrow["b"], layout)}
    )
    assert ours.dtype == expected.dtype
    assert_same(ours.astype(float), expected.astype(float), rtol=0)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_narrow_factors_reach_cublas_as_they_are(device, dtype):
    x, weight = (place(sample(n * line().size, 64).astype(dtype), "rows") for n in (8, 6))
    weight = weight.redistribute([da.Replicate()])
    for product in (lambda: x @ weight.T, lambda: da.nn.linear(x, weight)):
        with device.watching() as activity:
            product()
        assert activity.launches[0] == "gemm" and len(activity.launches) <= 2, activity.launches
