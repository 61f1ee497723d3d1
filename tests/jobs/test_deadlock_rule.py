"""The deadlock rule on made-up reports. No MPI is involved."""

from hypothesis import given
from hypothesis import strategies as st

from distarray.supervision.deadlock import Report, abridged, describe_ranks, find_fault, name_ranks
from distarray.supervision.ledger import NUMBER, Ledger, ledgers

ALL, ROWS, COLUMNS = (0, 1, 2, 3), [(0, 1), (2, 3)], [(0, 2), (1, 3)]


def report(*calls, waiting=False, left=False):
    """The report of a rank that has entered `calls`, each a group and a collective's name."""
    books = {}
    for group, collective in calls:
        if group not in books:
            books[group] = Ledger(group)
        books[group].enter(None, collective, 8, None, None)
    ledgers.clear()
    entries = {group: ledger.snapshot() for group, ledger in books.items()}
    wait = (calls[-1][0], entries[calls[-1][0]][-1][NUMBER]) if waiting else None
    return Report(entries, "somewhere", wait, left)


def test_silent_and_running_ranks_prove_nothing():
    waiting = report((ALL, "sum"), (ALL, "max"), waiting=True)
    assert find_fault({0: waiting}) is None
    assert find_fault({0: waiting, 1: report((ALL, "sum"))}) is None


def test_a_rank_may_leave_once_it_has_entered_everything():
    root, sender = report((ALL, "gather"), waiting=True), report((ALL, "gather"), left=True)
    assert find_fault({0: root, 1: sender, 2: sender}) is None
    fault = find_fault({0: root, 1: sender, 2: report(left=True)})
    assert (fault.title, fault.involved) == ("deadlock", {0, 1, 2})


def test_a_rank_outside_the_group_may_leave():
    assert find_fault({0: report((ROWS[0], "sum"), waiting=True), 3: report(left=True)}) is None


def test_the_first_disagreement_is_shown():
    sides = [report((ALL, "same"), (ALL, name), (ALL, "later")) for name in ("sum", "max")]
    details = find_fault(dict(enumerate(sides))).details
    assert details[0].startswith("rank 0: entered sum")
    assert details[1].startswith("rank 1: entered max")


def test_a_disagreement_is_found_long_after_it_is_forgotten():
    sides = [report((ALL, name), *[(ALL, "later")] * 1000) for name in ("sum", "max")]
    fault = find_fault(dict(enumerate(sides)))
    assert fault.involved == {0, 1}
    assert not any("later" in line for line in fault.details)


def test_a_cycle_needs_every_link():
    groups = [ROWS[0], COLUMNS[1], COLUMNS[0], ROWS[1]]
    reports = {rank: report((group, "sum"), waiting=True) for rank, group in enumerate(groups)}
    assert find_fault(reports).involved == set(ALL)
    assert describe_ranks(reports)[1] == "rank 1: waiting somewhere, for rank 3"
    for rank in ALL:
        assert find_fault({**reports, rank: report()}) is None


@given(st.data())
def test_no_moment_of_a_correct_program_is_a_fault(data):
    call = st.tuples(st.sampled_from([ALL, *ROWS, *COLUMNS]), st.sampled_from(["sum", "max"]))
    program = data.draw(st.lists(call, max_size=12))
    reports = {}
    for rank in data.draw(st.sets(st.sampled_from(ALL))):
        own = [call for call in program if rank in call[0]]
        done = own[: data.draw(st.integers(0, len(own)))]
        waiting = bool(done) and data.draw(st.booleans())
        reports[rank] = report(*done, waiting=waiting, left=done == own and not waiting)
    assert find_fault(reports) is None


def test_long_runs_of_ranks_are_abridged():
    assert name_ranks([3]) == "rank 3"
    assert name_ranks([*range(4, 900), 1, 0]) == "ranks 0, 1, 4-899"


def test_even_groups_are_sent_as_ranges():
    assert abridged(tuple(range(3, 4096, 64))) == range(3, 4096, 64)
    for uneven in [(5,), (0, 1, 3), (2, 0, 1), (3, 1)]:
        assert tuple(abridged(uneven)) == uneven


def test_one_odd_rank_among_thousands_is_named():
    world = range(4096)
    usual, odd = (report(*[(world, "sum")] * 200, (world, name)) for name in ("sum", "max"))
    assert find_fault(dict.fromkeys(world, usual)) is None
    assert find_fault({**dict.fromkeys(world, usual), 77: odd}).details[1].startswith("rank 77:")
