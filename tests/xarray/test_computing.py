import numpy as np
import pytest
import scipy.ndimage
import scipy.signal
import xarray as xr

import distarray as da
from tests.harness import line, place
from tests.xarray.weather import assert_alike, distributed, is_sharded, weather

PLAIN = weather()
NAMES = {"np": np, "xr": xr, "signal": scipy.signal, "ndimage": scipy.ndimage}
NAMES |= {"p": lambda *values: xr.DataArray(np.array(values), dims="p")}
pytestmark = pytest.mark.filterwarnings("ignore:(Degrees of freedom|All-NaN|Mean of empty)")


def run(source, dataset):
    return eval(source, {**NAMES, "ds": dataset, "a": dataset.heat})


def check(source, layouts=("rows", "columns"), plain=PLAIN, events=None):
    expected = run(source, plain)
    for layout in layouts:
        dataset = distributed(plain, layout)
        with da.config.override(gather_limit=0), da.trace_communication() as trace:
            result = run(source, dataset)
        assert events is None or len(trace.events) <= events, str(trace)
        assert_alike(result, expected)
        heat = getattr(result, "heat", result)
        assert not isinstance(heat, xr.DataArray) or heat.ndim < 3 or is_sharded(heat)


@pytest.mark.parametrize(
    "source",
    [
        "a.isel(lat=p(0, 7, -1), lon=p(1, 2, 5))",
        "a.isel(time=p(0, 99), lon=p(1, 2))",
        "ds.sel(lat=p(-69, 12), lon=p(10, 290), method='nearest')",
        "a.isel(time=[5, 1], lat=3, lon=[True, False] * 3)",
        "a.drop_vars('time').isel(time=a.fillna(0).argmax('time'))",
        "a.idxmax('time')",
        "a.idxmin('lat')",
        "ds[['heat', 'series']].idxmax('time')",
        "a.sel(time=ds.series.idxmax())",
        "ds.isel(a.argmax(...))",
        "a[ds.series.argmax('time').data]",
        "a.isel(lat=a.fillna(0).argmax('lat'))",
        "a.quantile(0.5)",
        "a.interp(lat=np.linspace(-80, 60, 11))",
        "a.interp(time=a.time[:-1] + np.timedelta64(1, 'D'))",
        "a.fillna(0).interp(lat=p(1.0, 20), lon=p(5.0, 100))",
        "a.fillna(0).interp(lon=[30, 40], method='cubic')",
        "a.interpolate_na('time')",
        "a.interpolate_na('lon', limit=1, method='nearest')",
        "xr.apply_ufunc(signal.detrend, a.fillna(280), input_core_dims=[['time']],"
        " output_core_dims=[['time']], dask='parallelized')",
        "xr.apply_ufunc(signal.detrend, a.fillna(280).isel(lon=[0, 5]), input_core_dims=[['lat']],"
        " output_core_dims=[['lat']], dask='parallelized')",
        "xr.apply_ufunc(lambda y, x: np.polyfit(x, y, 1), a.fillna(280), a.lon,"
        " input_core_dims=[['lon']] * 2, output_core_dims=[['degree']], vectorize=True)",
        "xr.apply_ufunc(lambda x: np.divmod(np.asarray(x), 7), a, output_core_dims=[[], []],"
        " dask='parallelized')[1]",
        "xr.apply_ufunc(lambda x: x - np.nanmean(x), a, input_core_dims=[['lon']],"
        " output_core_dims=[['lon']])",
    ],
)
def test_nothing_is_gathered(source):
    check(source)


@pytest.mark.parametrize(
    "source",
    [
        "xr.apply_ufunc(lambda x: np.asarray(x).cumsum(0), a.fillna(0))",
        # All is zero but for one element, at the edge of a block on 2, 3 and 4 ranks.
        *[
            "xr.apply_ufunc(lambda x: ndimage.maximum_filter(np.asarray(x), 3),"
            f" xr.zeros_like(a) + (a.time == a.time[{step}]) * (a.lat == 10) * (a.lon == 60))"
            for step in (39, 59)
        ],
        "xr.apply_ufunc(ndimage.binary_fill_holes, a.isel(lon=0) > 275)",
        "xr.apply_ufunc(lambda x: np.frombuffer(memoryview(x), 'f4').reshape(x.shape), a)",
        "a.fillna(0).groupby('time.month').reduce(lambda x, axis: x.sum(axis) / x.sum())",
        "ds[['count']].resample(time='QS').reduce(lambda x, axis: x.max(axis) - x.mean())",
        "a.fillna(0).resample(time='YS').reduce(np.sum, where=np.arange(8)[:, None] < 3)",
        "a.groupby_bins(ds.series, [0, 0.5, 1]).mean()",
        "a.groupby(ds.land).mean()",
        "ds.series.interpolate_na('time')",
    ],
)
@pytest.mark.filterwarnings("ignore::distarray.GatherWarning")
def test_what_needs_the_whole_of_an_array_gets_it(source):
    assert_alike(run(source, distributed(PLAIN)), run(source, PLAIN))


def test_an_undeclared_function_is_called_once_and_never_on_blocks():
    a, shapes = distributed(PLAIN).heat, []

    def look(x):
        shapes.append(x.shape)
        return np.asarray(x)

    if line().size > 1:
        with (
            da.config.override(gather_limit=0),
            pytest.raises(da.GatherLimitError, match="dask='parallelized'"),
        ):
            xr.apply_ufunc(look, a)
        assert shapes == [a.shape]


