"""A SummaryWriter on the tensorboard package alone, which is all that packages ask for."""

from __future__ import annotations

import os
import socket
import time
from types import SimpleNamespace
from typing import Any, Self

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.histogram.summary_v2 import histogram_pb
from tensorboard.plugins.hparams import summary_v2 as hp
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.event_file_writer import EventFileWriter


def _hparams(hparam_dict: Any, metric_dict: Any, *domains: Any) -> tuple[Any, Any, Any]:
    """The summaries of an experiment, of the start of a run, and of its end."""
    values = {name: value for name, value in hparam_dict.items() if value is not None}
    experiment = hp.hparams_config_pb(map(hp.HParam, values), map(hp.Metric, metric_dict))
    return experiment, hp.hparams_pb(values), Summary()


summary = SimpleNamespace(hparams=_hparams)


class SummaryWriter:
    """Writes scalars, text and histograms. Images and the rest need tensorboardX."""

    def __init__(
        self, log_dir: Any = None, comment: str = "", *, max_queue: int = 10, flush_secs: int = 120,
        filename_suffix: str = "",
    ) -> None:  # fmt: skip
        run = f"{time.strftime('%b%d_%H-%M-%S')}_{socket.gethostname()}{comment}"
        self.log_dir = os.fspath(log_dir or os.path.join("runs", run))
        self._settings = max_queue, flush_secs, filename_suffix
        self._file = EventFileWriter(self.log_dir, *self._settings)

    def add_summary(self, summary: Any, global_step: Any = None, walltime: Any = None) -> None:
        self._file = self._file or EventFileWriter(self.log_dir, *self._settings)
        step, when = int(global_step or 0), walltime or time.time()
        self._file.add_event(Event(summary=summary, step=step, wall_time=when))

    def add_scalar(self, tag: str, scalar_value: Any, *when: Any, **more: Any) -> None:
        value = Summary.Value(tag=tag, simple_value=float(scalar_value))
        self.add_summary(Summary(value=[value]), *when, **more)

    def add_text(self, tag: str, text_string: str, *when: Any, **more: Any) -> None:
        self.add_summary(text_pb(f"{tag}/text_summary", text_string), *when, **more)

    def add_histogram(self, tag: str, values: Any, global_step: Any = None) -> None:
        array = values.double().numpy(force=True) if hasattr(values, "detach") else values
        self.add_summary(histogram_pb(tag, array), global_step)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"under c10, SummaryWriter.{name} needs: pip install tensorboardX")

    def get_logdir(self) -> str:
        return self.log_dir

    def flush(self) -> None:
        if self._file:
            self._file.flush()

    def close(self, *error: Any) -> None:
        if self._file:
            self._file.close()
        self._file = None

    def __enter__(self) -> Self:
        return self

    _get_file_writer, __exit__ = __enter__, close
