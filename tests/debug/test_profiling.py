import json
import sys
import time
from functools import partial
from types import FunctionType

import numpy as np
import pytest

import distarray as da
from distarray.debug import recording
from distarray.debug.costs import lines_of, remedies
from distarray.debug.recording import Record, Tally
from distarray.debug.reports import best_changes
from distarray.graph import backlog, nodes, queue, steps


def by_source(profile):
    return {line.source.partition("# ")[2]: line for line in profile.lines}


def smooth(u):
    return u[1:] + u[:-1]  # halo


@pytest.mark.host_only
def test_lines_are_the_users_and_count_what_they_cause(mpi_tmp_path):
    x, tracer = da.ones((64, 8)), sys.gettrace()
    with da.profile(mpi_tmp_path / "timeline.json") as p:
        for _ in range(3):
            smooth(x)
        np.asarray(x)  # gather
        json.dumps({"a": [1]}, indent=1), time.sleep(0.001)  # library
    lines, ranks = by_source(p), x.mesh.size
    assert {line.filename for line in p.lines} == {__file__} and sys.gettrace() is tracer
    assert (lines["halo"].runs, lines["halo"].bytes_sent) == (3, 3 * 64 * (ranks - 1))
    assert [name for name, line in lines.items() if line.gathers] == ["gather"]
    assert lines["halo"].computing > 0 == lines["library"].computing
    assert lines["library"].repeated > 0 < lines["library"].peak_bytes
    assert len(p.advice) == 3 and str(p).endswith(p.advice[2])
    events = json.loads((mpi_tmp_path / "timeline.json").read_text())["traceEvents"]
    rows = [event["args"]["name"] for event in events if event["ph"] == "M"]
    assert rows == [f"rank {rank}" for rank in range(ranks)]
    spans = [event for event in events if event["name"] == lines["library"].location]
    assert [event["tid"] for event in spans] == list(range(ranks))


@pytest.mark.host_only
@pytest.mark.parametrize("in_sweeps", [False, True])
def test_deferred_work_is_charged_to_the_line_that_asked_for_it(in_sweeps, monkeypatch):
    clock, run = [0.0], steps.Launch.__call__

    def a_second_long(self, *args):
        clock[0] += 1
        return run(self, *args)

    x = da.ones(200_000 * da.default_mesh().size)
    da.synchronize()
    nodes.forget()
    no_ones = FunctionType(a_second_long.__code__, {}, closure=a_second_long.__closure__)
    monkeypatch.setattr(steps.Launch, "__call__", no_ones)
    monkeypatch.setattr(backlog, "large", 1 if in_sweeps else 1 << 40)
    monkeypatch.setattr(backlog, "slab", 1 << 40)
    for module in (recording, queue, backlog):
        monkeypatch.setattr(module, "perf_counter", partial(clock.__getitem__, 0))
    with da.config.override(defer=True), np.errstate(all="ignore"), da.profile() as p:
        y = x + 1  # first
        y = y * y + x  # second
        da.synchronize()  # waits
        x += y  # last
    times = {name: line.computing for name, line in by_source(p).items() if name}
    assert times == pytest.approx({"first": 1 / 3, "second": 2 / 3, "waits": 0, "last": 1})


def test_a_timeline_that_cannot_be_written_is_refused_first(mpi_tmp_path):
    with pytest.raises(FileNotFoundError), da.profile(mpi_tmp_path / "no" / "timeline.json"):
        pytest.fail("the work has begun")


def test_waiting_is_what_the_last_rank_to_come_does_not_spend():
    uneven, total, records = ("job.py", 1), ("job.py", 2), []
    for computing, in_collective in [(1.0, 4.5), (5.0, 0.5)]:
        tallies = {uneven: Tally([computing, 0, 0]), total: Tally([0, in_collective, 0], 1, 1, 8)}
        records.append(Record(tallies, {((0, 1), 7): (total, in_collective)}))
    first, second = lines = lines_of(records)
    assert (first.computing, first.imbalance) == (3, 2)
    assert (second.communicating, second.waiting) == (0.5, 2)
    advice = best_changes(lines, lambda line: remedies(line, 2))
    assert advice[0].startswith("job.py:1 (up to 2 s): some ranks hold more")


@pytest.mark.host_only
def test_the_calls_of_a_loop_count_as_replayed():
    x = da.ones(50_000 * da.default_mesh().size)
    with da.config.override(defer=True), da.profile() as p:
        for _ in range(50):
            x += 1  # repeats
            da.synchronize()
    line = by_source(p)["repeats"]
    assert line.replayed > 9 * line.planned and "%" in str(p)
