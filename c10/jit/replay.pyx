"""The path of a traced function's call that finds a recording, and when to stop looking."""

cimport cython

from c10._tensor cimport Tensor
from c10.ir.plan cimport Plan
from c10.autograd.node cimport is_packing
from c10.autograd.recording cimport forward_mode_is_on
from c10.guts.overriding cimport is_mode_on
from c10.jit.snapshot cimport Snapshot, are_same_items
from c10.jit.spec cimport ArgumentSpec, history_state, new_spec, spec_without_floats
from c10.op.state cimport open_modes, thread_state

from c10.autograd.anomaly import anomaly_setting
from c10.autograd.attributes import stored_grad
from c10.ir.guards import GuardFailed
from c10.ir.node import Number
from c10.jit.draws import Journal
from c10.jit.numbers import evaluate
from c10.jit.traces import Undone, is_repeatable_error
from c10.op.dispatch import deferred_readers
from c10.op.table import ops

# Note [When to stop trying]
# A recording costs as much as dozens of eager calls, so there are two limits on making them. Each
# gives a strike, or two if the call could not be replayed, and a hit clears the strikes. Each also
# spends credit, which hits earn back one by one. A function that is out of either makes no
# recording for some hundreds of calls, and for twice as many the next time. One more strike is
# allowed for a recording that is likely to pay: one that tracks floats, or of a call that recurs.
# One that succeeds in tracking more floats than before gives no strike.
#
# Looking for a recording costs less, but not nothing. After several calls in a row have found none,
# the function rests: for some calls it does not even look.
cdef enum:
    MAX_STRIKES = 2
    MAX_CREDIT = 192
    RECORDING_COST = 12
    FIRST_WAIT = 512
    FREE_LOOKS = 4
    MAX_REST = 61  # a prime, so that calls of several kinds in rotation all get their turn
    MAX_RECORDINGS = 64

cdef object MISSED = object()
cdef type NUMBER = Number
cdef list anomaly = anomaly_setting


@cython.final
cdef class Recording:
    """What one call did, and the conditions under which another would do the same.

    Its tensors are the call's own, then `captured`, then the `.grad` of each of `grad_owners` that
    has one, then `scalars`. Without a `runner` it stands for a call that has to run eagerly.
    """

    cdef public object runner
    cdef public Snapshot snapshot
    cdef public list captured
    cdef public set bystanders  # the ids of the tensors that it can reach, but did not use
    cdef public tuple grad_owners  # pairs: a position among the tensors, and whether it had one
    cdef public tuple grad_changes  # pairs: such a position, and one among the outputs or None
    cdef public ArgumentSpec spec  # what `describe` gives; None if the call's own spec is enough
    cdef public bint checks_history
    cdef public bint checks_offsets
    cdef public bint is_repeatable  # it has no effect but its result
    cdef public bint may_raise  # it has an op that data can make raise
    cdef public bint needs_journal  # it may draw random numbers and then be given up
    cdef public object template  # see `build`
    cdef public list outcomes  # of its guards
    cdef public object call  # a CallOutline, for `jit.save`
    # See Note [Numbers that change].
    cdef public list nodes  # as they were recorded; None if its numbers can't be tracked
    cdef public list floats  # what it expects of the arguments that are floats; None if none are
    cdef public list numbers  # as they were recorded; None if none is tracked
    cdef public list early_formulas, late_formulas
    cdef public list reads  # pairs: a position among the numbers, and one among the outputs
    cdef public bint pins_reads  # the floats that it reads from tensors can't be tracked
    cdef public Py_ssize_t free_numbers  # how many it tracks, or 0 if it had to assume any's value
    cdef public list scalars  # a position among the numbers, and a dtype and device to give it
    cdef Plan plan  # once the runner is known to be no more than this
    cdef bint is_planned
    cdef readonly long long last_used

    def gather(self, ArgumentSpec spec not None, list arguments not None):
        """Its tensors for a call, or None if the conditions don't hold."""
        return self.tensors_for(spec, arguments, self.numbers and self.numbers.copy())

    cdef list tensors_for(self, ArgumentSpec call, list arguments, list numbers):
        cdef Py_ssize_t i
        if self.floats is not None and not are_same_items(call.floats, self.floats, numbers):
            return None
        if not self.snapshot.holds(numbers):
            return None
        if self.bystanders is not None:
            for tensor in arguments:
                if <size_t><void*>tensor in self.bystanders:  # `is` would tell
                    return None
        if numbers is not None and not evaluate(self.early_formulas, numbers):
            return None
        cdef list tensors = arguments
        cdef ArgumentSpec spec
        if self.spec is not None:
            tensors = arguments + self.captured
            for position, had_one in self.grad_owners:
                grad = stored_grad(tensors[position])
                if (grad is not None) != had_one:
                    return None
                if had_one:
                    tensors.append(grad)
            spec = describe(tensors, len(arguments))
            for i in range(len(tensors) if self.checks_history else 0):
                spec.add_word(history_state(<Tensor>tensors[i]))
            for i in range(len(tensors) if self.checks_offsets else 0):
                spec.add_word((<Tensor>tensors[i]).impl.offset)
            if not spec.equals(self.spec):
                return None
        if self.scalars is None:
            return tensors
        return tensors + [
            ops.scalar_tensor(numbers[at], dtype=dtype, device=device)
            for at, dtype, device in self.scalars
        ]

    cdef object replay(self, list tensors, list numbers):
        cdef tuple given = () if numbers is None else tuple(numbers)
        cdef list outputs
        if self.plan is not None:
            outputs = self.plan.run(tensors, given)
        else:
            outputs = self.runner.run(tensors, given)
            if not self.is_planned and self.runner.is_planned:
                owner = getattr(self.runner.run, "__self__", None)
                self.plan, self.is_planned = owner if type(owner) is Plan else None, True
        for position, output in self.grad_changes:
            tensors[position].grad = None if output is None else outputs[output]
        if self.reads is not None:
            for position, output in self.reads:
                numbers[position] = outputs[output].item()
            for formula in self.late_formulas:
                numbers[formula.position] = formula.compute(numbers)
        return build(self.template, outputs, numbers)


