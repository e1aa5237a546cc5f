"""Functions to stage, written once for c10, PyTorch and JAX, on the same data from NumPy."""

import itertools
import math
from functools import partial

import numpy as np

SIZES = {"256": 256, "64K": 1 << 16, "4M": 1 << 22}


def namespace(library):
    return library.numpy if library.__name__ == "jax" else library


def maker(library, seed=0):
    random = np.random.default_rng(seed)
    return lambda *shape, scale=1.0: namespace(library).asarray(
        (random.standard_normal(shape) * scale).astype(np.float32)
    )


def gelu(xp, x):
    return 0.5 * x * (1 + xp.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


def normalisation(xp, x, weight, bias):
    centred = x - x.mean(axis=-1, keepdims=True)
    variance = (centred * centred).mean(axis=-1, keepdims=True)
    return centred / xp.sqrt(variance + 1e-5) * weight + bias


def pairwise_loss(xp, scores, labels):
    margins = (scores[:, None] - scores[None, :]) * (labels[:, None] - labels[None, :])
    return xp.log1p(xp.exp(-margins)).mean()


CHAINS = {function.__name__: function for function in (gelu, normalisation, pairwise_loss)}


def chain(name, size, library, seed):
    normal = maker(library, seed)
    columns = round(math.sqrt(SIZES[size]) * np.random.default_rng(seed).uniform(0.9, 1.1))
    rows = SIZES[size] // columns
    shapes = {
        "gelu": [(rows, columns)],
        "normalisation": [(rows, columns), (columns,), (columns,)],
        "pairwise_loss": [(columns,), (columns,)],
    }
    function, xp = CHAINS[name], namespace(library)
    return lambda *inputs: function(xp, *inputs), tuple(normal(*shape) for shape in shapes[name])


def layers(normal, *widths):
    pairs = itertools.pairwise(widths)
    return [p for m, n in pairs for p in (normal(n, m, scale=m**-0.5), normal(n, scale=0.1))]


def mlp(library, params, x):
    for at in range(0, len(params), 2):
        weight, bias = params[at : at + 2]
        x = namespace(library).tanh(x) if at else x
        is_jax = library.__name__ == "jax"
        x = x @ weight.T + bias if is_jax else library.nn.functional.linear(x, weight, bias)
    return x


def small_mlp(library, normal):
    """Regression with two hidden layers of 64, on a batch of 32."""

    def loss(params, x, y):
        return ((mlp(library, params, x) - y) ** 2).mean()

    return layers(normal, 17, 64, 64, 6), loss, (normal(32, 17), normal(32, 6))


def rollout(library, normal):
    """A controller steers 7-dimensional dynamics for 25 steps, from 16 starts."""
    drift, drive = normal(7, 7, scale=0.3), normal(2, 7)

    def cost(params, state):
        total = 0.0
        for _ in range(25):
            control = mlp(library, params, state)
            state = state + 0.05 * (namespace(library).sin(state) @ drift + control @ drive)
            total = total + (state * state).mean() + 0.1 * (control * control).mean()
        return total

    return layers(normal, 7, 32, 2), cost, (normal(16, 7),)


def lstm(library, normal):
    """An LSTM of width 48 over 30 steps, on a batch of 16."""
    params = [normal(192, 12, scale=0.2), normal(192, 48, scale=0.1), normal(192), normal(192)]
    inputs = (normal(30, 16, 12),)
    if library.__name__ == "jax":
        return params, partial(jax_lstm, library), inputs
    module = library.nn.LSTM(12, 48).requires_grad_(False)
    for parameter, value in zip(module.parameters(), params, strict=True):
        parameter.copy_(value)
    return params, lambda params, x: module(x)[0], inputs


def jax_lstm(jax, params, x):
    def cell(state, mapped):
        i, f, g, o = jax.numpy.split(mapped + state[0] @ params[1].T, 4, axis=-1)
        memory = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jax.numpy.tanh(g)
        hidden = jax.nn.sigmoid(o) * jax.numpy.tanh(memory)
        return (hidden, memory), hidden

    start = (jax.numpy.zeros((x.shape[1], params[1].shape[1])),) * 2
    return jax.lax.scan(cell, start, x @ params[0].T + params[2] + params[3])[1]


MODELS = {function.__name__: function for function in (small_mlp, lstm, rollout)}


def forward(name, library):
    params, function, inputs = MODELS[name](library, maker(library))
    if name == "small_mlp":
        return lambda x: mlp(library, params, x), inputs[:1]
    return lambda *inputs: function(params, *inputs), inputs


def step(name, library, stage):
    """A step of Adam on the loss as `stage(loss, inputs)` gives it."""
    params, loss, inputs = MODELS[name](library, maker(library))
    optimizer = library.optim.Adam([param.requires_grad_() for param in params], lr=1e-4)
    count, given = len(params), (*params, *inputs)
    staged = stage(lambda *given: loss(given[:count], *given[count:]), given)

    def update(*inputs):
        optimizer.zero_grad()
        value = staged(*params, *inputs)
        value.backward()
        optimizer.step()
        return value.detach()

    return update, inputs


def jax_step(name, jax):
    params, loss, inputs = MODELS[name](jax, maker(jax))

    @partial(jax.jit, donate_argnums=0)
    def update(state, *inputs):
        params, means, squares, count = state
        value, grads = jax.value_and_grad(loss)(params, *inputs)
        count += 1
        means = [0.9 * m + 0.1 * g for m, g in zip(means, grads, strict=True)]
        squares = [0.999 * s + 0.001 * g * g for s, g in zip(squares, grads, strict=True)]
        params = [
            p - 1e-4 * m / (1 - 0.9**count) / (jax.numpy.sqrt(s / (1 - 0.999**count)) + 1e-8)
            for p, m, s in zip(params, means, squares, strict=True)
        ]
        return (params, means, squares, count), value

    moments = ([jax.numpy.zeros_like(param) for param in params] for _ in range(2))
    state = (params, *moments, jax.numpy.zeros(()))

    def run(*inputs):
        nonlocal state
        state, value = update(state, *inputs)
        return value.block_until_ready()

    return run, inputs
