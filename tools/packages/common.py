"""What the jobs share. A job is seeded, and returns the tensors and numbers to compare."""

from itertools import pairwise

import torch
from torch import nn


def mlp(*sizes):
    layers = [layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), nn.Tanh())]
    return nn.Sequential(*layers[:-1])


def fit(parameters, loss, steps=8, optimizer=torch.optim.Adam, lr=0.01):
    """The loss at each step."""
    optimizer, losses = optimizer(parameters, lr=lr), []
    for _ in range(steps):
        optimizer.zero_grad()
        losses.append(loss())
        losses[-1].backward()
        optimizer.step()
    return losses
