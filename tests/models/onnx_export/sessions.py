"""Run traced functions in onnxruntime."""

import onnx
import onnxruntime

from midface.models.onnx_export.control_flow import add_input, add_output
from midface.models.onnx_export.export import create_onnx_model
from midface.models.onnx_export.graphs import open_graph


def create_session(content):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(content, options)


def compile_graph(graph):
    model = create_onnx_model(graph)
    onnx.checker.check_model(model)
    return create_session(model.SerializeToString())


def compile_function(function, *examples):
    """Return `function` as it runs in onnxruntime, on arrays with the rank of `examples`."""
    with open_graph() as graph:
        inputs = [add_input(example.dtype, [None] * example.ndim) for example in examples]
        add_output(function(*inputs))
    session = create_session(create_onnx_model(graph).SerializeToString())
    names = [value.name for value in inputs]
    return lambda *arrays: session.run(None, dict(zip(names, arrays, strict=True)))[0]


def run_traced(function, *arrays):
    return compile_function(function, *arrays)(*arrays)
