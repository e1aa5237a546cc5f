"""Call every op, Tensor attribute and loader with hostile arguments.

    python tools/fuzz.py --seconds 60        # from --seed on
    python tools/fuzz.py --case 12345        # one case again, in this process

A case starts from an op's own valid sample and spoils it. Any Python exception is a fine answer.
A crash, a hang, an internal error, a leak, or a failed call that changed an argument is reported.
"""

import argparse
import contextlib
import gc
import io
import math
import mmap
import os
import pickle
import random
import resource
import signal
import struct
import sys
import time
import warnings

import numpy as np
from c10.guts.dtype import dtypes

import c10
from c10.guts.checks import InternalError
from c10.testing.samples import LAYOUTS, leaves, sample

BATCH = 2000  # cases in one child process
SECONDS_A_CASE = 20
LARGEST_BLOCK = 16 << 20
ADDRESS_SPACE = 6 << 30
REFUSALS = (RuntimeError, TypeError, ValueError, IndexError, MemoryError, OverflowError)
OPS = c10.op.declared()
DTYPES = list(dtypes.values())
# `retain` leaks by design.
ATTRIBUTES = sorted(set(dir(c10.Tensor)) - set(dir(object)) - {"retain"} | {"__eq__", "__repr__"})
INTS = [0, 1, -1, 2, -2, 3, 4, 5, -5, 7, 17, 64, 65, 255, 2**31 - 1, 2**31, 2**40, 2**62, 2**63 - 1]
INTS += [-(2**31), -(2**63), 2**64]
FLOATS = [0.0, -0.0, 0.5, -1.5, 1e-320, 1e38, 1e308, math.inf, -math.inf, math.nan]
OTHERS = [None, True, False, "", "mean", "cpu", "meta", b"ab", ..., 1j, {}, float, np.int8(3)]


class Capped(c10.cpu.CPUAllocator):
    def allocate(self, nbytes):
        if nbytes > LARGEST_BLOCK:
            raise MemoryError
        return super().allocate(nbytes)


class Hostile:
    """Draws the arguments of one case."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.tensors = []

    def tensor(self, like=None):
        if like is None:
            shape = [
                self.pick([0, 1, 1, 2, 3, 4, 5]) for _ in range(self.pick([0, 1, 2, 2, 3, 4, 6]))
            ]
            like = (c10.arange(math.prod(shape)) % 5 - 1).view(shape).to(self.pick(DTYPES))
        spoil = self.pick(
            [
                lambda: like,
                lambda: like.to(self.pick(DTYPES)),
                lambda: c10.Tensor(),
                lambda: like[..., :0],
                lambda: like[:0],
                lambda: like[0],
                lambda: like[None],
                lambda: like[..., :-1],
                lambda: like[::-1],
                lambda: like[:1].expand(like.shape),
                lambda: like.flatten()[0],
                lambda: like.as_strided(like.shape, [1] * like.ndim),
                lambda: like.view(*[1] * (64 - like.ndim), *like.shape),
                lambda: like.new_empty(self.random.sample([0, 2**40, 1, 2], self.pick([2, 3, 4]))),
                lambda: c10.empty(like.shape, dtype=like.dtype, defer=True),
                lambda: c10.full_like(
                    like, self.pick(FLOATS if like.is_floating_point() else INTS)
                ),
                lambda: c10.frombuffer(bytes(like.nbytes), dtype=like.dtype).view(like.shape),
                lambda: like.to(self.pick(["meta", "lazy"])),
                lambda: like.detach().requires_grad_(),
                lambda: self.pick(self.tensors),
                lambda: self.pick(self.tensors).mT,
            ]
        )
        with contextlib.suppress(Exception):
            like = spoil()
        self.tensors.append(like)
        return like

    def anything(self):
        return self.pick(
            [
                self.tensor,
                self.tensor,
                lambda: self.pick(INTS),
                lambda: self.pick(INTS[:10]),
                lambda: self.pick(FLOATS),
                lambda: self.pick(OTHERS + DTYPES),
                lambda: slice(*self.random.choices([None, *INTS], k=3)),
                lambda: tuple(self.anything() for _ in range(self.pick([0, 1, 2, 3]))),
                lambda: self.random.choices(INTS[:12], k=self.pick([0, 1, 2, 3, 4, 70])),
                lambda: np.ones((2, 3), self.pick([">f4", "u8", "O", "c8", "i2"])),
            ]
        )()

    def instead_of(self, value):
        """Mostly something of the same kind, which gets past the binder."""
        if self.random.random() < 0.15:
            return self.anything()
        if isinstance(value, c10.Tensor):
            return self.tensor(value if self.random.random() < 0.8 else None)
        if isinstance(value, tuple | list) and value and self.random.random() < 0.7:
            at = self.random.randrange(len(value))
            middle = self.pick(
                [[], [self.instead_of(value[at])], [value[at]] * 2, [self.instead_of(value[at])]]
            )
            return (*value[:at], *middle, *value[at + 1 :])
        if isinstance(value, bool):
            return not value
        if isinstance(value, int | float):
            return self.pick(INTS if isinstance(value, int) else FLOATS)
        return self.pick(DTYPES) if isinstance(value, c10.dtype) else self.anything()

    def op_call(self):
        op = self.pick(OPS)
        try:
            call = sample(
                op, dtype=self.pick([*DTYPES, *[c10.float32] * 10]), layout=self.pick(LAYOUTS)
            )
        except Exception:
            call = sample(op)
        self.tensors += call.tensors()
        args, kwargs, signature = list(call.args), dict(call.kwargs), op.public_signature
        for _ in range(self.pick([1, 1, 2, 3])):
            at = self.random.randrange(max(signature.count, 1))
            if at < len(args):
                args[at] = self.instead_of(args[at])
            elif signature.count:
                name = signature.names[at]
                kwargs[name] = self.instead_of(kwargs.get(name, signature.defaults.get(name)))
        form = self.random.random()
        if form < 0.15 and op.forms & c10.op.table.OUT:
            kwargs["out"] = self.tensor(self.pick([None, *self.tensors]))
        return op.in_place if form > 0.8 and op.forms & c10.op.table.INPLACE else op, args, kwargs

    def attribute_call(self):
        name, args = (
            self.pick(ATTRIBUTES),
            [self.anything() for _ in range(self.pick([0, 1, 1, 2]))],
        )

        def use(tensor, *args):
            found = getattr(tensor, name)
            return found(*args) if callable(found) else args and setattr(tensor, name, args[0])

        use.__name__ = f"Tensor.{name}"
        return use, [self.tensor(), *args], {}

    def loader_call(self):
        if self.random.random() < 0.5:
            loader = self.pick(
                [c10.from_numpy, c10.from_dlpack, c10.frombuffer, c10.Tensor, c10.Size]
            )
            options = {name: self.anything() for name in ("count", "offset") if self.pick([0, 1])}
            options = options | {"dtype": self.pick(DTYPES)} if loader is c10.frombuffer else {}
            return loader, [self.anything()], options
        file = io.BytesIO()
        c10.save({"a": (x := c10.arange(6.0).view(2, 3)), "b": [x.T, x.long()]}, file)
        data = bytearray(file.getvalue())
        for _ in range(self.pick([1, 2, 8])):
            data[self.random.randrange(len(data))] = self.random.randrange(256)
        return (
            c10.load,
            [io.BytesIO(data[: self.pick([None, self.random.randrange(len(data))])])],
            {},
        )


def snapshot(tensor):
    """What a failed call must leave as it was, or None if that can't be read."""
    if (
        not (tensor.defined() and tensor.is_cpu and tensor.is_allocated())
        or max(tensor.shape, default=0) > 99
    ):
        return None
    return tensor.shape, tensor.stride(), pickle.dumps(tensor.tolist())


