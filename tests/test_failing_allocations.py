"""A training step when memory runs out, and when it runs for long."""

import gc
import sys

import pytest

import c10
from c10 import nn
from c10.cpu import CPUAllocator, CPUContext


class FailsOnce(CPUAllocator):
    countdown = -1

    def allocate(self, nbytes):
        self.countdown -= 1
        if self.countdown == -1:
            raise MemoryError
        return super().allocate(nbytes)


def perceptron():
    return nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.LayerNorm(8), nn.Linear(8, 3)), (5, 4)


def convolutional():
    layers = nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(8, 3)), (5, 1, 6, 6)


def transformer():
    layer = nn.TransformerEncoderLayer(4, 2, 8, dropout=0.1, batch_first=True)
    return nn.Sequential(layer, nn.Flatten(), nn.Linear(8, 3)), (5, 2, 4)


def training_step(build):
    c10.manual_seed(0)
    model, shape = build()
    optimizer = c10.optim.Adam(model.parameters())
    inputs, labels = c10.randn(shape), c10.tensor([0, 1, 2, 0, 1])

    def step():
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs), labels)
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


@pytest.mark.parametrize("first_step", [False, True])
@pytest.mark.parametrize("build", [perceptron, convolutional, transformer])
def test_each_allocation_fails_in_turn(build, first_step):
    allocator = FailsOnce()
    with CPUContext(allocator):
        step = training_step(build)
        step()
        for turn in range(10_000):
            if first_step:  # in which the optimiser makes its state
                step = training_step(build)
            allocator.countdown = turn
            try:
                step()
            except MemoryError:
                assert allocator.countdown == -1 and c10.is_grad_enabled()
                assert 0 <= step() < 10
            else:
                break
    assert allocator.countdown == 0 and turn > 10, "a failed allocation went unreported"


@pytest.mark.parametrize("build", [perceptron, convolutional, transformer])
def test_memory_stays_flat_without_the_collector(build):
    step = training_step(build)

    def usage_after(steps):
        for _ in range(steps):
            step()
        return c10.cpu.memory_stats()["live_bytes"], sys.getallocatedblocks()

    gc.disable()
    try:
        (live, objects), (later_live, later_objects) = usage_after(300), usage_after(300)
    finally:
        gc.enable()
    assert later_live == live and later_objects - objects < 100
