"""The default generator's seed and state."""

from collections.abc import Iterator
from contextlib import contextmanager

from c10._tensor import Tensor
from c10.op.random import Generator, default_generator
from c10.op.random import set_default_algorithm as set_default_algorithm


def manual_seed(seed: int) -> Generator:
    """Seed the default generator, which serves every device, and return it."""
    return default_generator.manual_seed(int(seed))


def seed() -> int:
    """Seed the default generator unpredictably, and return the seed."""
    return default_generator.seed()


def initial_seed() -> int:
    """The default generator's seed."""
    return default_generator.initial_seed()


def get_rng_state() -> Tensor:
    """The default generator's state, as a tensor of bytes."""
    return default_generator.get_state()


def set_rng_state(new_state: Tensor) -> None:
    """Put the default generator in a state that `get_rng_state` gave."""
    default_generator.set_state(new_state)


@contextmanager
def fork_rng(
    devices: object = None, enabled: bool = True, *, device_type: str = ""
) -> Iterator[None]:
    """Restore the default generator's state at the end of a `with` block."""
    state = get_rng_state()
    try:
        yield
    finally:
        if enabled:
            set_rng_state(state)
