"""Memory formats and layouts."""


class _Named:
    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return f"c10.{self.name}"

    def __reduce__(self) -> str:
        return self.name


class memory_format(_Named):
    """The order in which a new tensor's dimensions lie in memory."""


class layout(_Named):
    """How a tensor's elements are addressed. Every c10 tensor is strided."""


contiguous_format = memory_format("contiguous_format")
preserve_format = memory_format("preserve_format")
channels_last = memory_format("channels_last")
channels_last_3d = memory_format("channels_last_3d")
strided = layout("strided")
