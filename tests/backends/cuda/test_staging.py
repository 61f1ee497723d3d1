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


def test_arrays_on_streams_of_their_own_share_no_halo(cupy):
    plains = [sample(400 * line().size, 128, seed=k) for k in (0, 1)]
    arrays = [place(plain, "rows") for plain in plains]
    line()._backend.synchronize()
    streams = [cupy.cuda.Stream(non_blocking=True) for _ in arrays]
    for plain, x, stream in [*zip(plains, arrays, streams)] * 3:
        with stream:
            for u in (plain, x):
                u[1:-1] = 0.5 * (u[:-2] + u[2:])
            x.to_local()  # This runs the queue, without a wait for the stream.
    cupy.cuda.Device().synchronize()
    assert_same(arrays, plains)


class Noting:
    """A communicator whose transfers show among the device's work."""

    def __init__(self, comm, device):
        self.comm, self.device = comm, device

    def __getattr__(self, name):
        method = getattr(self.comm, name)
        if name not in ("Isend", "Alltoallv", "Allreduce", "Bcast"):
            return method
        return lambda *args: (self.device.note("send"), method(*args))[1]


@pytest.mark.parametrize(
    "call", ["all_reduce(x)", "broadcast(x)", "all_to_all(y, x)", "all_gather(y, x[0])"]
)
def test_staging_copies_while_it_sends_and_a_cuda_aware_mpi_gets_whole_messages(
    cupy, device, monkeypatch, call
):
    group = line().collective
    if group.world_size != 2:
        pytest.skip("needs 2 ranks")
    x, y = (cupy.ones((2, 1 << 21)) for _ in range(2))  # Four rounds.
    monkeypatch.setattr(group._transport, "comm", Noting(group._transport.comm, device))
    with device.watching() as activity:
        eval(f"group.{call}", {"group": group, "x": x, "y": y})
    steps = "".join([kind[0] for kind, _ in activity.log if kind not in ("launch", "copy")])
    if line()._backend.support.direct:
        assert steps == "ws"
    elif call.startswith("all"):
        # The next download and the last upload are under way during each send.
        assert steps == "ddwsu" + "dwsu" * 2 + "wsu"
    else:
        assert steps == ("su" * 4 if group.rank else "ddws" + "dws" * 2 + "ws")
    assert float(x[1, -1]) == (2 if "reduce" in call else 1)
