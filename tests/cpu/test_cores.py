import math

import pytest

from c10.cpu import cores


@pytest.mark.parametrize(
    ("membership", "files", "quota"),
    [
        ("0::/", {}, math.inf),
        ("0::/", {"cpu.max": "max 100000"}, math.inf),
        ("0::/hidden/by/the/container", {"cpu.max": "150000 100000"}, 1.5),
        ("0::/a/b", {"a/cpu.max": "200000 100000", "a/b/cpu.max": "400000 100000"}, 2),
        ("3:cpu,cpuacct:/a", {"cpu/a/cpu.cfs_quota_us": "30", "cpu/a/cpu.cfs_period_us": "10"}, 3),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "10"}, math.inf),
    ],
)
def test_cgroup_quota(tmp_path, membership, files, quota):
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cores.cgroup_quota(str(tmp_path), str(tmp_path / "membership")) == quota


def test_omp_num_threads_only_lowers_the_default(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.delenv("MKL_NUM_THREADS", raising=False)
    available = cores.default_thread_count()
    expected = {"1": 1, "1,4": 1, "100000": available, "0": available, "many": available}
    for value, count in expected.items():
        monkeypatch.setenv("OMP_NUM_THREADS", value)
        assert cores.default_thread_count() == count


def test_mkl_num_threads_comes_first(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "64")
    monkeypatch.setenv("MKL_NUM_THREADS", "1")
    assert cores.default_thread_count() == 1


def test_a_fraction_of_a_core_is_one_thread(monkeypatch):
    monkeypatch.setattr(cores, "cgroup_quota", lambda: 0.2)
    assert cores.default_thread_count() == 1
