import json

import pytest

import c10
from c10.profiler import profile, record_function


def test_calls_bytes_and_time():
    x = c10.ones(10, 10)
    with profile() as recorded:
        with record_function("block"):
            y = x + x + x
        y.t().mul_(2)
    totals = {total.name: total for total in recorded.totals()}
    assert {name: (total.calls, total.nbytes) for name, total in totals.items()} == {
        "add": (2, 800),
        "block": (1, 800),
        "t": (1, 0),
        "mul_": (1, 0),
    }
    assert totals["block"].time_ns >= totals["add"].time_ns > 0
    header, first = recorded.table(sort_by="calls", row_limit=1).splitlines()
    assert header.split()[:2] == ["op", "calls"] and first.split()[:2] == ["add", "2"]
    with pytest.raises(ValueError, match="sort by"):
        recorded.table(sort_by="colour")


def test_chrome_trace(tmp_path):
    with profile() as recorded:
        c10.ones(2, 3).exp()
    recorded.export_chrome_trace(tmp_path / "trace.json")
    first, second = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert (second["name"], second["ph"], second["args"]["shapes"]) == ("exp", "X", [[2, 3]])
    assert second["ts"] >= first["ts"] + first["dur"]


def test_an_empty_profile_and_a_label_outside_any():
    with record_function("unseen"), profile() as recorded:
        pass
    assert len(recorded.table().splitlines()) == 1
