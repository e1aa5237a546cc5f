"""The arguments, shapes and examples that `help()` shows after a docstring.

They are in the text files of c10/help/, and are read when first asked for. A line that starts with
`## ` opens a section, and names the ops and classes that share it. A name's text is all of its
sections, in order.
"""

from __future__ import annotations

import os
from functools import cache

FOLDER = os.path.join(os.path.dirname(os.path.dirname(__file__)), "help")


@cache
def sections() -> dict[str, list[str]]:
    """The sections of each name."""
    found: dict[str, list[str]] = {}
    for file in sorted(os.listdir(FOLDER)):
        with open(os.path.join(FOLDER, file), encoding="utf-8") as stream:
            for section in f"\n{stream.read()}".split("\n## ")[1:]:
                names, _, text = section.partition("\n")
                for name in names.split():
                    found.setdefault(name, []).append(text.strip("\n"))
    return found


def with_long_help(name: str, docstring: str) -> str:
    """The docstring, followed by the name's sections if it has any."""
    from inspect import cleandoc

    if name not in sections():
        return docstring
    text = cleandoc(docstring)
    for section in sections()[name]:  # An indented section continues the one before it.
        text += ("\n" if section.startswith(" ") else "\n\n") + section
    return text


class ClassDocstring(str):
    """A docstring that adds the long help when it is read through its class."""

    __slots__ = ()

    def __get__(self, instance: object, owner: type) -> str:
        return with_long_help(owner.__name__, str(self))


def offer_long_help(namespace: dict[str, object]) -> None:
    """Let each class in a module's namespace find its long help.

    `help()` bypasses this for a class with a metaclass, so give such a class a full docstring.
    """
    for value in namespace.values():
        if isinstance(value, type) and (docstring := vars(value)["__doc__"]):
            value.__doc__ = ClassDocstring(docstring)
