import itertools
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import c10
from c10.backend import Backend, find_backend, kernel_parameters, primitives

NAMES = (f"device{number}" for number in itertools.count())


class Remote(Backend):
    """Memory that c10 can't address: a list of byte values."""

    allocations = 0

    def allocate(self, nbytes):
        self.allocations += 1
        return [0] * nbytes

    def copy_in(self, buffer, start, data):
        buffer[start : start + len(data)] = data

    def copy_out(self, buffer, start, nbytes):
        return bytes(buffer[start : start + nbytes])


@pytest.fixture
def remote():
    return Remote(next(NAMES))


def run_python(program):
    path = f"import sys; sys.path[:] = {sys.path!r}\n"
    subprocess.run([sys.executable, "-c", path + textwrap.dedent(program)], check=True)


def test_at_most_forty_primitives_each_saying_what_its_kernel_takes():
    assert len(primitives()) <= 40, [op.name for op in primitives()]
    assert [op.name for op in primitives() if not kernel_parameters(op)] == []


def test_storage_alone_moves_tensors(remote):
    x = c10.arange(6).view(2, 3).to(remote.name)
    assert (x.device, x.type_id) == (c10.device(remote.name), remote.type_id)
    assert x.tolist() == [[0, 1, 2], [3, 4, 5]] and x[1, 1].item() == 4
    assert x.resize_(4, 3)[:2].tolist() == [[0, 1, 2], [3, 4, 5]]
    with pytest.raises(TypeError, match="CPU tensor"):
        x.numpy()


def test_a_result_that_a_definition_replaces_is_never_allocated(remote):
    remote.cpu_fallback = True
    x = c10.ones(3).to(remote.name)
    remote.allocations = 0
    assert (x > x).tolist() == [False] * 3
    assert remote.allocations == 1


def test_a_missing_kernel_names_the_line_that_adds_it(remote):
    x = c10.ones(3).to(remote.name)
    line = rf"find_backend\('{remote.name}'\).register\('exp', lambda out, input: \.\.\.\)"
    with pytest.raises(NotImplementedError, match=line):
        x.exp()


def test_the_cpu_fallback_is_opt_in_and_counted(remote):
    x = c10.arange(6.0).view(2, 3).to(remote.name)
    remote.cpu_fallback = True
    x[:, ::-2].add_(x[:, :2].exp().log())
    np.testing.assert_allclose(x.tolist(), [[1, 1, 2], [7, 4, 8]], atol=1e-6)
    assert remote.fallback_counts["exp"] == remote.fallback_counts["add"] == 1
    remote.cpu_fallback = False
    with pytest.raises(NotImplementedError):
        x.exp()


def test_draws_come_from_the_cpus_stream(remote):
    c10.manual_seed(3)
    expected = c10.rand(5).tolist()
    c10.manual_seed(3)
    assert c10.rand(5, device=remote.name).tolist() == expected
    assert sum(remote.fallback_counts.values()) == 1


def test_a_kernel_registers_under_the_name_of_the_first_release(remote):
    remote.register("higher_polygamma", lambda out, *operands: None)
    assert remote.type_id in c10.op.ops.polygamma_forward.kernels


def test_registration_is_checked_at_once(remote):
    with pytest.raises(ValueError, match="is it 'sigmoid'"):
        remote.register("sigmod", print)
    with pytest.raises(TypeError, match=r"kernel\(out, input, other\)"):
        remote.register("add", lambda a, b: a)
    with pytest.raises(TypeError, match="expected a function"):
        remote.register("add", 3)
    with pytest.raises(ValueError, match="the view"):
        remote.register("transpose", print)
    with pytest.raises(ValueError, match="expected 'add'"):
        remote.register("add_", print)
    assert remote.type_id not in c10.add.kernels


def test_declarations_are_checked(remote):
    for name in (remote.name, "cpu", "meta"):
        with pytest.raises(RuntimeError, match="taken"):
            Remote(name)
    with pytest.raises(TypeError, match="have a name"):
        Remote()
    with pytest.raises(RuntimeError, match=r"one of .*cpu.*got 'nowhere'"):
        c10.ones(1, device="nowhere")
    narrow = Remote(next(NAMES), dtypes=[c10.float32])
    with pytest.raises(TypeError, match=r"got c10\.int64"):
        c10.empty(1, dtype=c10.int64, device=narrow.name)


