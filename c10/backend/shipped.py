"""The backends that come with c10. Each is imported when its device is first named."""

from c10._tensor import Tensor, install
from c10.guts.type_id import TypeId
from c10.op.registry import announce_backend

# The CPU's ids are taken before any other, so that they are always 1 and 2.
TypeId("CPUTensor").add_strided_variant("StridedCPUTensor")
announce_backend("cpu", "c10.op.cpu", host=True)
announce_backend("meta", "c10.backend.meta")
announce_backend("lazy", "c10.lazy.device")
announce_backend("cuda", "c10.gpu.cuda", yields=True)
announce_backend("opencl", "c10.gpu.opencl", yields=True)


def _install_shortcuts(name: str) -> None:
    def move(tensor: Tensor, device: object = None, non_blocking: bool = False) -> Tensor:
        if isinstance(device, int):
            return tensor.to(f"{name}:{device}")
        return tensor.to(device or name)

    def is_there(tensor: Tensor) -> bool:
        return tensor.device.type == name

    move.__doc__ = f"The tensor on device {name!r}."
    install(f"is_{name}", property(is_there, doc=f"Whether the tensor is on device {name!r}."))
    if name != "meta":
        install(name, move)


for _name in ("cpu", "cuda", "meta"):
    _install_shortcuts(_name)
