"""Finding the op behind a NaN gradient."""

from __future__ import annotations

from c10.autograd.engine import check_for_nan
from c10.autograd.node import note_stacks

anomaly_setting = [False, True]  # whether it is on, and whether it looks for NaN


def is_anomaly_enabled() -> bool:
    """Whether anomaly mode is on."""
    return anomaly_setting[0]


def _apply(enabled: bool, check_nan: bool) -> None:
    anomaly_setting[:] = enabled, check_nan
    note_stacks(enabled)
    check_for_nan(enabled and check_nan)


class set_detect_anomaly:
    """Turn anomaly mode on or off for all threads, from now on or for a `with` block.

    In it, a backward pass raises at the first NaN, naming the op and the line that called it.
    """

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self._outer = tuple(anomaly_setting)
        _apply(mode, check_nan)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        _apply(*self._outer)


class detect_anomaly(set_detect_anomaly):
    """Anomaly mode for a `with` block."""

    def __init__(self, check_nan: bool = True) -> None:
        self._check_nan = check_nan

    def __enter__(self) -> None:
        super().__init__(True, self._check_nan)
