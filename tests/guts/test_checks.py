import pytest
from c10.ir.interpreter import Interpreter

import c10
from c10.guts import checks
from c10.guts.checks import InternalError
from c10.ir import Graph, Value


class Loud:
    def __format__(self, spec: str) -> str:
        raise AssertionError("formatted")

    __repr__ = __str__ = lambda self: format(self)


@pytest.mark.parametrize(
    ("name", "symbol", "good", "bad"),
    [
        ("eq", "==", (1, 1), (1, 2)),
        ("ne", "!=", (1, 2), (3, 3)),
        ("lt", "<", (1, 2), (2, 2)),
        ("le", "<=", (2, 2), (3, 2)),
        ("gt", ">", (3, 2), (2, 2)),
        ("ge", ">=", (2, 2), (1, 2)),
    ],
)
def test_comparisons_print_both_operands(name, symbol, good, bad):
    compare = getattr(checks, f"check_{name}")
    compare(*good, "{}", Loud())
    with pytest.raises(RuntimeError, match=f"^mm: size 7: expected {bad[0]} {symbol} {bad[1]}$"):
        compare(*bad, "mm: size {}", 7)


def test_check_formats_only_on_failure():
    checks.check(True, "{}", Loud())
    with pytest.raises(IndexError, match=r"^got 3$"):
        checks.check(False, "got {}", 3, error=IndexError)
    with pytest.raises(RuntimeError, match=r"^\{braces\}$"):
        checks.check(False, "{braces}")


def test_context_is_added_while_unwinding():
    with checks.error_context("{}", Loud()):
        pass
    with (
        pytest.raises(RuntimeError) as caught,
        checks.error_context("in layer {}", 3),
        checks.error_context("in mm"),
    ):
        checks.check_eq(1, 2)
    assert caught.value.__notes__ == ["in mm", "in layer 3"]


def test_internal_assertion_owns_up():
    checks.internal_assert(True, "{}", Loud())
    with pytest.raises(checks.InternalError, match=r"bug in c10.*ring of 2"):
        checks.internal_assert(False, "ring of {}", 2)


def test_a_malformed_graph_is_an_internal_error():
    never_made = Value.root(c10.device("cpu"), c10.float32, (2,), (1,))
    with pytest.raises(InternalError, match="uses a value before it is made"):
        Interpreter(Graph([], [], [never_made])).run([])
