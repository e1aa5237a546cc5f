"""The long help in c10/help/ reaches `help()`, names real arguments, and has examples that run."""

import doctest
import inspect
import pydoc
import re
import subprocess
import sys

import pytest

import c10
from c10 import nn
from c10.guts.long_help import sections


def find(name):
    if name.islower():
        return getattr(c10.op.ops, name)
    return (vars(nn) | vars(c10.optim) | vars(c10.utils.data))[name]


def test_a_hundred_names_have_long_help():
    assert len(sections()) >= 100


@pytest.mark.parametrize("name", sorted(sections()))
def test_help_gives_arguments_shapes_and_an_example_that_runs(name):
    subject = find(name)
    text = pydoc.getdoc(subject)
    assert re.findall(r"^(\w+):$", text, re.MULTILINE) == ["Args", "Shape", "Example"]

    arguments = text.partition("Args:")[2].partition("Shape:")[0]
    named = set(", ".join(re.findall(r"^    \*?([\w, ]+):", arguments, re.MULTILINE)).split(", "))
    parameters = set(inspect.signature(subject).parameters)
    if name.endswith("Loss"):
        parameters |= set(inspect.signature(subject.forward).parameters)
    assert named <= parameters

    names = {"c10": c10, "nn": nn, "F": nn.functional}
    example = doctest.DocTestParser().get_doctest(text, names, name, None, None)
    with c10.random.fork_rng():
        c10.manual_seed(0)
        results = doctest.DocTestRunner(verbose=False).run(example)
    assert results.attempted and not results.failed


def test_help_shows_it_for_functions_methods_and_classes():
    for subject in nn.functional.cross_entropy, c10.ones(1).sum, c10.Tensor.view, nn.Conv2d:
        assert "Shape:" in pydoc.render_doc(subject)


def test_a_subclass_of_the_same_name_keeps_its_own_docstring():
    class Linear(nn.Linear):
        """Mine."""

    assert Linear.__doc__ == Linear(1, 1).__doc__ == "Mine."


def test_the_files_are_not_read_at_import():
    program = """
import c10, c10.nn, c10.optim, c10.linalg
c10.op.declared()
assert c10.guts.long_help.sections.cache_info().misses == 0
"""
    subprocess.run([sys.executable, "-c", program], check=True)
