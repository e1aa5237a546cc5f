"""What other people's packages rely on under as_torch."""

import subprocess
import sys

import pytest


def test_patches_reach_c10_and_can_be_taken_back(run):
    run("""
        from unittest import mock
        import c10, torch
        from torch import nn

        layer, original = nn.Linear(3, 3, bias=False), nn.Linear
        before = layer.weight.clone()
        with mock.patch.object(nn.init, "kaiming_uniform_"):
            layer.reset_parameters()
        assert torch.equal(before, layer.weight)
        with mock.patch.object(nn.init, "uniform_"):  # which PyTorch's kaiming does not call
            layer.reset_parameters()
        assert not torch.equal(before, layer.weight)
        with mock.patch("torch.nn.functional.linear", lambda *args: "patched"):
            assert layer(before) == "patched"
        with mock.patch.object(nn, "Linear", None):
            assert nn.modules.linear.Linear is original
        assert nn.Linear is c10.nn.Linear is original and layer(before).shape == (3, 3)

        usual = torch.compile  # It wraps c10.compile, so the patch must not go there.
        torch.compile = lambda function: usual(function)
        assert torch.compile(torch.neg)(torch.ones(1)).item() == -1
        torch.Tensor.__pos__ = torch.Tensor.twice = lambda self: self * 2
        assert (+torch.ones(1)).twice().item() == 4
    """)


def test_names_read_as_pytorchs(run):
    run("""
        import pickle, torch
        from torch import distributions, nn, optim

        homes = {
            torch.Tensor: "torch", nn.Identity: "torch.nn.modules.linear",
            nn.MaxUnpool2d: "torch.nn.modules.pooling", nn.Parameter: "torch.nn.parameter",
            optim.AdamW: "torch.optim.adamw", optim.lr_scheduler.StepLR: "torch.optim.lr_scheduler",
            distributions.HalfNormal: "torch.distributions.half_normal",
        }
        assert {cls: cls.__module__ for cls in homes} == homes
        for module in nn, optim, distributions, torch.utils.data:
            for value in list(vars(module).values()):
                assert not isinstance(value, type) or pickle.loads(pickle.dumps(value)) is value
        x = torch.ones(2, dtype=torch.float64)
        assert f"{x!r} {x.shape}" == "tensor([1., 1.], dtype=torch.float64) torch.Size([2])"

        calls, layer = [], nn.Linear(2, 2).double()
        traced = torch.jit.trace(lambda x: calls.append(0) or layer(x), x)
        with torch.no_grad():
            assert all(torch.equal(traced(x), layer(x)) for _ in range(3))
        with torch.device("meta"):
            assert torch.Tensor([1]).tolist() == torch.LongTensor([1]).tolist() == [1]
    """)


def test_a_subclass_sees_each_read_of_its_members(run):
    run("""
        import copy
        from torch import nn

        reads = []

        class Watched(nn.Linear):
            def __getattr__(self, name):
                reads.append(name)
                return super().__getattr__(name)

        converted = nn.Linear(1, 1)
        converted.__class__ = Watched
        for layer in Watched(1, 1), copy.deepcopy(Watched(1, 1)), converted:
            reads.clear()
            assert layer.weight is layer._parameters["weight"] and reads == ["weight"]
            assert "bias" in dir(layer)
    """)


def test_unsupported_names_import_and_raise_when_used(run, tmp_path):
    (tmp_path / "package.py").write_text(
        "from torch._decomp import register_decomposition\n"
        "@register_decomposition('op')\n"
        "def decorated(): pass\n"
    )
    (tmp_path / "effect.py").write_text("import torch\ntorch.distributed.rpc.init_rpc('a')")
    run("""
        import abc, importlib, typing, pytest, torch, package
        from c10.as_torch.unsupported import _SINGLE, Unsupported
        from torch.distributed.fsdp.api import ShardingStrategy
        from torch.distributed.tensor import DTensor

        class Mine(DTensor, abc.ABC):
            kind: typing.Optional[DTensor] | ShardingStrategy = ShardingStrategy.FULL_SHARD

        assert not isinstance(torch.ones(1), DTensor) and not hasattr(Mine, "anything")
        for use in DTensor, Mine, DTensor.from_local, torch.export.export, package.decorated:
            with pytest.raises(NotImplementedError, match="c10.*does not implement torch"):
                use()
        with pytest.raises(NotImplementedError, match="init_rpc"):
            import effect
        supplied = [
            name for path, names in _SINGLE.items() for name in names.split()
            if not isinstance(getattr(importlib.import_module(path), name), Unsupported)
        ]
        assert not supplied, supplied
    """)


