"""Each way in which Python state can change between calls is noticed."""

import abc
import collections
import contextlib
import ctypes
import dataclasses
import enum
import functools
import io
import math
import operator
import queue
import threading
import time
import types
import typing
import weakref

import numpy as np
import pytest

import c10
from c10.jit import trace
from tests.jit.namespaces import Box, module_from

CASES = {}


def case(replays):
    """Registers `build()`, which gives a function that reads a number and one that changes it."""
    return lambda build: CASES.setdefault(build.__name__, (build, replays))


def setting(owner, name, value):
    return lambda: setattr(owner, name, value)


@case(replays=True)
def computed_attribute():
    box, part = Box(rate_a=1), "a"
    return lambda: getattr(box, f"rate_{part}"), setting(box, "rate_a", 2)


@case(replays=True)
def computed_attribute_of_a_module():
    module = module_from("rate = 1")
    return lambda: getattr(module, "etar"[::-1]), setting(module, "rate", 2)


@case(replays=True)
def getattr_under_another_name():
    box = Box(rate=1)
    return lambda read=getattr: read(box, "rate"), setting(box, "rate", 2)


@case(replays=True)
def attribute_that_appears_as_another_goes():
    box = Box(old=1, last=1)
    return lambda: hasattr(box, "new"), lambda: (delattr(box, "old"), setattr(box, "new", 1))


@case(replays=True)
def instance_dict():
    box = Box(rate=1)
    return lambda: sum(box.__dict__.values()) + len(vars(box)), setting(box, "rate", 2)


@case(replays=True)
def instance_dict_replaced():
    box = Box(rate=1)
    return lambda: box.rate, setting(box, "__dict__", {"rate": 2})


@case(replays=True)
def class_of_an_instance_replaced():
    class Other(Box):
        rate = 2

    box = type("First", (Box,), {"rate": 1})()
    return lambda: box.rate, setting(box, "__class__", Other)


@case(replays=True)
def bases_replaced():
    first, second = (type("Base", (Box,), {"rate": rate}) for rate in (1, 2))
    cls = type("Derived", (first,), {})
    return lambda: cls.rate, setting(cls, "__bases__", (second,))


@case(replays=True)
def metaclass_attribute():
    meta = type("Meta", (type,), {"rate": 1})
    cls = meta("Settings", (), {})
    return lambda: cls.rate, setting(meta, "rate", 2)


@case(replays=True)
def special_method_appears():
    box = type("Flag", (), {})()
    return lambda: bool(box), setting(type(box), "__bool__", lambda self: False)


@case(replays=True)
def special_method_replaced_by_a_lambda():
    box = type("Sized", (), {"__len__": lambda self: 1})()
    return lambda: len(box), setting(type(box), "__len__", lambda self: 2)


@case(replays=True)
def attrgetter():
    box = Box(inner=Box(rate=1))
    read = operator.attrgetter("inner.rate")
    return lambda: read(box), setting(box.inner, "rate", 2)


@case(replays=True)
def format_field():
    box = Box(rate=1)
    return lambda: int("{0.rate}".format(box)), setting(box, "rate", 2)  # noqa: UP030, UP032


@case(replays=True)
def class_pattern():
    box = Box(rate=1)

    def read():
        match box:
            case Box(rate=found):
                return found

    return read, setting(box, "rate", 2)


@case(replays=True)
def simple_namespaces_compared():
    a, b = types.SimpleNamespace(rate=1), types.SimpleNamespace(rate=1)
    return lambda: a == b, setting(a, "rate", 2)


@case(replays=True)
def simple_namespace_printed():
    box = types.SimpleNamespace(rate=1)
    return lambda: len(f"{box}"), setting(box, "rate", 100)


@case(replays=True)
def state_for_pickling():
    box = Box(rate=1)
    return lambda: box.__getstate__()["rate"], setting(box, "rate", 2)


@case(replays=True)
def dataclass_replace():
    settings = dataclasses.make_dataclass("Settings", ["a", "b"])(1, 1)
    return lambda: dataclasses.replace(settings, a=5).b, setting(settings, "b", 2)


