from distarray.backends.threads import Affinity, fair_thread_count


def affinities(host, ranks, cores):
    return [Affinity(host, frozenset(cores), 1, False)] * ranks


def test_the_most_crowded_node_sets_the_thread_count():
    assert fair_thread_count(affinities("a", 2, range(16)) + affinities("b", 4, range(12))) == 3
    assert fair_thread_count(affinities("a", 1, range(4)) + affinities("a", 1, range(4, 8))) == 4
    assert fair_thread_count(affinities("a", 4, range(2))) == 1
