"""Making the same random draws again, without moving a generator that other threads may share."""

from __future__ import annotations

from threading import get_ident

from c10.op.random import Generator, journals, next_draw


class Journal:
    """Inside `with`, notes this thread's draws. After `rewind`, the next draws repeat them."""

    def __init__(self) -> None:
        self._draws: list[Generator] = []  # each is about to make one
        self._position = 0
        self._outer: Journal | None = None

    def __enter__(self) -> Journal:
        self._outer = journals.get(get_ident())
        journals[get_ident()] = self
        return self

    def __exit__(self, *exception: object) -> None:
        if self._outer is None:
            journals.pop(get_ident(), None)
        else:
            journals[get_ident()], self._outer = self._outer, None

    def rewind(self) -> None:
        self._position = 0

    def claim(self, generator: Generator) -> Generator:
        """A private generator for the draw that is about to be made from this one."""
        if self._position == len(self._draws):
            self._draws.append(self._claim_new(generator))
        self._position += 1
        return next_draw(self._draws[self._position - 1], advance=False)

    def _claim_new(self, generator: Generator) -> Generator:
        return next_draw(generator) if self._outer is None else self._outer.claim(generator)


class Rehearsal(Journal):
    """Inside `with`, draws give what they would, and no generator moves.

    They repeat all those of `journal` if one is given.
    """

    def __init__(self, journal: Journal | None = None) -> None:
        super().__init__()
        self._copies: dict[Generator, Generator] = {}
        if journal is not None:
            self._draws += journal._draws
            return
        outer = journals.get(get_ident())
        while outer is not None:
            self._draws += outer._draws[outer._position :]
            outer = outer._outer

    def _claim_new(self, generator: Generator) -> Generator:
        if generator not in self._copies:
            self._copies[generator] = next_draw(generator, advance=False)
        return next_draw(self._copies[generator])
