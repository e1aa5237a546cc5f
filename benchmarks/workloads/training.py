"""Whole training steps: forward, backward and Adam.

Each workload takes the library, `c10` or `torch`, and returns a function that makes one step and
returns its loss. Weights and data come from NumPy, so both libraries compute the same thing.
"""

import itertools

import numpy as np

WORKLOADS = {}


def workload(build):
    """`build(library, normal, integers)` gives the model and a function for its loss."""

    def make(library, device="cpu", **adam_options):
        random = np.random.default_rng(0)

        def normal(*shape):
            return library.tensor(random.standard_normal(shape, np.float32), device=device)

        def integers(high, *shape):
            return library.tensor(random.integers(high, size=shape), device=device)

        model, compute_loss = build(library, normal, integers)
        model.to(device)
        with library.no_grad():
            for param in model.parameters():
                param.copy_(normal(*param.shape) * (param[0].numel() + 3) ** -0.5)
        optimizer = library.optim.Adam(model.parameters(), lr=1e-4, **adam_options)

        def step():
            optimizer.zero_grad()
            loss = compute_loss()
            loss.backward()
            optimizer.step()
            return loss.detach()

        return step

    make.__name__, make.__doc__ = build.__name__, build.__doc__
    WORKLOADS[build.__name__] = make
    return make


def mlp(nn, activation, *widths):
    layers = []
    for inputs, outputs in itertools.pairwise(widths):
        layers += [nn.Linear(inputs, outputs), activation()]
    return nn.Sequential(*layers[:-1])


@workload
def small_mlp(library, normal, integers):
    """Regression with two hidden layers of 64, on a batch of 32."""
    model = mlp(library.nn, library.nn.Tanh, 17, 64, 64, 6)
    x, y = normal(32, 17), normal(32, 6)
    return model, lambda: library.nn.functional.mse_loss(model(x), y)


@workload
def mnist_mlp(library, normal, integers):
    """784-256-128-10, on a batch of 128."""
    model = mlp(library.nn, library.nn.ReLU, 784, 256, 128, 10)
    x, y = normal(128, 784), integers(10, 128)
    return model, lambda: library.nn.functional.cross_entropy(model(x), y)


@workload
def rollout(library, normal, integers):
    """A controller steers 7-dimensional dynamics for 25 steps, from 16 starts."""
    model = mlp(library.nn, library.nn.Tanh, 7, 32, 2)
    drift, drive, start = normal(7, 7) * 0.3, normal(2, 7), normal(16, 7)

    def cost():
        state, total = start, 0.0
        for _ in range(25):
            control = model(state)
            state = state + 0.05 * (state.sin() @ drift + control @ drive)
            total = total + (state * state).mean() + 0.1 * (control * control).mean()
        return total

    return model, cost


@workload
def lstm(library, normal, integers):
    """An LSTM of width 48 over 30 steps, on a batch of 16."""
    nn = library.nn
    model = nn.ModuleList([nn.LSTM(12, 48), nn.Linear(48, 3)])
    recurrent, head = model
    x, y = normal(30, 16, 12), normal(30, 16, 3)
    return model, lambda: nn.functional.mse_loss(head(recurrent(x)[0]), y)


@workload
def transformer_block(library, normal, integers):
    """An encoder layer of width 64 with 4 heads, on 8 sequences of 24."""
    model = library.nn.TransformerEncoderLayer(64, 4, 256, 0.0, "gelu", batch_first=True)
    x, y = normal(8, 24, 64), normal(8, 24, 64)
    return model, lambda: library.nn.functional.mse_loss(model(x), y)


@workload
def cnn(library, normal, integers):
    """Two convolutions with pooling, on 32 images of 28x28."""
    nn = library.nn
    first = nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)
    second = nn.Conv2d(8, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)
    model = nn.Sequential(*first, *second, nn.Flatten(), nn.Linear(16 * 7 * 7, 10))
    x, y = normal(32, 1, 28, 28), integers(10, 32)
    return model, lambda: nn.functional.cross_entropy(model(x), y)


@workload
def pinn(library, normal, integers):
    """The residual of u'' = -sin(x) at 100 points, for two hidden layers of 32."""
    model = mlp(library.nn, library.nn.Tanh, 1, 32, 32, 1)
    points = normal(100, 1)

    def residual():
        x = points.detach().requires_grad_()
        (slope,) = library.autograd.grad(model(x).sum(), x, create_graph=True)
        (curvature,) = library.autograd.grad(slope.sum(), x, create_graph=True)
        return ((curvature + x.sin()) ** 2).mean()

    return model, residual
