from pathlib import Path

import pytest


def test_a_script_gets_its_arguments_neighbours_and_c10(run, tmp_path):
    (tmp_path / "neighbour.py").write_text("from torch import Tensor")
    source = """
        import sys, c10, neighbour
        print(__name__, sys.argv[1:], neighbour.Tensor is c10.Tensor)
    """
    assert run(source, "-m", "--help") == "__main__ ['-m', '--help'] True"


def test_every_path_imports_and_missing_names_say_why(run):
    run("""
        import importlib, importlib.metadata, importlib.util, pytest, torch
        from c10.as_torch.paths import SOURCES

        for path in SOURCES:
            if "tensorboard" not in path:
                importlib.import_module(path)
        from torch import *
        from torch.nn.modules.batchnorm import _BatchNorm
        from torch.optim.optimizer import Optimizer, required

        assert isinstance(nn.BatchNorm2d(1), _BatchNorm) and callable(torch.nn.utils.weight_norm)
        with pytest.raises(AttributeError, match="c10.*has no torch.npu"):
            torch.npu
        with pytest.raises(ImportError, match="c10.*has no torch.numa"):
            import torch.numa
        assert importlib.util.find_spec("torch.nested") is None
        assert importlib.util.find_spec("torch") is not None
        assert importlib.metadata.version("torch").startswith(torch.__version__)
    """)


def test_what_programs_touch_in_passing(run):
    run("""
        import torch
        from torch.autograd import Variable

        assert torch.__version__ == "2.13.0" and "2.2" < torch.__version__ < (3, 0)
        for probe in torch.cuda, torch.accelerator, torch.xpu, torch.backends.mps:
            assert not probe.is_available()
        torch.backends.cudnn.benchmark = torch.backends.cuda.matmul.allow_tf32 = True
        assert torch.backends.cudnn.benchmark
        torch.cuda.manual_seed_all(0)

        assert torch.cat([torch.Tensor(), torch.ones(2, 1)]).shape == (2, 1)
        x = Variable(torch.ones(2), requires_grad=True)
        assert isinstance(x, Variable) and not x.is_cuda
        optimizer, scaler = torch.optim.SGD([x], lr=1), torch.cuda.amp.GradScaler()
        with torch.autocast("cuda"):
            loss = torch.compile(mode="max-autotune")(torch.jit.script(lambda x: x.sum()))(x)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        torch._foreach_add_([x.data], [torch.ones(2)], alpha=3)
        assert x.tolist() == [3, 3]
        assert torch.range(1, 2, 0.5).apply_(lambda value: -value).tolist() == [-1, -1.5, -2]
        with torch._tensor_str.printoptions(precision=1):
            assert torch._tensor_str.PRINT_OPTS.precision == 1
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            torch.nn.init.constant(x, 1).exp()
        assert "exp" in profile.key_averages().table(sort_by="cpu_time_total")
        leaves, outline = torch.utils._pytree.tree_flatten({"a": (1, 2)})
        assert torch.utils._pytree.tree_unflatten(leaves[::-1], outline) == {"a": (2, 1)}
        assert torch.nn.Linear(1, 2).__getattr__("bias").shape == (2,)
        assert torch.ones(1).add_(2, x[:1]).addcmul(3, x[:1], x[:1]).item() == 6
        assert torch._C._LinAlgError is torch.linalg.LinAlgError
    """)


def test_nextafter_is_numpys(run):
    run("""
        import numpy as np, torch

        values = np.array([0, -0.0, 1e-45, 1, -2.5, 3.4028235e38, np.inf, -np.inf, np.nan], "f4")
        got = torch.nextafter(torch.tensor(values[:, None]), torch.tensor(values))
        np.testing.assert_array_equal(got, np.nextafter(values[:, None], values))
    """)


def test_spawned_children_get_c10_too(run):
    source = """
        import torch

        def collate(batch):
            return torch.tensor(batch), hasattr(torch.Tensor, "use_count")

        if __name__ == "__main__":
            options = dict(num_workers=1, multiprocessing_context="spawn", collate_fn=collate)
            print(*next(iter(torch.utils.data.DataLoader([7], **options))))
    """
    assert run(source).startswith("tensor([7]) True")


def test_tensorboard_takes_tensors(run, tmp_path):
    pytest.importorskip("tensorboardX")
    source = """
        import sys, torch
        from torch.utils.tensorboard import SummaryWriter

        with SummaryWriter(log_dir=sys.argv[1]) as writer:
            writer.add_scalar("the_loss", torch.ones((), requires_grad=True), 1)
    """
    run(source, tmp_path / "log")
    assert b"the_loss" in next((tmp_path / "log").iterdir()).read_bytes()