cpdef ArgumentSpec describe(list tensors, Py_ssize_t argument_count):
    """The tensors after the arguments, and how all of them alias."""
    cdef ArgumentSpec spec = new_spec()
    cdef Py_ssize_t i
    for i in range(argument_count, len(tensors)):
        spec.add_tensor(tensors[i])
    if len(tensors) > argument_count:
        spec.add_aliasing(tensors)
    return spec


cpdef object build(template, list outputs, list numbers):
    """A call's result. A template is an output's position, a Number, `(None, constant)`, or
    `(make, templates)`, where `make` takes the list that those templates give."""
    if type(template) is int:
        return outputs[template]
    if type(template) is NUMBER:
        return numbers[template.index]
    make, parts = <tuple>template
    if make is None:
        return parts
    items = [build(part, outputs, numbers) for part in parts]
    return tuple(items) if make is tuple else make(items)


cpdef bint needs_each_op() except -1:
    """Whether a mode, forward-mode autograd or anomaly detection must see this thread's ops."""
    if open_modes and (thread_state().modes != NULL or deferred_readers):
        return True
    return anomaly[0] or is_mode_on() or forward_mode_is_on() or is_packing()


cdef class Replayer:
    """Calls `function`, or replays a recording. A subclass gives `miss`."""

    cdef readonly object function
    cdef readonly dict recordings  # by spec, a tuple with the latest to be used first
    cdef ArgumentSpec last_spec  # with its recordings, which saves most calls a look-up
    cdef tuple last_candidates
    cdef bint needs_journal  # some recording does
    cdef readonly Py_ssize_t size
    cdef public long long hits, misses, eager_calls, guard_failures
    # See Note [When to stop trying].
    cdef int strikes, credit, fruitless_looks, rest
    cdef long long wait_until, next_wait  # in eager calls

    def __cinit__(self, *args, **kwargs):
        self.recordings, self.credit, self.next_wait = {}, MAX_CREDIT, FIRST_WAIT

    def __init__(self, function):
        self.function = function

    def __call__(self, *args, **kwargs):
        cdef list tensors
        cdef ArgumentSpec spec
        if self.rest:
            self.rest -= 1
        elif not needs_each_op():
            tensors = []
            spec = spec_without_floats(args, kwargs, tensors)
            if spec.is_usable:
                if not self.needs_journal:
                    return self.serve(spec, tensors, args, kwargs, None)
                with Journal() as journal:
                    return self.serve(spec, tensors, args, kwargs, journal)
        self.eager_calls += 1
        return self.function(*args, **kwargs)

    cdef object serve(self, ArgumentSpec spec, list arguments, tuple args, dict kwargs, journal):
        cdef Recording recording, failed = None
        cdef list numbers, known = None  # the outcomes that this call's guards have had
        cdef bint is_known_eager = False
        if self.last_spec is None or not spec.equals(self.last_spec):
            self.last_spec, self.last_candidates = spec, self.recordings.get(spec, ())
        cdef tuple candidates = self.last_candidates
        failure = None
        for recording in candidates:
            if known is not None and recording.runner is not None:
                if recording.outcomes[:len(known)] != known:
                    continue
            numbers = None if recording.numbers is None else recording.numbers.copy()
            tensors = recording.tensors_for(spec, arguments, numbers)
            if tensors is None:
                continue
            if recording.runner is None:
                is_known_eager = True
                continue
            try:
                result = recording.replay(tensors, numbers)
            except GuardFailed as error:
                self.guard_failures += 1
                failed, failure = recording, error.with_traceback(None)
                known = [*recording.outcomes[:failure.guard.index], failure.outcome]
            except Undone:
                is_known_eager, known = True, [MISSED]
            except Exception as error:
                # The function may catch an op's error, and otherwise gives it a useful traceback.
                is_of_op = recording.may_raise or isinstance(error, (MemoryError, RuntimeError))
                is_of_op = is_of_op and not recording.runner.is_about_to_plan
                if not (is_of_op and recording.is_repeatable and is_repeatable_error(error)):
                    raise
                is_known_eager, known = True, [MISSED]
            else:
                self.count_hit(spec, recording, recording is candidates[0])
                return result
            if journal is not None:
                journal.rewind()
        if not is_known_eager:
            return self.miss(spec, arguments, args, kwargs, failed, failure)
        self.count_eager_call(False)
        return self.function(*args, **kwargs)

    cdef inline int count_hit(self, ArgumentSpec spec, Recording used, bint is_first) except -1:
        self.hits += 1
        self.credit = min(self.credit + 1, MAX_CREDIT)
        self.strikes = self.fruitless_looks = 0
        used.last_used = self.hits
        if not is_first and used in (candidates := self.recordings.get(spec, ())):
            self.recordings[spec] = (used, *[other for other in candidates if other is not used])
            self.last_spec = None
        return 0

    # See Note [When to stop trying].

    cpdef void count_eager_call(self, bint ran_ops) noexcept:
        """The call has found no recording. `ran_ops`: it got as far as a failed guard."""
        self.eager_calls += 1
        self.fruitless_looks = min(self.fruitless_looks + (FREE_LOOKS if ran_ops else 1), 16)
        if self.fruitless_looks > FREE_LOOKS:
            self.rest = min(1 << (self.fruitless_looks - FREE_LOOKS), MAX_REST)

    def may_record(self, int extra_strikes=0) -> bool:
        if self.strikes < MAX_STRIKES + extra_strikes and self.credit >= RECORDING_COST:
            self.wait_until = 0
            return True
        if not self.wait_until:
            self.wait_until = self.eager_calls + self.next_wait
        elif self.eager_calls >= self.wait_until:
            self.strikes, self.credit = 0, max(self.credit, 3 * RECORDING_COST)
            self.wait_until, self.next_wait = 0, 2 * self.next_wait
            return True
        return False

    def count_recording(self, int strikes) -> None:
        if self.credit == MAX_CREDIT:
            self.next_wait = FIRST_WAIT
        self.misses += 1
        self.strikes += strikes
        self.credit -= RECORDING_COST
        self.fruitless_looks = self.rest = 0

    def candidates(self, ArgumentSpec spec not None) -> tuple:
        return self.recordings.get(spec, ())

    def store(self, ArgumentSpec spec not None, Recording recording not None) -> None:
        """Keep a recording; if there is no room, in place of the one unused for longest."""
        cdef Recording other, oldest = None
        recording.last_used = self.hits
        if self.size >= MAX_RECORDINGS:
            for key, candidates in list(self.recordings.items()):
                for other in candidates:
                    if oldest is None or other.last_used < oldest.last_used:
                        oldest, its_key = other, key
            kept = tuple([r for r in self.recordings.pop(its_key, ()) if r is not oldest])
            if kept:
                self.recordings[its_key] = kept
        self.needs_journal |= recording.needs_journal
        self.recordings[spec] = (recording, *self.recordings.get(spec, ()))
        self.last_spec = self.last_candidates = None
        self.size = sum([len(candidates) for candidates in list(self.recordings.values())])