@pytest.mark.parametrize("cores", [[], ["lon"]])
@pytest.mark.parametrize("first", [0.5, -1])
def test_the_first_result_of_all_sets_the_dtype_of_vectorize(first, cores):
    values = np.array([first, 0.5, -1, -1, -1, 2.5])[:, None] * np.ones(2)
    results = [
        xr.apply_ufunc(
            lambda v: max(0, np.max(v)),
            xr.DataArray(data, dims=("time", "lon")),
            input_core_dims=[cores],
            vectorize=True,
        )
        for data in (da.distribute(values), values)
    ]
    assert_alike(*results)


def test_idxmax_of_another_calendar():
    plain = weather(12, "360_day").heat.fillna(0)
    got = plain.copy(data=da.distribute(plain.values)).idxmax("time")
    xr.testing.assert_identical(got, plain.idxmax("time"))


@pytest.mark.parametrize("limit", [None, 1])
@pytest.mark.parametrize("method", ["ffill", "bfill"])
def test_filling(method, limit):
    for name, dim in [("heat", "time"), ("heat", "lon"), ("series", "time")]:
        lines = PLAIN[name].transpose(dim, ...)
        table = xr.DataArray(lines.values.reshape(len(lines), -1)).to_pandas()
        values = getattr(table, method)(limit=limit).values.reshape(lines.shape)
        with da.config.override(gather_limit=0):
            got = getattr(distributed(PLAIN)[name], method)(dim, limit)
        assert is_sharded(got)
        assert_alike(got, lines.copy(data=values).transpose(*got.dims))


@pytest.mark.parametrize(
    "statement",
    [
        "a[dict(time=[0, 99], lon=[0, 2])] = 1",
        "a[dict(time=[70, 3], lat=2, lon=[0, 2, 1])] = np.arange(6).reshape(2, 3)",
        "a[dict(time=3, lon=[4, 2])] = np.arange(2)",
        "a.loc[dict(lat=[-70, 70], lon=[60, 0])] = a.mean(['lat', 'lon'])",
        "a[dict(time=p(0, 99), lon=p(1, 2))] = p(5, 6)",
        "a[dict(lat=p(0, 7), lon=p(1, 2))] += 1",
    ],
)
def test_assignment(statement):
    expected, actual = PLAIN.heat.copy(), distributed(PLAIN).heat
    for a in (expected, actual):
        exec(statement, {**NAMES, "a": a})
    assert_alike(actual, expected)


@pytest.mark.parametrize(
    "source",
    [
        "a.groupby('time.month').mean()",
        "a.groupby('time.season').std(ddof=1, keep_attrs=False)",
        "a.groupby('time.dayofyear').median(['time', 'lat'])",
        "a.groupby('time.month').max(...)",
        "a.groupby('time.month').quantile([0.1, 0.5])",
        "a.T.groupby('time.year').first()",
        "a.groupby(['time.year', 'time.month']).sum(min_count=1)",
        "a.groupby_bins('lat', [-60, 0, 1, 60]).count()",
        "a.resample(time='MS').mean()",
        "a.resample(time='10YS').min()",
        "a.resample(time='2D').mean()",
        "a.resample(time='QS').quantile(0.5)",
        "a.resample(time='MS').reduce(np.ptp)",
        "ds.series.resample(time='MS').sum()",
    ],
)
def test_groups_take_a_handful_of_collectives(source):
    check(source, events=6)


@pytest.mark.parametrize(
    "source",
    [
        "ds.groupby('time.month').mean()",
        "ds.assign(note=ds.time.astype(str)).resample(time='QS').std()",
        "ds.drop_vars('land').resample(time='YS').last()",
        "ds[['heat', 'count']].groupby('time.year').quantile([0.5])",
        "ds.series.groupby('time.month').mean()",
        "ds.series.resample(time='10YS').mean()",
        "a.groupby('zone').mean()",
        "a.groupby('time.year').cumsum()",
        "a.groupby('time.year').mean('lat')",
        "a.groupby('time.month') - a.groupby('time.month').mean()",
    ],
)
@pytest.mark.thorough
def test_other_groupings(source):
    check(source)


@pytest.mark.parametrize("layout", ["uneven", "reversed", "owner", "grid", "half", "boxes"])
@pytest.mark.thorough
def test_groups_on_any_layout(layout):
    for source in ("a.resample(time='QS').mean()", "a.groupby('time.season').mean()"):
        assert_alike(run(source, distributed(PLAIN, layout)), run(source, PLAIN))


def test_resampling_moves_only_the_groups_that_are_cut():
    a = distributed(PLAIN).heat
    with da.trace_communication() as trace:
        a.resample(time="MS").mean()
    assert trace.bytes_received <= 7 * a[0].nbytes * (line().size > 1)


@pytest.mark.parametrize("layout", ["rows", "replicated"])
@pytest.mark.parametrize(
    "source",
    [
        "a[3] += 1",
        "e[...] = 7",
        "e += 1; e *= 2",
        "a[3] = 100",
        "a += 1",
        "a[0], a[7] = a[7], a[0]",
        "e = e.copy(); e[...] = 7",
        "e = a.mean(); e[...] = 7",
        "e = a.sum(); e.data = a.data.max(); e[...] += 1",
    ],
)
def test_a_picked_element_is_a_view(source, layout):
    def outcome(x):
        a = xr.DataArray(x, dims="x")
        exec(source, names := {"a": a, "e": a[3]})
        return a.values.tolist(), float(names["e"])

    assert outcome(place(np.arange(8.0), layout)) == outcome(np.arange(8.0))


def test_a_picked_element_can_be_read_by_one_rank():
    e = xr.DataArray(da.arange(8.0))[7]
    with da.forbid_communication():
        assert float(e) == 7
