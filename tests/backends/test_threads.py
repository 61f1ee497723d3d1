from distarray.backends import headroom, threads
from distarray.backends.threads import Affinity, fair_thread_count


def affinities(host, ranks, cores):
    return [Affinity(host, frozenset(cores), 1, False)] * ranks


def test_the_most_crowded_node_sets_the_thread_count():
    assert fair_thread_count(affinities("a", 2, range(16)) + affinities("b", 4, range(12))) == 3
    assert fair_thread_count(affinities("a", 1, range(4)) + affinities("a", 1, range(4, 8))) == 4
    assert fair_thread_count(affinities("a", 4, range(2))) == 1


def test_hyperthreads_are_not_cores(tmp_path, monkeypatch):
    for k in range(8):
        (folder := tmp_path / f"cpu{k}/topology").mkdir(parents=True)
        (folder / "thread_siblings_list").write_text(f"{k % 4},{k % 4 + 4}\n")
    monkeypatch.setattr(threads, "_CPUS", tmp_path)
    assert [threads._hyperthreads(cores) for cores in (range(8), range(4), [9])] == [2, 1, 1]
    assert fair_thread_count([Affinity("a", frozenset(range(8)), 1, False, 2)] * 2) == 2


def test_a_quota_of_processor_time_is_shared(tmp_path, monkeypatch):
    files = {
        "self/cgroup": "0::/job/step\n3:cpu,cpuacct:/old\n",
        "job/step/cpu.max": "max 100000\n",
        "job/cpu.max": "650000 100000\n",
        "cpu,cpuacct/old/cpu.cfs_quota_us": "-1\n",
        "cpu,cpuacct/old/cpu.cfs_period_us": "100000\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(headroom, "_PROC", tmp_path)
    monkeypatch.setattr(headroom, "_GROUPS", tmp_path)
    assert headroom.cpu_quota() == 6.5
    (tmp_path / "cpu,cpuacct/old/cpu.cfs_quota_us").write_text("400000\n")
    assert headroom.cpu_quota() == 4
    assert fair_thread_count([Affinity("a", frozenset(range(64)), 1, False, 1, 6.5)] * 2) == 3
