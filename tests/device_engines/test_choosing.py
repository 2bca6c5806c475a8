import subprocess
import sys

import pytest

from qinspect.engines.devices import device_engine
from qinspect.errors import FileError, MissingExtra
from qinspect.formats import read
from tests.device_engines.agreement import OPTIONS
from tests.device_engines.models import qdq_cnn
from tests.tflite.models import cnn


@pytest.fixture
def graphs(tmp_path):
    return {"onnx": qdq_cnn(tmp_path / "model.onnx"), "tflite": read(cnn(tmp_path / "model.tflite"))}


@pytest.mark.parametrize(
    ("kind", "name", "message"),
    [
        ("onnx", "npu", "no device 'npu'; choose from qnn-htp, tflite-micro, openvino"),
        ("onnx", "onnxruntime", "choose from .*onnxruntime:PROVIDER"),
        ("onnx", "qnn-htp:v73", "no device 'qnn-htp:v73'"),
        ("onnx", "openvino:AUTO", "choose from CPU, GPU, NPU"),
        ("onnx", "onnxruntime:AzureExecutionProvider", "uses the network"),
        ("onnx", "tflite-micro", "runs only TFLite models"),
        ("tflite", "qnn-htp", "runs only ONNX models"),
        ("tflite", "onnxruntime:cuda", "runs only ONNX models"),
    ],
)
def test_a_wrong_choice_is_refused(graphs, kind, name, message):
    with pytest.raises(FileError, match=message):
        device_engine(graphs[kind], name)


@pytest.mark.parametrize(
    ("kind", "name", "package", "extra"),
    [
        ("onnx", "qnn-htp", "onnxruntime_qnn", "qnn"),
        ("tflite", "tflite-micro", "tflite_micro", "tflite-micro"),
        ("tflite", "openvino", "openvino", "openvino"),
        ("onnx", "onnxruntime:cpu", "onnxruntime", "onnxruntime"),
    ],
)
def test_a_missing_package_names_its_extra(graphs, monkeypatch, kind, name, package, extra):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(MissingExtra, match=f"needs the {extra} extra"):
        device_engine(graphs[kind], name).open((), OPTIONS)


def test_making_an_engine_loads_no_runtime(graphs):
    code = """
import sys
from pathlib import Path
from qinspect.engines.devices import device_engine
from qinspect.formats import read
for path, names in zip(sys.argv[1:], (["qnn-htp", "onnxruntime:cuda", "openvino"], ["tflite-micro", "openvino:NPU"])):
    for name in names:
        device_engine(read(Path(path)), name)
print(*{"onnxruntime", "onnxruntime_qnn", "openvino", "tflite_micro", "ai_edge_litert", "numba"} & set(sys.modules))
"""
    paths = [graph.path for graph in graphs.values()]
    assert subprocess.check_output([sys.executable, "-c", code, *paths], text=True).strip() == ""


def test_a_broken_package_gives_its_own_cause(graphs, monkeypatch, tmp_path):
    (tmp_path / "tflite_micro.py").write_text("raise ImportError('libstdc++ is too old')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "tflite_micro", raising=False)
    with pytest.raises(MissingExtra, match=r"fails to load: libstdc\+\+ is too old"):
        device_engine(graphs["tflite"], "tflite-micro").open((), OPTIONS)
