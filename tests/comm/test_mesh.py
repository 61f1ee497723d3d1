import numpy as np
import pytest
from mpi4py import MPI

import distarray as da
from tests.harness import line, plane

WORLD = MPI.COMM_WORLD


def test_shape_names_and_sub_meshes():
    mesh = plane()
    assert (mesh.size, mesh.rank, mesh.names) == (WORLD.size, WORLD.rank, ("dp", "tp"))
    assert mesh.coordinate == divmod(WORLD.rank, mesh.shape[1])
    for dim, name in enumerate(mesh.names):
        assert (mesh[name].shape, mesh[name].rank) == ((mesh.shape[dim],), mesh.coordinate[dim])
        assert mesh[dim] == mesh[name] != mesh
    first = WORLD.rank - mesh.coordinate[1]
    assert mesh["tp"].collective.all_gather_objects(WORLD.rank) == list(
        range(first, first + mesh.shape[1])
    )
    cube = da.DeviceMesh((1, *mesh.shape), ("pp", "dp", "tp"))
    assert cube["dp", "tp"]["tp"] == cube["tp"]


def test_with_changes_the_default():
    with plane():
        assert da.zeros(4).mesh is plane()
    assert da.default_mesh() == line()


@pytest.mark.parametrize(
    "arguments", [(99,), ((-1, -1),), ((0, -1),), ((),), ((-1, 1), "a"), ((-1, 1), ("a", "a"))]
)
def test_a_mesh_that_does_not_fit_is_refused(arguments):
    with pytest.raises(da.MeshError, match="mesh of shape"):
        da.DeviceMesh(*arguments)


def test_unknown_dimensions_and_communicators_are_refused():
    with pytest.raises(KeyError, match="no dimension 'pp'"):
        plane()["pp"]
    with pytest.raises(da.MeshError, match="intracommunicator"):
        da.DeviceMesh(comm=MPI.COMM_NULL)


def test_meshes_leak_no_communicators():
    for number in range(4200):  # Of each kind, more than MPICH has communicators.
        comm = MPI.COMM_SELF.Dup() if number % 2 else None
        mesh = da.DeviceMesh((-1, 1), ("a", f"b{number}"), comm=comm)
        if comm:
            comm.Free()
    assert da.ones(3, mesh=mesh).sum() == 3


def test_on_root_shares_its_result_or_exception():
    calls = []
    assert da.on_root(lambda x: calls.append(x) or WORLD.rank + x, 5) == 5
    assert calls == [5] * (WORLD.rank == 0)
    with pytest.raises(FileNotFoundError, match="missing"):
        da.on_root(open, "missing")


def test_forbidding_raises_on_all_ranks_even_those_with_nothing_to_send():
    x = da.arange(8.0)
    if WORLD.size > 1:
        with (
            da.forbid_communication(),
            pytest.raises(da.CommunicationForbiddenError, match="setitem"),
        ):
            x[0, ...] = x[7, ...]
    assert x.sum() == 28


def test_a_trace_names_operation_and_line():
    x = da.ones((8, 3))
    with da.trace_communication() as trace:
        x.sum(0)
        np.max(x)
        x[1:] + x[:-1]
    if WORLD.size == 1:
        assert trace.events == []
        return
    assert [(e.operation, e.collective) for e in trace.events] == [
        ("sum", "all_reduce"),
        ("max", "all_reduce"),
        ("add", "send_receive"),
    ]
    assert trace.events[0].location.startswith("test_mesh.py:")
    assert (trace.events[0].bytes_sent, trace.events[0].bytes_received) == (24, 24)
    assert "send_receive" in str(trace)
