"""The error that every exporter raises."""


class ExportError(RuntimeError):
    """A function does something that the format can't hold."""
