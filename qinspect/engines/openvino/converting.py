"""Has OpenVINO turn an ONNX model into an IR."""

from pathlib import Path

from qinspect.engines.openvino.session import imported_runtime
from qinspect.errors import cannot_run
from qinspect.model.graph import Graph


def save_as_ir(graph: Graph, path: Path) -> None:
    """Write the .xml and the .bin, with the weights as they are. Raises RunError."""
    openvino = imported_runtime(graph, "converting it")
    try:
        openvino.save_model(openvino.convert_model(graph.path), path, compress_to_fp16=False)
    except Exception as error:  # each of its frontends has its own types, which are not RuntimeErrors
        raise cannot_run(graph.path, str(error), "OpenVINO", "convert") from error
