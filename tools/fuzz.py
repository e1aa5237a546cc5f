"""Call every op, public function, method and loader with hostile arguments.

    python tools/fuzz.py --seconds 60        # from --seed on
    python tools/fuzz.py --case 12345        # one case again, in this process
    python tools/fuzz.py --files             # only damaged files, which are numbered on their own

A case starts from an op's own valid sample and spoils it. Any Python exception is a fine answer.
A crash, a hang, an internal error, a leak, or a failed call that changed an argument is reported.
Some cases leave the sample valid, and compare eager's values with trace's, compile's and vmap's.
Seconds are of processor time, so a busy machine runs as many cases and sees no false hang.
"""

import argparse
import contextlib
import gc
import inspect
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

import agreement
import damaged_files
import numpy as np
from agreement import REFUSALS
from c10.op.dispatch import Op

import c10
from c10.guts.checks import InternalError
from c10.guts.dtype import dtypes
from c10.testing.samples import LAYOUTS, leaves, sample

BATCH = 4000  # cases in one child process
SECONDS_A_CASE = 20
SECONDS_ASLEEP = 600  # of the clock, since a deadlock uses no processor time
REPEAT_EVERY = 53  # cases, to look for leaked objects
COMPARE_EVERY = 61  # cases; one that compares values takes as long as dozens of the others
FILE_EVERY = 59  # cases; so does one that reads a file
LARGEST_BLOCK = 16 << 20
ADDRESS_SPACE = 6 << 30
OPS = c10.op.declared()
DTYPES = list(dtypes.values())
# A sample has about n * n elements: enough for no vector, for some and a tail, and for threads.
SAMPLE_SIZES = [4] * 40 + [5, 6, 7, 8, 9, 15, 16, 17, 31, 33] * 2 + [65, 67, 130, 257]
NAMESPACES = [c10, c10.nn.functional, c10.nn.init, c10.nn.utils, c10.linalg, c10.autograd]
NAMESPACES += [c10.signal.windows]
# Left out: what writes a file, and what would make a case depend on those before it.
LASTING = ("save", "set_", "enable_", "inference_", "detect_", "on_first_use", "seed", "TypeId")
FUNCTIONS = [c10.set_rng_state] + [
    value
    for namespace in NAMESPACES
    for name in dir(namespace)
    if not name.startswith(("_", *LASTING))
    and callable(value := getattr(namespace, name))
    and not isinstance(value, Op)
]
# `retain` leaks by design, and the others are Python's own.
UNTOUCHED = {"retain", "__class__", "__new__", "__setattr__", "__delattr__", "__init_subclass__"}
INTS = [0, 1, -1, 2, -2, 3, 4, 5, -5, 7, 17, 64, 65, 255, 2**31 - 1, 2**31, 2**40, 2**62, 2**63 - 1]
INTS += [-(2**31), -(2**63), 2**64]
FLOATS = [0.0, -0.0, 0.5, -1.5, 1e-320, 1e38, 1e308, math.inf, -math.inf, math.nan]
OTHERS = [None, True, False, "", "mean", "cpu", "meta", b"ab", ..., 1j, float, np.int8(3)]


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
                lambda: like[..., ::2],
                lambda: like.mT.contiguous().mT,
                lambda: self.one_extreme(like),
                lambda: like[:1].expand(like.shape),
                lambda: like.flatten()[0],
                lambda: like.as_strided(like.shape, [1] * like.ndim),
                lambda: like.view(*[1] * (64 - like.ndim), *like.shape),
                lambda: like.new_empty(self.random.sample([0, 2**40, 1, 2], self.pick([2, 3, 4]))),
                lambda: c10.empty(like.shape, dtype=like.dtype, defer=True),
                lambda: c10.full_like(like, self.number_for(like)),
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

    def number_for(self, like):
        if like.is_complex():
            return complex(self.pick(FLOATS), self.pick(FLOATS))
        return self.pick(FLOATS if like.is_floating_point() else INTS)

    def one_extreme(self, like):
        """One bad index or NaN among good ones."""
        like = like.clone()
        value = self.number_for(like)
        like[tuple(map(self.random.randrange, like.shape))] = value
        return like

    def array(self):
        array = np.ones((2, 3, 4), self.pick([">f4", "u8", "O", "c8", "i2", "f4", "f8", "?"]))
        return self.pick(
            [
                lambda: array,
                lambda: array[0, 0, 0, ...],
                lambda: array[::-1, :0],
                lambda: array.T[::-2],
                lambda: np.broadcast_to(array[0, 0], (5, 4)),
                lambda: np.frombuffer(bytes(33), "f8", offset=1),
                lambda: np.ones(3, "u1,f4")["f1"],
                lambda: memoryview(bytearray(24))[self.pick([0, 1, 24]) :: self.pick([1, 2, -1])],
            ]
        )()

    def anything(self):
        return self.pick(
            [
                self.tensor,
                self.tensor,
                lambda: self.pick(INTS),
                lambda: self.pick(INTS[:10]),
                lambda: self.pick(FLOATS),
                lambda: self.pick([*OTHERS, {}, *DTYPES]),  # A new dict, as a call may fill it.
                lambda: slice(*self.random.choices([None, *INTS], k=3)),
                lambda: tuple(self.anything() for _ in range(self.pick([0, 1, 2, 3]))),
                lambda: self.random.choices(INTS[:12], k=self.pick([0, 1, 2, 3, 4, 70])),
                self.array,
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
            return self.pick([*(INTS if isinstance(value, int) else FLOATS), 1 - 2j])
        return self.pick(DTYPES) if isinstance(value, c10.dtype) else self.anything()

    def op_call(self):
        op = self.pick(OPS)
        dtype, layout = self.pick([*DTYPES, *[c10.float32] * 10]), self.pick(LAYOUTS)
        n = self.pick(SAMPLE_SIZES)
        try:
            call = sample(op, n, dtype=dtype, layout=layout, seed=self.random.randrange(100))
        except Exception:
            call = sample(op)
        self.tensors += call.tensors()
        if self.random.random() < 0.2:  # so that the backward kernels run too
            for tensor in self.tensors:
                tensor.requires_grad_(tensor.dtype.is_differentiable)
        args, kwargs, signature = list(call.args), dict(call.kwargs), op.public_signature
        for _ in range(self.pick([0, 1, 1, 1, 2, 3])):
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

    def function_call(self):
        """A function that is no op has no sample, so its annotations are the guide."""
        function, tensor = self.pick(FUNCTIONS), self.tensor()
        try:
            parameters = inspect.signature(function).parameters.values()
        except ValueError:
            return function, [self.anything() for _ in range(self.pick([0, 1, 1, 2, 3]))], {}
        args, kwargs = [], {}
        for parameter in parameters:
            kinds = {"Tensor": tensor, "int": 1, "float": 1.0, "bool": False}
            usual = next((kinds[k] for k in kinds if k in str(parameter.annotation)), None)
            value = self.pick([usual, self.instead_of(usual)])
            if "Iterable" in str(parameter.annotation):  # Walking 2**40 rows is slow, not a hang.
                value = [value, usual]
            if parameter.default is parameter.empty:
                args.append(value)
            elif self.random.random() < 0.3:
                kwargs[parameter.name] = value
        return function, args, kwargs

    def attribute_call(self):
        owner = tensor = self.tensor()
        if self.random.random() < 0.2:
            with contextlib.suppress(*REFUSALS):
                owner = self.pick([tensor.untyped_storage, tensor.size, c10.Generator])()
        # `op_call` serves the methods that are ops better.
        names = sorted(set(dir(type(owner))) - UNTOUCHED)
        if self.random.random() < 0.7:
            names = [name for name in names if not isinstance(getattr(type(owner), name), Op)]
        name = self.pick(names)

        def use(owner, *args):
            found = getattr(owner, name)
            return found(*args) if callable(found) else args and setattr(owner, name, args[0])

        use.__name__ = f"{type(owner).__name__}.{name}"
        return use, [owner, *(self.anything() for _ in range(self.pick([0, 1, 1, 2])))], {}

    def loader_call(self):
        if self.random.random() < 0.3:  # the part of a pickle that is c10's
            rebuild, args, _ = c10.ones(2, 3).T.__reduce_ex__(self.pick([2, 5]))
            at = self.random.randrange(len(args))
            return rebuild, [*args[:at], self.instead_of(args[at]), *args[at + 1 :]], {}
        loaders = [c10.from_numpy, c10.from_dlpack, c10.frombuffer, c10.Tensor, c10.as_tensor]
        loader = self.pick([*loaders, memoryview, np.asarray, np.from_dlpack])
        options = {name: self.pick(INTS) for name in ("count", "offset") if self.pick([0, 1])}
        options = options | {"dtype": self.pick(DTYPES)} if loader is c10.frombuffer else {}
        sources = [self.anything, self.array, self.array] if loader in loaders else [self.tensor]
        return loader, [self.pick(sources)()], options


def snapshot(tensor):
    """What a failed call must leave as it was, or None if that can't be read."""
    if (
        not (tensor.defined() and tensor.is_cpu and tensor.is_allocated())
        or math.prod(size or 1 for size in tensor.shape) > 5000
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


def run_case(seed, announce):
    """Raises AssertionError on a fault that Python can see."""
    if seed % COMPARE_EVERY == 1:
        return agreement.run_case(seed, announce)
    if seed % FILE_EVERY == 1:
        return damaged_files.run_case(seed, announce)
    hostile = Hostile(seed)
    c10.manual_seed(seed)
    makers = hostile.op_call, hostile.attribute_call, hostile.function_call, hostile.loader_call
    (make,) = hostile.random.choices(makers, (30, 6, 3, 1))
    function, args, kwargs = make()
    name = getattr(function, "__name__", function)
    announce(f"{name}{brief(args)} {brief(list(kwargs.items()))}")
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
            if math.prod(size or 1 for size in result.shape) < 100_000:
                result.cpu().clone()
                if result.requires_grad:
                    result.sum().backward(retain_graph=True)


def collect():
    c10.lazy.mark_step()
    c10.lazy.programs._plans.clear()  # a bounded cache, whose plans keep their constants
    sys._clear_type_cache()  # which keeps the names that were looked up
    while gc.collect():
        pass


def check_for_leaked_objects(run, seed):
    """Caches fill and then stop growing. A leak grows with every run."""
    for runs in (2, 8, 400, 400):
        collect()
        before = sys.getallocatedblocks()
        for _ in range(runs):
            run(seed, lambda text: None)
        collect()
        if (grown := sys.getallocatedblocks() - before) < runs:
            return
    raise AssertionError(f"leaked {grown} objects in {runs} runs")


def run_batch(run, seeds, seconds, progress):
    """In a child. `progress` is shared memory, so that the parent knows which case killed it."""
    if "asan" not in os.environ.get("LD_PRELOAD", ""):  # the sanitizer reserves terabytes
        resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))
    faults = 0
    before = c10.cpu.memory_stats()["live_bytes"]
    for seed in seeds:

        def announce(text, seed=seed):
            progress[:] = struct.pack("q504s", seed, text.encode())

        announce("while making its arguments")
        signal.setitimer(signal.ITIMER_PROF, SECONDS_A_CASE)
        signal.alarm(SECONDS_ASLEEP)
        try:
            run(seed, announce)
            # The count is 0 under the sanitizers, which replace Python's allocator.
            if seed % REPEAT_EVERY == 0 and sys.getallocatedblocks():
                signal.setitimer(signal.ITIMER_PROF, 10 * SECONDS_A_CASE)
                check_for_leaked_objects(run, seed)
        except AssertionError as fault:
            print(f"case {seed}: {described(progress)}: {fault}"[:700], flush=True)
            faults += 1
        if time.process_time() > seconds:
            break
    collect()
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
    parser.add_argument("--files", action="store_true")
    options = parser.parse_args()
    run = damaged_files.run_case if options.files else run_case
    warnings.simplefilter("ignore")
    damaged_files.valid_files()  # A function that makes a literal doesn't trace under `Capped`.
    c10.cpu.context().allocator = Capped()
    c10.set_num_threads(2)
    if options.case is not None:
        run(options.case, print)
        return check_for_leaked_objects(run, options.case)

    # Children inherit what is loaded here, and their collections pass over it.
    for op in OPS:
        sample(op)
    collect()
    gc.freeze()

    progress, seed, faults = mmap.mmap(-1, 512), options.seed, 0
    while (left := options.seconds - os.times().children_user - os.times().children_system) > 0:
        if (child := os.fork()) == 0:
            os._exit(min(run_batch(run, range(seed, seed + BATCH), left, progress), 50) + 100)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        (seed,) = struct.unpack_from("q", progress)
        if status < 100:
            has_hung = -status in (signal.SIGPROF, signal.SIGALRM)
            fate = "hung" if has_hung else f"died with status {status}"
            print(f"case {seed}: {described(progress)}: {fate}", flush=True)
        faults += 1 if status < 100 else status - 100
        seed += 1
    print(f"fuzz: {seed - options.seed} cases, {faults} faults")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
