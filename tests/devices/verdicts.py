"""What the real runtimes and compilers do with a model. Each runs in a process of its own, since some abort."""

import multiprocessing
from collections import Counter

import numpy as np
from ai_edge_litert import schema_py_generated as schema

_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload([__name__, "ethosu.vela.vela", "onnxruntime", "tflite_micro.runtime"])
_OPERATORS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_SNAPDRAGON_8_GEN_2 = "43"
_ARENA_BYTES = 2**25


def verdict(judge, path):
    """How many operators of each kind the judge leaves on the CPU, or None if it refuses the model."""
    answers, sender = _PROCESSES.Pipe(duplex=False)
    process = _PROCESSES.Process(target=_answer, args=(judge, path, sender))
    process.start()
    sender.close()
    try:
        return Counter(answers.recv())
    except EOFError:
        return None
    finally:
        process.join()


def _answer(judge, path, sender):
    sender.send(judge(path))


def micro(path):
    from tflite_micro import runtime

    interpreter = runtime.Interpreter.from_file(str(path), arena_size=_ARENA_BYTES)
    for index in range(schema.Model.GetRootAs(path.read_bytes()).Subgraphs(0).InputsLength()):
        details = interpreter.get_input_details(index)
        interpreter.set_input(np.ones(details["shape"], details["dtype"]), index)
    interpreter.invoke()
    return []


def vela(path):
    from ethosu.vela import vela as compiler

    compiler.main([str(path), "--output-dir", str(path.parent)])
    model = schema.ModelT.InitFromPackedBuf(path.with_name(f"{path.stem}_vela.tflite").read_bytes())
    codes = [model.operatorCodes[each.opcodeIndex] for graph in model.subgraphs for each in graph.operators or ()]
    left = [code for code in codes if code.customCode != b"ethos-u"]
    return [_OPERATORS[max(code.builtinCode, code.deprecatedBuiltinCode)] for code in left]


def qnn(path):
    """The Q/DQ pairs are not counted, since those at the model's ends always stay on the CPU."""
    import onnxruntime
    import onnxruntime_qnn as plugin

    onnxruntime.register_execution_provider_library(plugin.EP_NAME, plugin.get_library_path())
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == plugin.EP_NAME]
    backend = {"backend_path": plugin.get_qnn_htp_path(), "soc_model": _SNAPDRAGON_8_GEN_2}
    options.add_provider_for_devices(devices, backend)
    session = onnxruntime.InferenceSession(path, options, enable_fallback=False)
    parts = [part for part in session.get_provider_graph_assignment_info() if part.ep_name != plugin.EP_NAME]
    ops = [node.op_type for part in parts for node in part.get_nodes()]
    return [op for op in ops if op not in ("QuantizeLinear", "DequantizeLinear")]
