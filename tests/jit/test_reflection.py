"""Objects that reach their own attributes by computed names, as transformers' classes do."""

import inspect
import sys

import c10


class Aliased:
    aliases = {"scale": "first"}  # noqa: RUF012
    inherited = 7

    def __getattribute__(self, key):
        return super().__getattribute__(super().__getattribute__("aliases").get(key, key))


class Config(Aliased):
    def __init__(self):
        self.first, self.second = 2, 3


def results(traced, *args):
    return [traced(c10.ones(1), *args).item() for _ in range(3)]


def test_a_name_that_getattribute_computes_is_watched(monkeypatch):
    config, system = Config(), sys
    traced = c10.jit.trace(lambda x: x * config.scale if system else x)
    assert results(traced) == [2] * 3 and traced.stats["hits"] == 2
    config.first = 5
    assert results(traced) == [5] * 3
    monkeypatch.setitem(Aliased.aliases, "scale", "inherited")
    assert results(traced) == [7] * 3
    monkeypatch.setattr(Aliased, "inherited", 8)
    assert results(traced) == [8] * 3


def test_a_write_by_a_computed_name_is_not_lost():
    class Counter:
        def __init__(self):
            self.calls = 0

        def __setitem__(self, key, value):
            super().__setattr__(key, value)

    def count(x):
        counter["calls"] = 1
        return x

    counter, traced = Counter(), c10.jit.trace(count)
    for _ in range(4):
        counter.calls = 0
        traced(c10.ones(1))
        assert counter.calls == 1


def test_the_dict_of_each_self_is_watched():
    def total(self):
        return sum(self.__dict__.values())

    first, second = type("First", (), {})(), type("Second", (), {})()
    first.a, second.b, system = 1, 2, sys
    traced = c10.jit.trace(lambda x: x * total(first) * total(second) if system else x)
    assert results(traced) == [2] * 3 and traced.stats["hits"] == 2
    second.b = 4
    assert results(traced) == [4] * 3


def test_what_a_signature_shows_is_watched():
    def layer(scale=2):
        pass

    traced = c10.jit.trace(lambda x: x * inspect.signature(layer).parameters["scale"].default)
    assert results(traced) == [2] * 3 and traced.stats["hits"] == 2
    layer.__defaults__ = (3,)
    assert results(traced) == [3] * 3


def test_super_in_a_class_method_reaches_any_object():
    class Reader:
        @classmethod
        def read(cls, owner, key):
            return super().__getattribute__(owner, key)

    config = type("Other", (), {})()
    config.scale = 2
    traced = c10.jit.trace(lambda x: x * Reader.read(config, "scale"))
    assert results(traced) == [2] * 3
    config.scale = 3
    assert results(traced) == [3] * 3


def test_super_reaches_the_bases_of_a_class_that_the_call_makes():
    mixin = type("Mixin", (), {"first": 2})
    traced = c10.jit.trace(lambda x: x * type("Made", (Aliased, mixin), {})().scale)
    assert results(traced) == [2] * 3
    mixin.first = 3
    assert results(traced) == [3] * 3


def test_a_composite_kernel_of_a_library_is_watched():
    library, scale = c10.library.Library("watched", "DEF"), [2]
    library.define("scale(Tensor x) -> Tensor")
    library.impl("scale", lambda x: x * scale[0], "CompositeImplicitAutograd")
    traced = c10.jit.trace(lambda x: c10.ops.watched.scale(x))
    assert results(traced) == [2] * 3 and traced.stats["hits"]
    scale[0] = 3
    assert results(traced) == [3] * 3
    library._destroy()
