"""What as_torch has and the core does not: shared memory, sparse layouts, a profiler's events."""

import pytest


def test_shared_tensors_are_one_tensor_in_every_process(run):
    run("""
        import pickle, pytest, torch
        import torch.multiprocessing as mp

        def train(model, counts, part, inbox):
            model(torch.ones(2)).sum().backward()
            torch.optim.SGD(model.parameters(), lr=1).step()
            part += 1
            shared, copied = inbox.get()
            assert shared.data_ptr() == counts.data_ptr() and not copied.is_shared()
            shared[0] += 1
            copied += 1

        if __name__ == "__main__":
            model, counts, other = torch.nn.Linear(2, 1), torch.zeros(3), torch.zeros(1)
            early_view, before = counts[1:], model.bias.item()
            assert counts.share_memory_() is counts and model.share_memory() is model
            for way in map(mp.get_context, ["fork", "spawn"]):
                inbox = way.Queue()
                child = way.Process(target=train, args=(model, counts, early_view, inbox))
                child.start()
                inbox.put((counts, other))
                child.join()
                assert child.exitcode == 0
            assert counts.tolist() == [2, 2, 2] and other.item() == 0
            assert model.bias.item() == pytest.approx(before - 2) and model.bias.grad is None
            assert not pickle.loads(pickle.dumps(counts)).is_shared()
            assert torch.empty(0).share_memory_().is_shared()
            array = other.numpy()
            with pytest.raises(RuntimeError, match="pinned"):
                other.share_memory_()
    """)


def test_sparse_ops_agree_with_dense_ones(run):
    run("""
        import copy, pickle, pytest, torch
        from torch.testing import assert_close

        torch.manual_seed(0)
        a, b = (torch.randn(2, 4, 4) * (torch.rand(2, 4, 4) < 0.5)).requires_grad_()
        x = torch.randn(2, 4, 4)
        cases = [
            lambda a, b: a + b, lambda a, b: a.sub(b, alpha=2), lambda a, b: a * b,
            lambda a, b: x[0] - a, lambda a, b: x[0, 0] * a, lambda a, b: 2 * a / 3,
            lambda a, b: (-a).abs().pow(2), lambda a, b: a @ b.t(), lambda a, b: a.T @ x,
            lambda a, b: x @ a, lambda a, b: a.mv(x[0, 0]), lambda a, b: a.clone().mul_(b),
            lambda a, b: torch.addmm(x[0], a, x[1], beta=2), lambda a, b: a.double().sum(0),
            lambda a, b: torch.nn.functional.linear(x, a), lambda a, b: a.sum(),
        ]
        for layout in torch.sparse_coo, torch.sparse_csr, torch.sparse_csc:
            pair = a.to_sparse(layout=layout), b.to_sparse(layout=layout)
            assert pickle.loads(pickle.dumps(pair[0].detach())).layout is layout
            assert_close(copy.deepcopy(pair[0].detach()).to_dense(), a)
            for case in cases:
                got, wanted = case(*pair).to_dense(), case(a, b)
                assert_close(got, wanted)
                grads = [torch.autograd.grad(y.sum(), a, retain_graph=True) for y in (got, wanted)]
                assert_close(grads[0][0], grads[1][0] * (a != 0))

        rows = torch.sparse_csr_tensor([0, 2, 2, 3], [0, 1, 1], [1.0, 2.0, 3.0])
        assert rows.to_dense().tolist() == [[1, 2], [0, 0], [0, 3]]
        assert rows.to_sparse_csc().ccol_indices().tolist() == [0, 1, 3]
        assert torch.sparse.mm(rows, -torch.ones(2, 1), "amax").tolist() == [[-1], [0], [-3]]
        shares = torch.sparse.softmax(rows.to_sparse(), 1).values()
        assert_close(shares, torch.tensor([*torch.tensor([1.0, 2.0]).softmax(0), 1]))
        assert_close(torch.bmm(x.relu().to_sparse(), x), x.relu() @ x)
        assert_close(x.to_sparse(1).sum(2).to_dense(), x.sum(2))
        twice = torch.sparse_coo_tensor([[0, 0]], [1.0, -3.0])
        assert twice.abs().to_dense().item() == 2
        with pytest.raises(RuntimeError, match="offsets"):
            torch.sparse_csr_tensor([0, 5], [0], [1.0])
    """)


def test_profiler_events_per_sample_gradients_and_old_spectral_norms(run):
    run("""
        import pytest, torch
        from torch import nn
        from torch.nn.utils._per_sample_grad import call_for_per_sample_grads
        from torch.testing import assert_close

        layer, x = nn.Linear(3, 2), torch.randn(4, 3)
        with torch.profiler.profile() as recorded, torch.profiler.record_function("block"):
            layer(x), layer(x), layer(x[:1])
        block, first, *rest = recorded.events()
        assert (block.name, first.name) == ("block", "aten::linear")
        assert block.cpu_time_total == pytest.approx(recorded.self_cpu_time_total)
        sums = recorded.key_averages(group_by_input_shape=True)
        assert [each.count for each in sums if each.key == "aten::linear"] == [2, 1]

        call_for_per_sample_grads(layer, loss_reduction="mean")(x).sum(1).mean().backward()
        assert_close(layer.weight.grad_sample, x[:, None].expand(4, 2, 3))
        assert layer.weight.grad is None

        wanted = nn.utils.spectral_norm(layer)(x)
        state = layer.state_dict() | {"weight": layer.weight.detach()}
        del state["weight_v"]
        (loaded := nn.utils.spectral_norm(nn.Linear(3, 2)).eval()).load_state_dict(state)
        assert_close(loaded(x), wanted)
        assert not nn.utils.remove_spectral_norm(loaded)._state_dict_hooks
    """)