def test_devices_do_not_mix_except_for_cpu_scalars(remote):
    remote.cpu_fallback = True
    x = c10.ones(2, 2, device=remote.name)
    assert (x + c10.tensor(2.0)).tolist() == [[3, 3], [3, 3]]
    for op in (c10.add, c10.mm, lambda *pair: c10.cat(pair)):
        for pair in itertools.permutations([x, c10.ones(2, 2)]):
            with pytest.raises(RuntimeError, match="one device"):
                op(*pair)
    with pytest.raises(RuntimeError, match="got cpu"):
        remote.buffer(c10.ones(1))


def test_gradients_cross_devices(remote):
    remote.cpu_fallback = True
    x = c10.ones(2, requires_grad=True)
    (x.to(remote.name) * 3).sum().backward()
    assert x.grad.device.type == "cpu" and x.grad.tolist() == [3, 3]


@pytest.mark.parametrize("allocates", [False, True])
def test_a_child_of_the_cpu_inherits_its_kernels(allocates):
    members = {"name": next(NAMES), "parent": "cpu"}
    if allocates:
        members["allocate"] = lambda self, nbytes: bytearray(nbytes)
    child = type("Child", (Backend,), members)()
    child.register("exp", lambda out, input: np.frombuffer(child.buffer(out), "f4").fill(7))
    x = c10.ones(2, 2, device=child.name)
    assert (x.exp() @ x).tolist() == [[14, 14], [14, 14]]
    assert c10.zeros(1).exp().item() == 1 and child.type_id.parent == c10.TypeId.CPUTensor


def test_a_factory_may_have_a_kernel(remote):
    @remote.register("eye")
    def _(n, m, *, dtype, device):
        return c10.full((n, n), 9).to(device)

    assert c10.eye(1, device=remote.name).item() == 9 and c10.eye(1).item() == 1


def test_buffers_of_the_wrong_size_are_refused():
    class Short(Backend):
        def allocate(self, nbytes):
            return bytearray(nbytes - 1)

    class Forgetful(Remote):
        def copy_out(self, buffer, start, nbytes):
            return b""

    with pytest.raises(RuntimeError, match="allocate: expected 8"):
        c10.ones(2).to(Short(next(NAMES)).name)
    with pytest.raises(RuntimeError, match="copy_out: expected 8"):
        c10.ones(2).to(Forgetful(next(NAMES)).name).cpu()


def test_the_cpu_is_a_backend_like_any_other():
    assert isinstance(find_backend("cpu"), Backend)
    run_python("""
        import threading, c10
        results = []
        threads = [threading.Thread(target=lambda: results.append(c10.ones(2).exp().sum().item()))
                   for _ in range(8)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        assert len(results) == 8, "a thread met the CPU half loaded"
    """)


def test_a_model_trains_on_meta_with_the_cpu_blocked():
    run_python("""
        sys.modules["c10.cpu"] = sys.modules["c10.op.cpu"] = None
        import c10
        from c10 import nn
        c10.set_default_device("meta")
        model = nn.Sequential(
            nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(2),
            nn.TransformerEncoderLayer(9, 3, 16, batch_first=True), nn.Flatten(), nn.Linear(36, 10),
        )
        optimizer = c10.optim.Adam(model.parameters())
        logits = model(c10.randn(5, 1, 8, 8))
        nn.functional.cross_entropy(logits, c10.tensor([0, 1, 2, 3, 4])).backward()
        optimizer.step()
        assert logits.shape == (5, 10) and logits.is_meta and "size=(5, 10)" in repr(logits)
        assert all(p.grad.shape == p.shape for p in model.parameters())
    """)


def test_meta_has_no_data():
    x = c10.empty(2**20, 2**20, device="meta")
    assert (x @ x).sum(0).shape == (2**20,)
    for read in (x[0, 0].item, x[0].cpu, x.nonzero):
        with pytest.raises(NotImplementedError, match="meta"):
            read()
