"""Export a function as C, compile that, and call it in a process of its own."""

from __future__ import annotations

import json
import re
import subprocess
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import c10
from c10.export.capturing import capture
from c10.export.plain_c import to_c
from c10.export.plain_c.lowering import lowered
from c10.testing.samples import leaves

Job = tuple[Callable[..., Any], Sequence[Any]]
JOBS_TO_A_PROGRAM = 100
STRICT = ("-std=c99", "-Wall", "-Wextra", "-Werror")
SANITIZED = ("-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all")

# Every array has a block of its own exact size, so that a sanitizer sees any step outside it.
_DRIVER = """
#define _POSIX_C_SOURCE 200112L
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "model.h"

int main(void) {
    static const size_t sizes[] = {%s};
    enum { COUNT = sizeof sizes / sizeof *sizes };
    void* at[COUNT];
    for (int i = 0; i < COUNT; i++) {
        if (i ? !(at[i] = malloc(sizes[i])) : posix_memalign(at, 64, model_state_bytes())) abort();
        memset(at[i], 0xff, sizes[i]);
    }
    model_init(at[0]);
    while (getchar() != EOF) {
        for (int i = 1; i <= %d; i++) if (fread(at[i], 1, sizes[i], stdin) != sizes[i]) abort();
        putchar(model(%s));
        for (int i = 0; i < COUNT; i++) fwrite(at[i], 1, sizes[i], stdout);
    }
    for (int i = 0; i < COUNT; i++) free(at[i]);
    return 0;
}
"""


class Outcome(NamedTuple):
    """What one call returned, and what it left in memory."""

    code: int
    outputs: list[c10.Tensor]
    inputs: list[c10.Tensor]
    state: bytes


def run_in_c(
    function: Callable[..., Any], calls: Sequence[Sequence[Any]], command: Sequence[str] = ("cc",)
) -> list[Outcome]:
    """Export for the first call's arguments, compile with `command`, and make all the calls."""
    with TemporaryDirectory() as folder:
        header, source = to_c(function, tuple(calls[0]), folder, strict=False)
        found = re.findall(r" \*   (in|out)put\d+: (\w+)(\[.*\])", text := header.read_text())
        tensors = [c10.empty(json.loads(shape), dtype=getattr(c10, k)) for _, k, shape in found]
        sizes = [int(re.findall(r"STATE_BYTES (\d+)", text)[0]), *(t.nbytes for t in tensors)]
        count = sum(side == "in" for side, _, _ in found)
        pointers = ", ".join(f"at[{at}]" for at in range(len(sizes)))
        driver, program = Path(folder, "driver.c"), Path(folder, "program")
        driver.write_text(_DRIVER % (str(sizes)[1:-1], count, pointers))
        _run([*command, *STRICT, driver, source, "-o", program, "-lm"])
        sent = [b"." + b"".join(map(_bytes_of, leaves(call))) for call in calls]
        replies = iter(_run([program], b"".join(sent)))
    outcomes = []
    for _ in calls:
        code, state, *parts = (bytes(islice(replies, size)) for size in (1, *sizes))
        left = [
            c10.frombuffer(bytearray(data), dtype=like.dtype).view(like.shape) if data else like
            for data, like in zip(parts, tensors, strict=True)
        ]
        outcomes.append(Outcome(code[0], left[count:], left[:count], state))
    return outcomes


def _bytes_of(tensor: c10.Tensor) -> bytes:
    dense = c10.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor.detach())
    return bytes(memoryview(dense.view(-1).view(c10.uint8)))  # type: ignore[arg-type]


def _run(command: Sequence[Any], given: bytes = b"") -> bytes:
    done = subprocess.run(command, input=given, capture_output=True)
    if done.returncode:
        raise AssertionError(f"{command[0]} ended with {done.returncode}:\n{done.stderr.decode()}")
    return done.stdout


def run_each_in_c(jobs: Sequence[Job], command: Sequence[str] = ("cc",)) -> list[Any]:
    """The tensors that each function gives for its arguments, or its error, with few compiles."""
    results: list[Any] = []
    for function, arguments in jobs:
        try:
            results.append(len(lowered(capture(function, arguments, caller="to_c")).outputs))
        except Exception as error:
            results.append(error)

    def run(some: list[int]) -> None:
        def together(*given: Sequence[Any]) -> list[Any]:
            return [jobs[at][0](*arguments) for at, arguments in zip(some, given, strict=True)]

        try:
            (outcome,) = run_in_c(together, [[jobs[at][1] for at in some]], command)
            if outcome.code:
                raise RuntimeError(f"the C function returned {outcome.code}")
        except Exception as error:
            if len(some) == 1:
                results[some[0]] = error
            for half in (some[::2], some[1::2]) if some[1:] else ():
                run(half)
        else:
            outputs = iter(outcome.outputs)
            for at in some:
                results[at] = list(islice(outputs, results[at]))

    accepted = [at for at, result in enumerate(results) if type(result) is int]
    for start in range(0, len(accepted), JOBS_TO_A_PROGRAM):
        run(accepted[start : start + JOBS_TO_A_PROGRAM])
    return results