@case(replays=True)
def keyword_default_changed_in_place():
    def read(*, rate=1):
        return rate

    return lambda: read(), lambda: read.__kwdefaults__.update(rate=2)


@case(replays=True)
def function_attribute():
    def read():
        return getattr(read, "rate", 1)

    return read, setting(read, "rate", 2)


@case(replays=True)
def name_of_a_function():
    def read():
        return len(read.__name__)

    return read, setting(read, "__name__", "renamed")


@case(replays=True)
def keywords_of_a_partial():
    read = functools.partial(round, 123, ndigits=0)
    return read, lambda: read.keywords.update(ndigits=-1)


@case(replays=True)
def builtin_shadowed():
    module = module_from("def read():\n    return abs(-1)")
    return module.read, setting(module, "abs", operator.pos)


@case(replays=True)
def equal_code_in_two_modules():
    a, b = (module_from("def read():\n    return RATE", RATE=1) for _ in range(2))
    return lambda: a.read() + b.read(), setting(b, "RATE", 2)


@case(replays=True)
def one_code_object_with_two_sets_of_globals():
    first, scope = module_from("def read():\n    return RATE", RATE=1).read, {"RATE": 1}
    second = types.FunctionType(first.__code__, scope)
    return lambda: first() + second(), lambda: scope.update(RATE=2)


@case(replays=True)
def module_getattr():
    module = module_from("def __getattr__(name):\n    return TABLE[name]", TABLE={"rate": 1})
    return lambda: module.rate, lambda: module.TABLE.update(rate=2)


@case(replays=True)
def cache_cleared():
    box = Box(rate=1)
    read = functools.lru_cache(lambda: box.rate)
    return read, lambda: (setattr(box, "rate", 2), read.cache_clear())


@case(replays=True)
def cached_property_deleted():
    box = type("Lazy", (Box,), {"twice": functools.cached_property(lambda self: 2 * self.rate)})()
    box.rate = 1
    return lambda: box.twice, lambda: (setattr(box, "rate", 2), delattr(box, "twice"))


@case(replays=True)
def abstract_base_class_registered():
    class Interface(abc.ABC):  # noqa: B024
        pass

    box = type("Plain", (), {})()
    return lambda: isinstance(box, Interface), lambda: Interface.register(type(box))


@case(replays=True)
def view_of_a_dict():
    table = {"rate": 1}
    values, proxy = table.values(), types.MappingProxyType(table)
    return lambda: sum(values) + proxy["rate"], lambda: table.update(rate=2)


@case(replays=True)
def order_of_a_dict():
    table = collections.OrderedDict(a=1, b=2)
    return lambda: next(iter(table.values())), lambda: table.move_to_end("a")


@case(replays=True)
def chain_map():
    table = collections.ChainMap({}, {"rate": 1})
    return lambda: table["rate"], lambda: table.update(rate=2)


@case(replays=True)
def weak_reference():
    box = Box(rate=1)
    reference = weakref.ref(box)
    return lambda: reference().rate, setting(box, "rate", 2)


@case(replays=True)
def byte_array():
    data = bytearray(1)
    return lambda: data[0], lambda: data.__setitem__(0, 2)


@case(replays=True)
def attribute_of_a_tensor():
    tensor = c10.ones(1)
    return lambda: getattr(tensor, "rate", 1), setting(tensor, "rate", 2)


@case(replays=True)
def enum_member():
    kinds = enum.Enum("Kinds", ["A", "B"])
    box, table = Box(kind=kinds.A), {kinds.A: 1, kinds.B: 2}
    return lambda: table[box.kind] + box.kind.value, setting(box, "kind", kinds.B)


@case(replays=True)
def generator_and_context_manager():
    box = Box(rate=1)

    @contextlib.contextmanager
    def scope():
        yield box.rate

    def read():
        with scope() as rate:
            return sum(rate * i for i in typing.cast(list, range(3)))

    return read, setting(box, "rate", 2)


@case(replays=True)
def pure_numpy_and_math():
    box = Box(size=4)
    return lambda: float(np.sqrt(box.size) + np.prod([2, math.log2(box.size)])), setting(
        box, "size", 16
    )


