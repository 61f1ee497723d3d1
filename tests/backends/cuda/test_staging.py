import numpy as np
import pytest

import distarray as da
from tests.harness import assert_same, line, place, sample

A = sample(24, 12)


@pytest.mark.parametrize("wait", [True, False])
@pytest.mark.parametrize("limit", [1 << 30, 200])
def test_a_message_is_staged_once_at_each_end_or_not_at_all(cupy, limit, wait):
    x = place(A, "rows")
    with da.config.override(max_message_bytes=limit), da.trace_communication() as trace:
        result = x.redistribute([da.Shard(1)], async_op=not wait).wait()
    moved = trace.bytes_sent + trace.bytes_received
    assert trace.bytes_staged == (0 if line()._backend.support.direct else moved)
    assert_same(result, A)


@pytest.mark.parametrize("op", ["sum", "max"])
def test_collectives_take_cupy_arrays_on_a_users_stream(cupy, op):
    group = line().collective
    everyones = np.stack([sample(50, seed=rank) for rank in range(group.world_size)])
    with cupy.cuda.Stream(non_blocking=True), da.config.override(max_message_bytes=64):
        mine = cupy.asarray(everyones[group.rank]) * 2
        gathered = cupy.empty(everyones.shape)
        group.all_gather(gathered, mine)
        group.all_reduce(mine, op)
        assert_same((gathered, mine), (2 * everyones, getattr(2 * everyones, op)(0)))