def test_it_refuses_once_another_torch_is_imported(python, tmp_path):
    (tmp_path / "torch.py").touch()
    with pytest.raises(AssertionError, match="already imported"):
        python("-c", "import torch, c10.as_torch; c10.as_torch.install()", path=[tmp_path])


def test_the_wheel_satisfies_a_requirement_on_torch(python, tmp_path):
    pytest.importorskip("pip")
    wheel = Path(python("-m", "c10.as_torch", "--wheel", tmp_path))
    options = ["--no-index", "--no-deps", "--find-links", wheel.parent]
    options += ["--target", tmp_path / "site"]
    python("-m", "pip", "--isolated", "install", *options, "torch>=2.3")
    program = "import torch.nn as nn; print(nn.Linear.forward.__module__)"
    assert python("-c", program, path=[tmp_path / "site"]) == "c10.nn.linear"


def test_names_that_packages_rely_on(run):
    run("""
        import torch, safetensors.torch

        assert "Adam" in vars(torch.optim) and {"tanh", "save"} <= vars(torch).keys()
        a, b = [torch.ones(2)], [torch.full((2,), 2.0)]
        for scale in 0.5, [0.5], torch.tensor([0.5]):
            assert torch._foreach_addcmul(a, b, b, scale)[0].tolist() == [3, 3]
        torch._foreach_maximum_(a, 1.5)
        assert torch._foreach_pow(4.0, a)[0].tolist() == [8, 8]
        assert torch.cpu.amp.GradScaler().is_enabled() and not torch.GradScaler().is_enabled()
    """)


def test_a_profile_follows_its_schedule(run):
    run("""
        import torch
        from torch.profiler import profile, schedule

        seen = []
        plan = schedule(wait=1, warmup=1, active=2, repeat=2)
        ready = lambda done: seen.append([event.input_shapes[0][0] for event in done.events()])
        tensors = [torch.ones(size) for size in range(10)]
        with profile(schedule=plan, on_trace_ready=ready) as recorded:
            for tensor in tensors:
                tensor.exp()
                recorded.step()
        assert seen == [[2, 3], [6, 7]], seen
    """)


def test_typed_storages(run):
    source = """
        import io, torch
        t = torch.arange(4.0)
        t.storage()[1] = 7
        part = torch.empty(0).set_(t.storage(), 1, (2,))
        torch.save(t.storage(), file := io.BytesIO())
        again = torch.FloatTensor(torch.load(io.BytesIO(file.getvalue())))
        shorts = torch.ShortStorage.from_buffer(b"\\0\\1", "big")
        print(len(t.storage()), part.tolist(), again.equal(t), list(shorts))
    """
    assert run(source).strip() == "4 [7.0, 2.0] True [1]"


def test_layouts_maps_and_older_functions(run):
    run("""
        import torch

        t = torch.empty_permuted((2, 3, 4), (1, 2, 0))
        assert (t.stride(), t.dim_order(ambiguity_check=True)) == ((1, 8, 2), (1, 2, 0))
        m = torch.ones(2, 2).map_(torch.tensor([1.0, 2.0]), lambda a, b: a + b).apply_(abs)
        assert torch.chain_matmul(m, m, m).equal(m @ m @ m) and m.tolist() == [[2, 3]] * 2
        assert torch.unsafe_split(m, 1)[1].equal(m.unsafe_chunk(2)[1])
        bags, *_ = torch.embedding_bag(m, torch.tensor([0, 1, 1]), torch.tensor([0, 1]))
        assert bags.tolist() == [[2, 3], [4, 6]]
        w, ids = torch.arange(8.0).view(4, 2), torch.tensor([0, 1, 3, 2, 1])
        _, *rest = torch.embedding_bag(w, ids, torch.tensor([0, 3, 3]), mode=2, padding_idx=1)
        assert [t.tolist() for t in rest] == [[0, 0, 0, 2, 2], [2, 0, 1], [[3, 3], [0, 0], [2, 2]]]
    """)


def test_a_checkpoints_policy_sees_atens_ops(run):
    run("""
        import torch
        from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

        aten, kept = torch.ops.aten, []

        def policy(ctx, op, *args):
            kept.append(op in {aten.addmm.default, aten.mul.Tensor})
            return kept[-1]

        layer = torch.nn.Linear(2, 2)
        contexts = lambda: create_selective_checkpoint_contexts(policy)
        block = lambda x: layer(x).sin() * x
        checkpoint(block, torch.ones(2), use_reentrant=False, context_fn=contexts).sum().backward()
        assert kept == [True, False, True], kept
    """)


def test_turning_a_convolution_library_off_turns_winograd_off(run):
    run("""
        import c10, torch

        for library in torch.backends.mkldnn, torch.backends.nnpack:
            with library.flags(enabled=False):
                assert not c10.is_winograd_enabled()
            assert c10.is_winograd_enabled()
    """)
