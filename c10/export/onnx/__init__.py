"""From a traced graph to an ONNX model. `exporting` is the entry point."""

try:
    import onnx
except ImportError as error:
    raise ImportError("onnx.export needs `pip install 'c10[onnx]'`") from error
