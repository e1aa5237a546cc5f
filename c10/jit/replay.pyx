"""The path of a traced function's call that finds a recording, and when to stop looking."""

cimport cython

from c10._tensor cimport Tensor
from c10.ir.plan cimport Plan
from c10.jit.snapshot cimport Snapshot
from c10.jit.spec cimport ArgumentSpec, history_state, new_spec, spec_of_call
from c10.op.state cimport open_modes, thread_state

from c10.ir.guards import GuardFailed

# Note [Credit]
# A recording costs about as much as a few dozen eager calls save. Each miss spends credit and each
# hit earns some back. A function that runs out rests: it runs eagerly, twice as long each time.
cdef enum:
    MAX_CREDIT = 192
    MISS_COST = 12
    CREDIT_AFTER_REST = 3 * MISS_COST
    FIRST_REST = 64
    MAX_RECORDINGS = 64

cdef object MISSED = object()


@cython.final
cdef class Recording:
    """What one call did, and the conditions under which another would do the same.

    Its tensors are the call's own, then `captured`, then the `.grad` of each of `grad_owners` that
    has one. Without a `runner` it stands for a call that has to run eagerly.
    """

    cdef public object runner
    cdef public Snapshot snapshot
    cdef public list captured
    cdef public tuple grad_owners  # pairs: a position among the tensors, and whether it had one
    cdef public tuple grad_changes  # pairs: such a position, and one among the outputs or None
    cdef public ArgumentSpec spec  # what `describe` gives; None if the call's own spec is enough
    cdef public bint checks_history
    cdef public bint checks_offsets
    cdef public bint is_repeatable  # it has no effect but its result
    cdef public object template  # see `build`
    cdef public list outcomes  # of its guards
    cdef Plan plan  # once the runner is known to be no more than this
    cdef object run
    cdef long long last_used

    cpdef list gather(self, list arguments):
        """Its tensors for a call, or None if the conditions don't hold."""
        cdef Py_ssize_t i
        if not self.snapshot.holds():
            return None
        if self.spec is None:
            return arguments
        cdef list tensors = arguments + self.captured
        for position, had_one in self.grad_owners:
            grad = tensors[position].grad
            if (grad is not None) != had_one:
                return None
            if had_one:
                tensors.append(grad)
        cdef ArgumentSpec spec = describe(tensors, len(arguments))
        for i in range(len(tensors) if self.checks_history else 0):
            spec.add_word(history_state(<Tensor>tensors[i]))
        for i in range(len(tensors) if self.checks_offsets else 0):
            spec.add_word((<Tensor>tensors[i]).impl.offset)
        return tensors if spec.equals(self.spec) else None

    cdef int prepare(self, list tensors) except -1:
        self.runner.prepare(tensors)
        owner = getattr(self.runner.run, "__self__", None)
        self.plan, self.run = owner if type(owner) is Plan else None, self.runner.run
        return 0

    cdef object replay(self, list tensors):
        cdef list outputs
        outputs = self.run(tensors) if self.plan is None else self.plan.run(tensors)
        for position, output in self.grad_changes:
            tensors[position].grad = None if output is None else outputs[output]
        return build(self.template, outputs)


cpdef ArgumentSpec describe(list tensors, Py_ssize_t argument_count):
    """The tensors after the arguments, and how all of them alias."""
    cdef ArgumentSpec spec = new_spec()
    cdef Py_ssize_t i
    for i in range(argument_count, len(tensors)):
        spec.add_tensor(tensors[i])
    if len(tensors) > argument_count:
        spec.add_aliasing(tensors)
    return spec


cdef object build(template, list outputs):
    """A template is an output's position, or a function and the templates of its one argument, a
    list, or None and a constant."""
    if type(template) is int:
        return outputs[template]
    make, parts = <tuple>template
    if make is None:
        return parts
    items = [build(part, outputs) for part in parts]
    return tuple(items) if make is tuple else make(items)


cdef class Replayer:
    """Calls `function`, or replays a recording. A subclass gives `record`."""

    cdef readonly object function
    cdef dict recordings  # by spec, a tuple with the latest to be used first
    cdef ArgumentSpec last_spec  # with its recordings, which saves most calls a look-up
    cdef tuple last_candidates
    cdef readonly Py_ssize_t size
    cdef readonly long long hits, misses, eager_calls, guard_failures
    cdef long long rest, next_rest
    cdef int credit

    def __cinit__(self, *args, **kwargs):
        self.recordings, self.credit, self.next_rest = {}, MAX_CREDIT, FIRST_REST

    def __init__(self, function):
        self.function = function

    def __call__(self, *args, **kwargs):
        cdef list tensors = []
        cdef ArgumentSpec spec = None
        if self.rest:
            self.rest -= 1
        elif not (open_modes and thread_state().modes != NULL):  # A mode must see every op.
            spec = spec_of_call(args, kwargs, tensors)
        if spec is not None and spec.is_usable:
            result = self.replay(spec, tensors)
            if result is not MISSED:
                return result
            if not self.is_known_eager(spec, tensors) and self.spend(MISS_COST):
                self.misses += 1
                return self.record(spec, tensors, args, kwargs)
        self.eager_calls += 1
        return self.function(*args, **kwargs)

    cdef object replay(self, ArgumentSpec spec, list arguments):
        cdef Recording recording
        if self.last_spec is None or not spec.equals(self.last_spec):
            self.last_spec, self.last_candidates = spec, self.recordings.get(spec, ())
        cdef tuple candidates = self.last_candidates
        cdef list known = None  # the outcomes that this call's guards have had
        for recording in candidates:
            if recording.runner is None:
                continue
            if known is not None and recording.outcomes[:len(known)] != known:
                continue
            tensors = recording.gather(arguments)
            if tensors is None:
                continue
            try:
                if recording.run is None:
                    recording.prepare(tensors)
                result = recording.replay(tensors)
            except GuardFailed as failure:
                self.guard_failures += 1
                known = [*recording.outcomes[:failure.guard.index], failure.outcome]
                continue
            except Exception:
                if recording.run is None or not recording.is_repeatable:
                    raise
                break  # The function may catch it, and otherwise gives it a useful traceback.
            self.hits += 1
            self.credit = min(self.credit + 1, MAX_CREDIT)
            recording.last_used = self.hits
            if recording is not candidates[0]:
                self.put_first(spec, recording)
            return result
        return MISSED

    cdef bint is_known_eager(self, ArgumentSpec spec, list arguments) except -1:
        cdef Recording recording
        for recording in self.recordings.get(spec, ()):
            if recording.runner is None and recording.gather(arguments) is not None:
                return True
        return False

    cdef bint spend(self, int cost) noexcept:
        """See Note [Credit]."""
        if self.credit == MAX_CREDIT:
            self.next_rest = FIRST_REST
        self.credit -= cost
        if self.credit >= 0:
            return True
        self.credit, self.rest = CREDIT_AFTER_REST, self.next_rest
        self.next_rest *= 2
        return False

    cdef int put_first(self, ArgumentSpec spec, Recording recording) except -1:
        candidates = self.recordings.get(spec, ())
        if recording in candidates:
            self.recordings[spec] = (recording, *[r for r in candidates if r is not recording])
            self.last_spec = None
        return 0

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
        self.recordings[spec] = (recording, *self.recordings.get(spec, ()))
        self.last_spec = self.last_candidates = None
        self.size = sum([len(candidates) for candidates in list(self.recordings.values())])
