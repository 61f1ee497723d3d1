from distarray.backends.threads import Seat, fair_thread_count


def seats(host, ranks, cores):
    return [Seat(host, frozenset(cores), 1, False)] * ranks


def test_the_most_crowded_node_sets_the_thread_count():
    assert fair_thread_count(seats("a", 2, range(16)) + seats("b", 4, range(12))) == 3
    assert fair_thread_count(seats("a", 1, range(4)) + seats("a", 1, range(4, 8))) == 4
    assert fair_thread_count(seats("a", 4, range(2))) == 1
