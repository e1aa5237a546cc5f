"""Plans an Einstein summation as views, sums and matrix products. Loaded on first use."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import combinations
from math import prod
from typing import Any

from c10.op.annotations import Ints, Tensor
from c10.op.table import ops

Label = str | int  # a letter, or a dimension of the ellipsis counted from its end
Step = tuple[Callable[..., Tensor], tuple[Any, ...]]

_WRITE = 16  # multiply-adds that take as long as writing an element and reading it back


def _labels(term: str, ndim: int | None, ellipsis: int = 0) -> list[Label]:
    """The labels of a tensor of `ndim` dimensions, or of the result, given its ellipsis."""
    if not re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", term):
        raise RuntimeError(f"einsum: expected letters and at most one '...', got {term!r}")
    before, dots, after = term.partition("...")
    if ndim is not None:
        ellipsis = ndim - len(before + after)
        if ellipsis < 0 or (ellipsis and not dots):
            raise RuntimeError(f"einsum: expected subscripts for {ndim} dimensions, got {term!r}")
    return [*before, *(range(-ellipsis, 0) if dots else ()), *after]


def _parse(equation: str, shapes: Sequence[Ints]) -> tuple[list[list[Label]], list[Label]]:
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(shapes):
        raise RuntimeError(f"einsum: expected {len(terms)} operands, got {len(shapes)}")
    inputs = [_labels(term, len(shape)) for term, shape in zip(terms, shapes, strict=True)]
    counts = Counter(label for labels in inputs for label in labels)
    if not arrow:
        once = [label for label in counts if isinstance(label, str) and counts[label] == 1]
        right = "..." + "".join(sorted(once))
    output = _labels(right, None, sum(isinstance(label, int) for label in counts))
    if len(set(output)) != len(output) or not counts.keys() >= set(output):
        raise RuntimeError(
            f"einsum: expected distinct output subscripts that the inputs have, got {equation!r}"
        )
    return inputs, output


def _broadcast_sizes(inputs: list[list[Label]], shapes: Sequence[Ints]) -> dict[Label, int]:
    sizes: dict[Label, int] = {}
    for labels, shape in zip(inputs, shapes, strict=True):
        for label, size in zip(labels, shape, strict=True):
            known = sizes.get(label, 1)
            if size != shape[labels.index(label)] or (size != known and 1 not in (size, known)):
                name = label if isinstance(label, str) else "..."
                raise RuntimeError(f"einsum: expected one size for {name!r}, got shapes {shapes}")
            sizes[label] = known if size == 1 else size
    return sizes


class Term:
    """An operand, or the product of two terms, and the steps that follow."""

    def __init__(self, source: int | Factors, labels: list[Label], shape: Ints) -> None:
        self.source, self.labels, self.shape = source, labels, tuple(shape)
        self.steps: list[Step] = []

    def evaluate(self, operands: Sequence[Tensor]) -> Tensor:
        if isinstance(self.source, int):
            tensor = operands[self.source]
        else:
            multiply, left, right = self.source
            tensor = multiply(left.evaluate(operands), right.evaluate(operands))
        for function, arguments in self.steps:
            tensor = function(tensor, *arguments)
        return tensor

    def reshape(self, shape: Sequence[int]) -> None:
        if tuple(shape) != self.shape:
            self.shape = tuple(shape)
            self.steps.append((ops.reshape, (self.shape,)))

    def pick(self, dims: list[int]) -> None:
        self.labels = [self.labels[dim] for dim in dims]
        self.shape = tuple(self.shape[dim] for dim in dims)

    def squeeze(self) -> None:
        dims = [dim for dim, size in enumerate(self.shape) if size != 1]
        self.labels = [self.labels[dim] for dim in dims]
        self.reshape([self.shape[dim] for dim in dims])

    def take_diagonals(self) -> None:
        while len(set(self.labels)) < len(self.labels):
            label = max(self.labels, key=self.labels.count)
            first = self.labels.index(label)
            second = self.labels.index(label, first + 1)
            self.steps.append((ops.diagonal, (0, first, second)))
            self.pick(
                [dim for dim in range(len(self.shape)) if dim not in (first, second)] + [first]
            )

    def keep(self, wanted: set[Label]) -> None:
        summed = tuple(dim for dim, label in enumerate(self.labels) if label not in wanted)
        if summed:
            self.steps.append((ops.sum, (summed,)))
            self.pick([dim for dim in range(len(self.shape)) if dim not in summed])

    def arrange(self, labels: list[Label], shape: Sequence[int]) -> None:
        """Put this term's dimensions in the order of `labels`, then reshape."""
        order = [self.labels.index(label) for label in labels if label in self.labels]
        if order != sorted(order):
            self.steps.append((ops.permute, (tuple(order),)))
            self.pick(order)
        self.reshape(shape)


Factors = tuple[Callable[[Tensor, Tensor], Tensor], Term, Term]


def _contract(left: Term, right: Term, wanted: set[Label], sizes: dict[Label, int]) -> Term:
    shared = [label for label in left.labels if label in right.labels]
    batch = [label for label in shared if label in wanted]
    inner = [label for label in shared if label not in wanted]
    rows = [label for label in left.labels if label not in shared]
    columns = [label for label in right.labels if label not in shared]
    labels = batch + rows + columns
    shape = tuple(sizes[label] for label in labels)
    if not inner:
        for term in (left, right):
            term.arrange(labels, [sizes[label] if label in term.labels else 1 for label in labels])
        return Term((ops.mul, left, right), labels, shape)
    m, k, n = (prod(sizes[label] for label in part) for part in (rows, inner, columns))
    leading = shape[: len(batch)]
    left.arrange(batch + rows + inner, (*leading, m, k))
    right.arrange(batch + inner + columns, (*leading, k, n))
    product = Term((ops.matmul, left, right), labels, (*leading, m, n))
    product.reshape(shape)
    return product


@lru_cache(maxsize=512)
def plan(equation: str, *shapes: Ints) -> Term:
    """Multiply two terms at a time, always the pair that takes the least work."""
    inputs, output = _parse(equation, shapes)
    sizes = _broadcast_sizes(inputs, shapes)
    terms = [Term(index, labels, shapes[index]) for index, labels in enumerate(inputs)]

    def wanted_beyond(*these: Term) -> set[Label]:
        return set(output).union(*(term.labels for term in terms if term not in these))

    def work(pair: tuple[Term, Term]) -> int:
        labels = {*pair[0].labels, *pair[1].labels}
        kept = labels & wanted_beyond(*pair)
        return prod(map(sizes.__getitem__, labels)) + _WRITE * prod(map(sizes.__getitem__, kept))

    for term in terms:
        if len(terms) > 1:
            term.squeeze()  # Dimensions of size 1 broadcast.
        term.take_diagonals()
    for term in terms:
        term.keep(wanted_beyond(term))
    while len(terms) > 1:
        left, right = min(combinations(terms, 2), key=work)
        product = _contract(left, right, wanted_beyond(left, right), sizes)
        terms = [product, *(term for term in terms if term not in (left, right))]
    terms[0].arrange(output, [sizes[label] for label in output])
    return terms[0]
