"""A softmax over many classes that spends little on the rare ones: Grave and others, 2017."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import c10
from c10 import Tensor
from c10.nn.container import ModuleList, Sequential
from c10.nn.linear import Linear
from c10.nn.module import Module


class AdaptiveOutput(NamedTuple):
    """The log-probability of each target, and minus their mean."""

    output: Tensor
    loss: Tensor


class AdaptiveLogSoftmaxWithLoss(Module):
    """Classes are sorted by frequency, and split at `cutoffs` into a shortlist and clusters.

    The head scores the shortlist and each cluster as a whole. A cluster's own classes are scored
    from a projection that is `div_value` times narrower than that of the one before.
    """

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        cutoffs: Sequence[int],
        div_value: float = 4.0,
        head_bias: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        if not cutoffs or any(low >= high for low, high in pairwise([0, *cutoffs, n_classes])):
            raise ValueError(
                f"AdaptiveLogSoftmaxWithLoss: expected cutoffs that rise from above 0 to below "
                f"{n_classes}, got {cutoffs}"
            )
        self.in_features, self.n_classes = in_features, n_classes
        self.cutoffs, self.div_value, self.head_bias = [*cutoffs, n_classes], div_value, head_bias
        self.shortlist_size, self.n_clusters = cutoffs[0], len(cutoffs)
        self.head_size = self.shortlist_size + self.n_clusters
        self.head = Linear(in_features, self.head_size, head_bias, device, dtype)
        self.tail = ModuleList()
        for depth, (low, high) in enumerate(pairwise(self.cutoffs), 1):
            sizes = in_features, int(in_features // div_value**depth), high - low
            layers = [Linear(a, b, False, device, dtype) for a, b in pairwise(sizes)]
            self.tail.append(Sequential(*layers))

    def reset_parameters(self) -> None:
        for layer in self.modules():
            if isinstance(layer, Linear):
                layer.reset_parameters()

    def forward(self, input_: Tensor, target_: Tensor) -> AdaptiveOutput:
        if target_.dim() > 1 or input_.shape[:-1] != target_.shape:
            raise RuntimeError(
                "AdaptiveLogSoftmaxWithLoss: expected an input (N, D) and a target (N), or "
                f"without N, got {tuple(input_.shape)} and {tuple(target_.shape)}"
            )
        input, target = c10.atleast_2d(input_), target_.reshape(-1, 1)
        if ((target < 0) | (target >= self.n_classes)).any():
            raise RuntimeError(
                f"AdaptiveLogSoftmaxWithLoss: expected targets from 0 to {self.n_classes - 1}, "
                f"got {target.min().item()} to {target.max().item()}"
            )
        cluster = c10.bucketize(target, target.new_tensor(self.cutoffs), right=True)
        in_head = c10.where(cluster == 0, target, cluster + (self.shortlist_size - 1))
        output = self.head(input).log_softmax(1).gather(1, in_head)
        for place, layers in enumerate(self.tail):
            if len(rows := (cluster[:, 0] == place + 1).nonzero()[:, 0]):
                within = layers(input[rows]).log_softmax(1)
                chosen = within.gather(1, target[rows] - self.cutoffs[place])
                output = output.index_add(0, rows, chosen)
        return AdaptiveOutput(output.view(target_.shape), -output.mean())

    def log_prob(self, input: Tensor) -> Tensor:
        """The log-probabilities of all the classes."""
        shortlist, *clusters = (
            self.head(input)
            .log_softmax(-1)
            .split([self.shortlist_size] + [1] * self.n_clusters, -1)
        )
        pairs = zip(clusters, self.tail, strict=True)
        return c10.cat([shortlist, *[p + layers(input).log_softmax(-1) for p, layers in pairs]], -1)

    def predict(self, input: Tensor) -> Tensor:
        """The likeliest class. Only rows for which the head prefers a cluster look inside any."""
        best = self.head(input).argmax(-1)
        unsure = best >= self.shortlist_size
        return best.masked_scatter(unsure, self.log_prob(input[unsure]).argmax(-1))
