import io

import numpy as np
import pytest

import c10


@pytest.fixture
def to_onnx():
    """Exports a function, checks the model, and gives a function that runs it in ONNX Runtime."""
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    settings = runtime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 4

    def exported(function, args, **options):
        c10.onnx.export(function, args, file := io.BytesIO(), **options)
        onnx.checker.check_model(file.getvalue(), full_check=True)
        session = runtime.InferenceSession(file.getvalue(), settings)

        def run(*tensors):
            names = [given.name for given in run.model.graph.input]
            arrays = [np.array(tensor.detach().numpy()) for tensor in tensors]
            return list(
                map(c10.from_numpy, session.run(None, dict(zip(names, arrays, strict=True))))
            )

        run.model = onnx.load_from_string(file.getvalue())
        run.kinds = [node.op_type for node in run.model.graph.node]
        return run

    return exported