def test_packages_can_override_or_imitate_a_loader(run):
    run("""
        import itertools, multiprocessing, torch
        from torch.utils.data import DataLoader, dataloader

        class Doubling(DataLoader):
            def _get_iterator(self):
                return (batch * 2 for batch in super()._get_iterator())

        class Imitation:
            _IterableDataset_len_called = generator = None
            worker_init_fn, multiprocessing_context = None, multiprocessing.get_context("fork")
            _auto_collation = drop_last = persistent_workers = False
            _dataset_kind, _index_sampler = dataloader._DatasetKind.Iterable, itertools.count()
            dataset, collate_fn, timeout, prefetch_factor = "ab", staticmethod(str.upper), 0, 2

        assert [batch.tolist() for batch in Doubling([1, 2, 3], 2)] == [[2, 4], [6]]
        epochs = dataloader._SingleProcessDataLoaderIter, dataloader._MultiProcessingDataLoaderIter
        for Imitation.num_workers, epoch in enumerate(epochs):
            assert list(epoch(Imitation())) == ["A", "B"]
        loader = DataLoader([1, 2, 3])
        loader._DataLoader__initialized = False
        loader.batch_sampler = [[2, 0]]
        assert next(iter(loader)).tolist() == [3, 1]
    """)


def test_functional_updates_and_private_functions(run):
    run("""
        import pytest, torch
        from torch.nn.functional import _canonical_mask, _in_projection_packed, has_torch_function
        from torch.nn.modules.loss import _Reduction
        from torch.optim import _functional
        from torch.optim.lr_scheduler import Optimizer
        from torch.testing import assert_allclose, assert_close

        torch.manual_seed(0)
        start, grad = torch.randn(2, 3)
        common = dict(lr=0.1, weight_decay=0.1, maximize=False)
        moments, step, velocity = torch.zeros(3, 1, 3), [torch.tensor(0.0)], [None]
        for kind, settings, update in [
            (torch.optim.SGD, dict(momentum=0.9), lambda p: _functional.sgd(
                [p], [grad], velocity, momentum=0.9, dampening=0, nesterov=False, **common)),
            (torch.optim.AdamW, dict(amsgrad=True), lambda p: _functional.adamw(
                [p], [grad], *map(list, moments), step, amsgrad=True, beta1=0.9, beta2=0.999,
                eps=1e-8, **common)),
        ]:
            got, wanted = start.clone(), start.clone()
            optimizer, wanted.grad = kind([wanted], **common, **settings), grad
            for _ in range(3):
                optimizer.step(), update(got)
            assert_close(got, wanted)

        x, w = torch.randn(2, 3), torch.randn(9, 3)
        assert_close(torch.cat(_in_projection_packed(x, x, x, w), 1), x @ w.T)
        mask = _canonical_mask(torch.tensor([True, False]), "mask", None, "", torch.float32)
        assert mask.tolist() == [-torch.inf, 0]
        assert _Reduction.legacy_get_string(False, None) == "sum"
        rows = torch.tensor([0, 0, 2])
        starts = torch._convert_indices_from_coo_to_csr(rows, 3)
        assert starts.tolist() == [0, 2, 2, 3]
        assert torch._convert_indices_from_csr_to_coo(starts, rows)[0].tolist() == rows.tolist()
        assert_allclose(x, (x + 5e-6).double())
        with pytest.raises(AssertionError):
            assert_allclose(x, x + 1e-2)
        x.numpy().tofile(path := __file__ + ".bin")
        assert_close(torch.from_file(path, size=6), x.flatten())
        assert_close(torch.jit.trace(torch.sin, x, check_inputs=[(x,)])(x), x.sin())
        layer = torch.nn.Linear(3, 1)
        assert_close(torch.jit.trace_module(layer, {"forward": x})(x), layer(x))
    """)


def test_sparse_tensors_pass_through_files_and_can_be_leaves(run, python, tmp_path):
    pytest.importorskip("torch")
    program = """
        import sys, torch
        dense = torch.tensor([[0.0, 1, 0], [2, 0, 3]])
        made = [dense.to_sparse(), dense.to_sparse_csr(), dense.to_sparse_csc()]
        if sys.argv[2:]:
            for got, wanted in zip(torch.load(sys.argv[1]), made, strict=True):
                assert got.layout == wanted.layout and torch.equal(got.to_dense(), dense)
        torch.save(made, sys.argv[1])
        model = torch.nn.Module()
        model.weight = torch.nn.Parameter(made[0])
        model.load_state_dict({"weight": 2 * made[0]})
        torch.sparse.mm(model.weight, torch.ones(3, 1)).square().sum().backward()
        assert model.weight.grad.to_dense().tolist() == [[0, 4, 0], [20, 0, 20]]
    """
    run(program, path := tmp_path / "sparse.pt")
    python(tmp_path / "program.py", path, "load")
    run(program, path, "load")


def test_methods_that_the_first_release_pickled_open(run):
    run(r"""
        import pickle, torch

        apply_, as_subclass, nextafter = (
            pickle.loads(b"cc10.as_torch.methods\n%s\n." % name)
            for name in (b"_apply_", b"_as_subclass", b"nextafter")
        )
        assert apply_(torch.ones(1), lambda x: x + 1).item() == 2
        assert type(as_subclass(torch.ones(1), torch.Tensor)) is torch.Tensor
        assert nextafter(torch.ones(1), torch.zeros(1)).item() == 1 - 2**-24
    """)