@pytest.mark.parametrize("use", ["torch.absent", "from torch import absent"])
def test_a_missing_name_is_told_though_a_package_hides_it(run, use):
    with pytest.raises(AssertionError, match=r"cause: c10.* has no torch\.absent\n"):
        run(f"""
            import torch
            try:
                {use}
            except Exception:
                raise RuntimeError("Are the requirements installed?") from None
        """)


def test_check_lists_what_is_missing_without_running_the_source(tmp_path):
    def check(target):
        command = [sys.executable, "-m", "c10.as_torch", "--check", target]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        return done.returncode, done.stdout.replace(f"{tmp_path}/", "").splitlines()

    (tmp_path / "bad.py").write_text("import torch (")
    (tmp_path / "a.py").write_text(
        "import torch.nn.functional as F\n"
        "from torch import absent, export, nn\n"
        "raise SystemExit(7)\n"
        "def f(x, nn):\n"
        "    return F.relu(F.lacking(x)), nn.a_parameter, export.save(x)\n"
    )
    status, (skipped, *lines, total) = check(tmp_path)
    assert status == 1 and skipped.startswith("skipped  bad.py")
    assert lines == [
        "missing  torch.absent  a.py:2, at import",
        "missing  torch.nn.functional.lacking  a.py:5",
        "raises   torch.export.save  a.py:5",
    ]
    assert total.endswith("2 missing, 1 raise when used")
    assert check("json") == (0, ["json: 0 names, 0 missing, 0 raise when used"])
    assert check("no_such_package")[0] == 2


def test_hub_caches_only_whole_and_checked_downloads(run, tmp_path):
    source = """
        import hashlib, pathlib, sys, pytest, torch

        folder = pathlib.Path(sys.argv[1])
        torch.hub.set_dir(folder / "hub")
        torch.save({"w": torch.ones(2)}, file := folder / "w.pth")
        good = f"w-{hashlib.sha256(file.read_bytes()).hexdigest()[:8]}.pth"
        load = lambda name: torch.utils.model_zoo.load_url(
            file.as_uri(), check_hash=True, file_name=name, progress=False
        )
        with pytest.raises(RuntimeError, match="invalid hash"):
            load("w-00000000.pth")
        load(good)
        file.unlink()
        assert load(good)["w"].tolist() == [1, 1]
        assert [path.name for path in (folder / "hub/checkpoints").iterdir()] == [good]
    """
    run(source, tmp_path)


def test_a_group_of_one_process_and_futures(run):
    run("""
        import pytest, torch, torch.distributed as dist

        with pytest.raises(ValueError, match="not been initialized"):
            dist.get_rank()
        with pytest.raises(NotImplementedError, match="more than one process"):
            dist.init_process_group("gloo", rank=0, world_size=2)
        dist.init_process_group("gloo", rank=0, world_size=1)
        x, into, objects = torch.arange(2.0), [torch.zeros(2)], [None]
        dist.all_reduce(x, dist.ReduceOp.AVG, async_op=True).wait()
        dist.all_gather(into, x)
        dist.all_gather_object(objects, {"a": 1})
        assert (into[0].tolist(), objects, dist.get_world_size()) == ([0, 1], [{"a": 1}], 1)
        with pytest.raises(ValueError, match="rank 0"):
            dist.broadcast(x, 1)
        assert torch.nn.parallel.DistributedDataParallel(torch.nn.ReLU())(-x).tolist() == [0, 0]
        dist.destroy_process_group()
        assert not dist.is_initialized()

        first = torch.futures.Future()
        second = first.then(lambda done: done.value() + 1)
        failing = second.then(lambda done: 1 / 0)
        both = torch.futures.collect_all([first, second])
        assert not both.done()
        first.set_result(1)
        assert torch.futures.wait_all(both.wait()) == [1, 2]
        with pytest.raises(ZeroDivisionError):
            failing.wait()
        assert torch._C._nn._parse_to("meta", torch.half)[:2] == (torch.device("meta"), torch.half)
    """)


def test_spawn_reports_the_error_of_a_process(run):
    run("""
        import torch.multiprocessing as mp

        def work(index, limit):
            assert index < limit, "too far"

        if __name__ == "__main__":
            import pytest

            mp.spawn(work, (2,), nprocs=2)
            with pytest.raises(mp.ProcessRaisedException, match="too far"):
                mp.start_processes(work, (1,), nprocs=2, start_method="fork")
    """)


