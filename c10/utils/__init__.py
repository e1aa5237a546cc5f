"""Tools around a model. `c10.utils.data` loads data sets."""

from c10.utils import data

__all__ = ["data"]