def brief(value):
    if isinstance(value, c10.Tensor) and value.defined():
        geometry = f"{tuple(value.shape)} {value.stride()}" if value.ndim < 9 else f"{value.ndim}-d"
        return f"<{value.dtype.name} {geometry} on {value.device}>"
    if isinstance(value, tuple | list):
        return f"({', '.join(map(brief, value))})"
    return repr(value)


def run_case(seed, announce=lambda text: None):
    """Raises AssertionError on a fault that Python can see."""
    hostile = Hostile(seed)
    c10.manual_seed(seed)
    make = hostile.pick(
        [hostile.op_call] * 16 + [hostile.attribute_call] * 3 + [hostile.loader_call]
    )
    function, args, kwargs = make()
    announce(f"{function.__name__}{brief(args)} {brief(list(kwargs.items()))}")
    tensors = list(leaves((args, kwargs)))
    # An internal op is a step of a public one, which has checked what it could.
    is_public = getattr(function, "forms", True)
    before = [snapshot(tensor) if is_public else None for tensor in tensors]
    try:
        results = function(*args, **kwargs)
    except Exception as error:
        assert not isinstance(error, SystemError | InternalError | RecursionError), repr(error)
        for tensor, state in zip(tensors, before, strict=True):
            assert state is None or snapshot(tensor) == state, (
                f"changed an argument, then {error!r}"
            )
        return
    for result in list(leaves(results))[:4]:
        with contextlib.suppress(*REFUSALS):
            if result.numel() < 10_000 and max(result.shape, default=0) < 10_000:
                result.cpu().clone()
                if result.requires_grad:
                    result.sum().backward(retain_graph=True)


def run_batch(seeds, progress):
    """In a child. `progress` is shared memory, so that the parent knows which case killed it."""
    if "asan" not in os.environ.get("LD_PRELOAD", ""):  # the sanitizer reserves terabytes
        resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))
    faults = 0
    before = c10.cpu.memory_stats()["live_bytes"]
    for seed in seeds:

        def announce(text, seed=seed):
            progress[:] = struct.pack("q504s", seed, text.encode())

        announce("while making its arguments")
        signal.alarm(SECONDS_A_CASE)
        try:
            run_case(seed, announce)
        except AssertionError as fault:
            print(f"case {seed}: {described(progress)}: {fault}"[:700], flush=True)
            faults += 1
    c10.lazy.mark_step()
    c10.lazy.programs._plans.clear()  # a bounded cache, whose plans keep their constants
    while gc.collect():
        pass
    if leaked := c10.cpu.memory_stats()["live_bytes"] - before:
        print(f"cases {seeds}: leaked {leaked} bytes", flush=True)
        faults += 1
    return faults


def described(progress):
    return progress[8:].rstrip(b"\0").decode(errors="replace")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0, help="the number of the first case")
    parser.add_argument("--case", type=int)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    c10.cpu.context().allocator = Capped()
    if options.case is not None:
        return run_case(options.case, print)

    progress, seed, faults = mmap.mmap(-1, 512), options.seed, 0
    deadline = time.monotonic() + options.seconds
    while time.monotonic() < deadline:
        if (child := os.fork()) == 0:
            os._exit(min(run_batch(range(seed, seed + BATCH), progress), 50) + 100)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        (seed,) = struct.unpack_from("q", progress)
        if status < 100:
            fate = "hung" if status == -signal.SIGALRM else f"died with status {status}"
            print(f"case {seed}: {described(progress)}: {fate}", flush=True)
        faults += 1 if status < 100 else status - 100
        seed += 1
    print(f"fuzz: {seed - options.seed} cases, {faults} faults")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