def test_fx_traces_edits_and_runs_a_module(run):
    run("""
        import copy, operator, pytest, torch
        from torch import fx, nn

        @fx.wrap
        def branching(x):
            return x if x.sum() > 0 else -x

        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.layer, self.scale = nn.Linear(2, 2), nn.Parameter(torch.ones(2))

            def forward(self, x, shift=1.0):
                a, b = self.layer(x).chunk(2, -1)
                return branching(torch.cat([b, a], -1) * self.scale.exp() + shift)

        net, x = Net(), torch.randn(3, 2)
        traced = fx.symbolic_trace(net)
        assert [*map(str, traced.graph.nodes)][:4] == ["x", "shift", "layer", "chunk"]
        with torch.no_grad():
            net.scale += 1
        assert torch.equal(traced(x), net(x)) and torch.equal(traced(x, shift=-9), net(x, -9))
        edited = copy.deepcopy(traced)
        for node in edited.graph.nodes:
            if node.target is operator.add:
                node.replace_all_uses_with(node.args[0])
                edited.graph.erase_node(node)
        edited.graph.lint()
        assert torch.equal(edited(x), net(x, 0)) and torch.equal(traced(x), net(x))
        with pytest.raises(fx.proxy.TraceError):
            fx.symbolic_trace(lambda x: x if x.sum() else -x)
        assert isinstance(torch.jit.script(traced), torch.jit.ScriptModule)
        assert not isinstance(net, torch.jit.ScriptModule)
    """)


def test_sparse_products_flops_and_functorch(run):
    run("""
        import functorch, pytest, torch
        from torch.utils.flop_counter import FlopCounterMode

        values, x = torch.tensor([1.0, 2, 4], requires_grad=True), torch.tensor([[1.0], [10]])
        matrix = torch.sparse_coo_tensor([[2, 0, 2], [1, 0, 1]], values, (3, 2))
        assert matrix.coalesce().values().tolist() == [2, 5]
        assert (matrix @ x).tolist() == (x.T @ matrix.t()).T.tolist() == [[2], [0], [50]]
        assert torch.equal(matrix.to_dense().to_sparse().indices(), matrix.coalesce().indices())
        torch.sparse.mm(matrix, x).sum().backward()
        assert values.grad.tolist() == [10, 1, 10]
        with pytest.raises(NotImplementedError, match="exp for sparse"):
            matrix.exp()
        with pytest.raises(RuntimeError, match="indices from 0 within"):
            torch.sparse_coo_tensor([[3]], [1.0], (3,))

        net = torch.nn.Sequential(torch.nn.Conv1d(2, 3, 2), torch.nn.Linear(4, 5))
        with FlopCounterMode(display=False) as counter:
            wanted = net(signal := torch.randn(1, 2, 5))
        assert counter.get_total_flops() == 2 * (3 * 4 * 2 * 2 + 3 * 5 * 4)
        assert sum(counter.get_flop_counts()["Sequential.1"].values()) == 2 * 3 * 5 * 4
        function, parameters = functorch.make_functional(net)
        assert torch.equal(function(parameters, signal), wanted)
    """)


def test_events_without_tensorboardx(run, tmp_path):
    pytest.importorskip("tensorboard")
    source = """
        import sys, torch
        from c10.as_torch.events import SummaryWriter
        from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

        with SummaryWriter(sys.argv[1]) as writer:
            writer.add_scalar("loss", torch.tensor(1.5, requires_grad=True), global_step=3)
            writer.add_histogram("weights", torch.ones(4), 3)
            writer.add_text("note", "text", 3)
        found = EventAccumulator(sys.argv[1]).Reload()
        assert [(event.step, event.value) for event in found.Scalars("loss")] == [(3, 1.5)]
        assert sorted(found.Tags()["tensors"]) == ["note/text_summary", "weights"]
    """
    run(source, tmp_path / "log")


def test_a_probability_that_has_rounded_keeps_a_finite_log_prob(run):
    run("""
        import torch
        from torch.distributions import Bernoulli, Categorical

        probs, least = torch.tensor([1.0, 0.0]), torch.tensor(torch.finfo().eps).log()
        torch.testing.assert_close(Bernoulli(probs).log_prob(1 - probs), least.expand(2))
        torch.testing.assert_close(Categorical(probs).log_prob(torch.tensor(1)), least)
    """)


def test_samplers_and_batch_norm_take_the_group_of_one_process(run):
    run("""
        import pytest, torch
        from torch.utils.data import DistributedSampler

        with pytest.raises(ValueError, match="expected a rank"):
            DistributedSampler(range(3))
        torch.distributed.init_process_group("gloo", rank=0, world_size=1)
        assert list(DistributedSampler(range(3), shuffle=False)) == [0, 1, 2]
        norm = torch.nn.SyncBatchNorm(1, process_group=torch.distributed.new_group([0]))
        assert norm(torch.ones(2, 1)).tolist() == [[0], [0]]
    """)


def test_a_convolution_uses_the_margins_that_a_program_assigns(run):
    run("""
        import torch

        conv = torch.nn.Conv1d(1, 1, 3, padding=1, bias=False, padding_mode="circular")
        conv.weight.data = torch.tensor([[[1.0, 0, 0]]])
        conv._reversed_padding_repeated_twice = 2, 0
        assert conv(torch.arange(4.0)[None]).tolist() == [[2, 3, 0, 1]]
    """)
