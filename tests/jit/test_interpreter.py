"""Tracing where versions of CPython differ. Each test holds on all that have its syntax."""

import math
import sys

import pytest

import c10
from c10.jit import trace
from tests.jit.namespaces import module_from


def since(minor):
    return pytest.mark.skipif(sys.version_info < (3, minor), reason=f"needs Python 3.{minor}")


def results(traced):
    return [traced(c10.zeros(())).item() for _ in range(4)]


def test_a_built_in_class_has_a_namespace():
    assert results(trace(lambda t: t + ("real" in vars(int)))) == [1] * 4


def test_vars_is_a_dict_that_does_not_write_through():
    def function(t):
        rate = 1
        names = vars()
        names["rate"] = 2
        return t + rate + isinstance(names, dict)

    assert results(trace(function)) == [2] * 4


def test_integer_functions_of_math_are_pure():
    traced = trace(lambda t: t + math.gcd(4, 6) + math.comb(3, 2))
    assert results(traced) == [5] * 4 and traced.stats["hits"] == 3


def test_an_own_attribute_is_recognised_beside_other_locals():
    class Layer:
        _base = 2

        def __call__(self, t):
            u = t; return self._base + (u + self._base)  # fmt: skip  # noqa: E702

    traced = trace(Layer())
    assert results(traced) == [4] * 4 and traced.stats["hits"] == 3


# Each defines `read` and `change`.
CHANGES = {
    "annotations of a class": (11, """
class Config:
    rate: 1
Config.__annotations__
def read(): return Config.__annotations__["rate"]
def change(): Config.__annotations__["rate"] = 2
"""),
    "type parameters": (12, """
def generic[T](): pass
def read(): return len(generic.__type_params__)
def change(): generic.__type_params__ *= 2
"""),
    "lazy annotations": (14, """
def annotated(a: int): pass
def read(): return 1 + (annotated.__annotate__ is None)
def change(): annotated.__annotate__ = None
"""),
    "frozendict": (15, """
TABLE = frozendict(rates=[1])
def read(): return TABLE["rates"][0]
def change(): TABLE["rates"][0] = 2
"""),
    "sentinel": (15, """
RATE = UNSET = sentinel("UNSET")
def read(): return 1 if RATE is UNSET else RATE
def change(): globals()["RATE"] = 2
"""),
    "lazy import": (15, """
lazy from _rates import RATES
def read(): return RATES[0]
def change(): RATES[0] = 2
"""),
}  # fmt: skip


@pytest.mark.parametrize(
    "source",
    [pytest.param(text, id=name, marks=since(minor)) for name, (minor, text) in CHANGES.items()],
)
def test_a_change_is_noticed(source, monkeypatch):
    monkeypatch.setitem(sys.modules, "_rates", module_from("RATES = [1]", "_rates"))
    module = module_from(source)
    traced = trace(lambda t: t + module.read())
    assert results(traced) == [1] * 4 and traced.stats["hits"], str(traced.stats)
    module.change()
    assert results(traced) == [2] * 4