@case(replays=True)
def impure_branch_not_taken():
    box = Box(rate=1, verbose=False)

    def read():
        if box.verbose:
            print(time.time())
        return box.rate

    return read, setting(box, "rate", 2)


@case(replays=True)
def global_in_a_generator_expression():
    module = module_from("read = lambda: sum(RATE for _ in range(2))", RATE=1)
    return module.read, setting(module, "RATE", 2)


@case(replays=True)
def own_attribute_with_the_name_of_a_tensors():
    box = type("Wrapper", (Box,), {"read": lambda self: self._base})(_base=1)
    return box.read, setting(box, "_base", 2)


@case(replays=False)
def base_of_an_array():
    part = np.zeros(2)[:1]
    return lambda: float(part.base[1]), lambda: part.base.__setitem__(1, 2)


@case(replays=False)
def builtins_of_its_own():
    table = {"RATE": 1}
    module = module_from("read = lambda: RATE", __builtins__=table)
    return module.read, lambda: table.update(RATE=2)


@case(replays=False)
def text_stream():
    stream = io.StringIO("1")
    return lambda: int(stream.getvalue()), lambda: stream.write("2")


@case(replays=False)
def queue_size():
    waiting = queue.SimpleQueue()
    return waiting.qsize, lambda: waiting.put(0)


@case(replays=False)
def lock_state():
    lock = threading.Lock()
    return lock.locked, lock.acquire


@case(replays=False)
def foreign_memory():
    number = ctypes.c_int(1)
    return lambda: number.value, setting(number, "value", 2)


@case(replays=False)
def array_of_objects():
    array = np.empty(1, object)
    array[0] = [1]
    return lambda: len(array[0]), lambda: array[0].append(1)


@case(replays=False)
def weak_proxy():
    box = Box(rate=1)
    proxy = weakref.proxy(box)
    return lambda: proxy.rate, setting(box, "rate", 2)


@case(replays=False)
def globals_by_name():
    module = module_from("def read():\n    return globals()['RATE']", RATE=1)
    return module.read, setting(module, "RATE", 2)


@case(replays=False)
def globals_of_a_function():
    module = module_from("def other(): pass", RATE=1)
    other = module.other
    return lambda: other.__globals__["RATE"], setting(module, "RATE", 2)


@case(replays=False)
def evaluated_text():
    module = module_from("def read():\n    return eval('RATE')", RATE=1)
    return module.read, setting(module, "RATE", 2)


@case(replays=False)
def subclasses():
    base, kept = type("Base", (), {}), []
    return lambda: len(base.__subclasses__()), lambda: kept.append(type("Derived", (base,), {}))


@case(replays=False)
def seed_of_a_generator():
    generator = c10.Generator().manual_seed(1)
    return lambda: generator.initial_seed(), lambda: generator.manual_seed(2)


@case(replays=False)
def memory_in_use():
    kept = []
    return lambda: c10.cpu.memory_stats()["live_bytes"] > 1 << 22, lambda: kept.append(
        c10.ones(1 << 20)
    )


@pytest.mark.parametrize("name", CASES)
def test_a_change_is_noticed(name):
    build, replays = CASES[name]
    read, change = build()
    traced, x = trace(lambda t: t + read()), c10.zeros((), dtype=c10.float64)
    before = [traced(x).item() for _ in range(5)]
    assert before == [read()] * 5
    assert (traced.stats["hits"] > 0) == replays, str(traced.stats)
    assert replays or traced.stats["reason"]
    change()
    assert [traced(x).item() for _ in range(3)] == [read()] * 3 != before[:3]


def test_a_store_that_python_has_specialised_is_noticed():
    layer, x = c10.nn.LeakyReLU(), -c10.ones(1)
    traced, attributes = trace(layer), vars(layer)

    class Twin:
        pass

    twin = Twin()  # It has no `__setattr__`, so a hot store goes straight into the dict.
    twin.__dict__ = attributes
    for step in range(100):
        twin.negative_slope = step // 25
        assert traced(x).item() == -(step // 25)
    assert traced.stats["hits"] == 96
