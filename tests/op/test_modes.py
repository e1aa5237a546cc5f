import threading

import pytest

import c10


class Log(c10.DispatchMode):
    def __init__(self):
        self.names = []

    def dispatch(self, op, args):
        self.names.append(op.name)
        return op.apply(args)


def test_it_sees_forward_and_backward_ops_by_their_names():
    x, weight = c10.ones(2, 3), c10.ones(4, 3, requires_grad=True)
    with Log() as forward:
        loss = c10.nn.functional.linear(x + x, weight).relu().sum()
    with Log() as backward:
        loss.backward()
    assert forward.names == ["add", "linear", "relu", "sum"]
    assert {"mm", "matmul"} & set(backward.names)
    assert weight.grad.tolist() == [[4] * 3] * 4


def test_it_may_change_results_and_nests():
    class AddMultiplies(c10.DispatchMode):
        def dispatch(self, op, args):
            return (c10.mul if op is c10.add else op).apply(args)

    x = c10.tensor(3.0)
    with Log() as outer, AddMultiplies():
        y = x + x
    assert (y.item(), outer.names, (x + x).item()) == (9, ["mul"], 6)


def test_it_belongs_to_its_thread_and_survives_errors():
    x = c10.ones(2)
    with Log() as log:
        thread = threading.Thread(target=x.exp)
        thread.start()
        thread.join()
        with pytest.raises(RuntimeError):
            x + c10.ones(3)
        x.sin()
    assert log.names == ["ones", "add", "sin"]


def test_it_sees_ops_that_are_put_off():
    x = c10.ones(2, device="lazy", requires_grad=True)
    with Log() as log:
        loss = (x * 3).sum()
    loss.backward()
    assert log.names == ["mul", "sum"] and x.grad.tolist() == [3, 3]
