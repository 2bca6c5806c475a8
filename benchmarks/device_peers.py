"""Bare runs that give every quantized tensor: python -m benchmarks.device_peers RUNTIME MODEL INPUTS [DUMPS]"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.peers import rows_of
from qinspect.telemetry import disable_telemetry

Arrays = dict[str, np.ndarray]
Run = Callable[[Arrays], Arrays]


def _with_codes_as_outputs(model: Path) -> bytes:
    import onnx

    proto = onnx.load(model)
    varying = {value.name for value in proto.graph.input}
    for node in proto.graph.node:
        if varying.intersection(node.input):
            varying.update(node.output)
            if node.op_type == "QuantizeLinear":
                proto.graph.output.append(onnx.ValueInfoProto(name=node.output[0]))
    return proto.SerializeToString()


def _onnxruntime(model: Path, on_qnn: bool = False) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # waiting would count as CPU time
    if on_qnn:
        import onnxruntime_qnn as qnn

        onnxruntime.register_execution_provider_library(qnn.EP_NAME, qnn.get_library_path())
        devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == qnn.EP_NAME]
        options.add_provider_for_devices(devices, {"backend_path": qnn.get_qnn_htp_path(), "soc_model": "43"})
    session = onnxruntime.InferenceSession(_with_codes_as_outputs(model), options)
    names = [output.name for output in session.get_outputs()]
    return lambda feed: dict(zip(names, session.run(None, feed), strict=True))


def _openvino(model: Path) -> Run:
    import openvino

    core = openvino.Core()
    network = core.read_model(_with_codes_as_outputs(model))
    return core.compile_model(network, "CPU", {"INFERENCE_PRECISION_HINT": "f32"}).create_infer_request().infer


def _codes(feed: Arrays, scale: Any, zero_point: Any) -> np.ndarray:
    (reals,) = feed.values()
    return (np.rint(reals / scale) + zero_point).clip(-128, 127).astype(np.int8)


def _litert(model: Path) -> Run:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(model), experimental_preserve_all_tensors=True)
    interpreter.allocate_tensors()
    (entry,) = interpreter.get_input_details()
    results = [op["outputs"][0] for op in interpreter._get_ops_details() if op["op_name"] != "DELEGATE"]

    def run(feed: Arrays) -> Arrays:
        interpreter.set_tensor(entry["index"], _codes(feed, *entry["quantization"]))
        interpreter.invoke()
        return {str(index): interpreter.get_tensor(index) for index in results}

    return run


def _tflite_micro(model: Path) -> Run:
    from ai_edge_litert.schema_py_generated import Model
    from tflite_micro import runtime

    keep_all = runtime.InterpreterConfig.kPreserveAllTensors
    interpreter = runtime.Interpreter.from_file(str(model), intrepreter_config=keep_all)
    grid = interpreter.get_input_details(0)["quantization_parameters"]
    graph = Model.GetRootAs(model.read_bytes()).Subgraphs(0)
    results = [graph.Operators(number).Outputs(0) for number in range(graph.OperatorsLength())]

    def run(feed: Arrays) -> Arrays:
        interpreter.set_input(_codes(feed, grid["scales"], grid["zero_points"]), 0)
        interpreter.invoke()
        return {str(index): interpreter.GetTensor(index, 0)["tensor_data"] for index in results}

    return run


RUNTIMES: dict[str, Callable[[Path], Run]] = {
    "onnxruntime": _onnxruntime,
    "qnn-htp": partial(_onnxruntime, on_qnn=True),
    "openvino": _openvino,
    "litert": _litert,
    "tflite-micro": _tflite_micro,
}


def main(runtime: str, model: str, inputs: str, dumps: str | None = None, form: str = "raw") -> None:
    run = RUNTIMES[runtime](Path(model))
    for number, feed in enumerate(rows_of(Path(inputs))):
        tensors = run(feed)
        if dumps and form == "npz":
            Path(dumps).mkdir(exist_ok=True)
            np.savez(Path(dumps) / f"{number}.npz", **{name.replace("/", "_"): each for name, each in tensors.items()})
        elif dumps:
            folder = Path(dumps) / f"Result_{number}"
            folder.mkdir(parents=True)
            for name, codes in tensors.items():
                codes.tofile(folder / f"{name.replace('/', '_')}.raw")


if __name__ == "__main__":
    disable_telemetry()
    main(*sys.argv[1:])
