"""The names that PyTorch's pickles use for tensors and their parts."""

from c10.op.create.legacy import WORDS

STORAGE_CLASSES = {kind: f"torch.{word}Storage" for kind, word in WORDS.items()}
UNTYPED_STORAGE = "torch.storage.UntypedStorage"
TENSOR = "torch.Tensor"
PARAMETER = "torch.nn.parameter.Parameter"
SIZE = "torch.Size"
DEVICE = "torch.device"

# What a file of the format before 1.6 starts with.
MAGIC_NUMBER, FORMAT_VERSION = 0x1950A86A20F9469CFC6C, 1001

# (a file that holds one storage)
LOAD_FROM_BYTES = "torch.storage._load_from_bytes"
# (storage, offset, sizes, strides)
REBUILD_OLDEST = "torch._utils._rebuild_tensor"
# (storage, offset, sizes, strides, requires_grad, hooks), and for the second a dtype
REBUILD = "torch._utils._rebuild_tensor_v2"
REBUILD_WITH_DTYPE = "torch._utils._rebuild_tensor_v3"
# (dtype, sizes, strides, requires_grad)
REBUILD_META = "torch._utils._rebuild_meta_tensor_no_storage"
# (CPU tensor, dtype, device, requires_grad)
REBUILD_ON_DEVICE = "torch._utils._rebuild_device_tensor_from_cpu_tensor"
# (tensor, requires_grad, hooks), and for the second a state
REBUILD_PARAMETER = "torch._utils._rebuild_parameter"
REBUILD_PARAMETER_WITH_STATE = "torch._utils._rebuild_parameter_with_state"
# (function, class, the function's arguments, state)
REBUILD_SUBCLASS = "torch._tensor._rebuild_from_type_v2"
# (layout, (indices, values, sizes, ...)), and (the name of a layout)
REBUILD_SPARSE = "torch._utils._rebuild_sparse_tensor"
GET_LAYOUT = "torch.serialization._get_layout"
