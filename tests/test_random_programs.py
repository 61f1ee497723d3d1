"""Random programs give NumPy's answers, whatever is deferred and whatever each rank keeps.

Every rank draws the same program. DISTARRAY_TEST_SEED is the number of the first, and
DISTARRAY_TEST_PROGRAMS how many run; with DISTARRAY_TEST_SECONDS, as many as fit in that time. A
failure prints its program, which runs with the names of `program.NAMES`.
"""

import os
import time
from itertools import count
from random import Random

import pytest

import distarray as da
from distarray.backends import buffers, loops
from distarray.backends.llvm import launching
from distarray.graph import backlog, issuing, nodes, queue, tokens
from distarray.primitives.mapping import arithmetic
from distarray.primitives.reducing import folding
from distarray.primitives.selecting import small_tables
from tests.harness import line
from tests.random_programs.program import Program
from tests.random_programs.sweeping import SweepingWriter

SEED = int(os.environ.get("DISTARRAY_TEST_SEED", 0))
SECONDS = float(os.environ.get("DISTARRAY_TEST_SECONDS", 0))

EVERYTHING = "write view reshape move combine write reduce view rearrange write create"
EVERYTHING += " function verify"
ARITHMETIC = "chain chain chain update update update stencil stencil iterate total formula combine"
APART = "drop drop drop look look hold write_blocks plain adopt"
MIXES = [
    f"{EVERYTHING} drop look",
    f"{EVERYTHING} {ARITHMETIC} {APART}",
    f"{ARITHMETIC} {ARITHMETIC} {APART} view view reshape write create",
    f"{ARITHMETIC} drop drop drop view",
    "loop loop loop view hold look chain",
    "sweep view look write hold drop",
]


def shrink_thresholds(patch, rng):
    """Make tiny arrays take the paths of large ones. Returns what was chosen, in words."""
    backend, own = type(line()._backend), Random(rng.random() + line().rank)
    choices = [
        (da.config, "max_message_bytes", rng.choice([1 << 30, 1 << 30, 200])),
        (queue, "large", rng.choice([1, 1, 1, 1, 12, queue.large])),
        (backend, "tile_elements", tile := rng.choice([2, 7, 16, 1 << 16])),
        # A GPU always reduces in one window, and its kernels rely on that.
        (backend, "fold_elements", tile if line().device == "cpu" else backend.fold_elements),
        (arithmetic, "small", rng.choice([1, 1, 4, arithmetic.small])),
        (backlog, "large", rng.choice([1, 1, 64, backlog.large])),
        (loops, "NARROW", rng.choice([2, 2, loops.NARROW])),
        (small_tables, "SMALL_SHARE", rng.choice([1, 1, small_tables.SMALL_SHARE])),
        # The rest decide nothing that is sent, so ranks may differ in them.
        (backend, "chain_elements", own.choice([2, 5, 16, 1 << 14])),
        (launching, "eagerness", own.choice([launching.eagerness] * 15 + [1e12])),
        (nodes, "LONGEST", own.choice([2, 9, 512, 512])),
        (nodes, "LOOP_LENGTH", own.choice([1, 6, 32])),
        (issuing, "ORPHAN_BLOCKS", own.choice([0, 3])),
        (issuing, "ORPHAN_BYTES", own.choice([0, 1 << 23, 1 << 23])),
        (tokens, "_NOTABLE_BYTES", own.choice([0, 1 << 16])),
        (backlog, "slab", own.choice([8, 100, 1000])),
        (backlog, "_BAND_SHARE", own.choice([0, 2, 8])),
        (backlog, "_MOST_PASSES", own.choice([3, 24])),
        (buffers, "POOLED_BYTES", own.choice([16, 64, buffers.POOLED_BYTES])),
        (arithmetic, "warm_up", own.choice([0, 0, 0, 2, 32])),
        (queue, "patience", own.choice([0, 3, queue.patience, queue.patience])),
        (queue, "first_sight", own.choice([1, 1, queue.first_sight])),
    ]
    nodes.forget()
    folding._folder.cache_clear()
    for choice in choices:
        patch.setattr(*choice)
    return ", ".join(f"{name}={value}" for _, name, value in choices)


def run_program(seed):
    """Returns the number of its statements."""
    rng, program = Random(seed), Program()
    writer, steps = SweepingWriter(program, rng), rng.choice(MIXES).split()
    with pytest.MonkeyPatch.context() as patch:
        heading = f"# program {seed}, with {shrink_thresholds(patch, rng)}"
        try:
            writer.create()
            while not program.names:
                writer.create()
            for _ in range(rng.randint(3, 25)):
                getattr(writer, rng.choice(steps))()
            program.verify_all()
        except Exception as error:
            error.add_note("\n".join([heading, *program.statements]))
            raise
    return len(program.statements)


def test_random_programs_give_numpys_answers(request, monkeypatch):
    programs = 400 if request.config.getoption("--thorough") else 80
    programs = int(os.environ.get("DISTARRAY_TEST_PROGRAMS", programs))
    passes, statements, end = [], 0, time.monotonic() + SECONDS
    replayed = queue.state.replayed
    monkeypatch.setattr(queue, "observers", [lambda ops, _: passes.append(len(ops))])
    for done in count(1):
        statements += run_program(SEED + done - 1)
        over = time.monotonic() > end if SECONDS else done == programs
        if any(line().collective.all_gather_objects(over)):
            break
    da.print(f"{done} programs, {statements} statements, {len(passes)} deferred passes on rank 0")
    assert done < 20 or max(passes) > 8, "no chain was deferred"
    replayed = line().collective.all_gather_objects(queue.state.replayed - replayed)
    assert done < 20 or max(replayed) > statements, "no loop was replayed"
