import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

import qinspect
from qinspect.backends.records import TARGETS
from qinspect.errors import FileError
from qinspect.formats import read
from qinspect.formats.layers.schema import BACKEND_TARGETS
from qinspect.model.sizes import format_shape
from qinspect.rules import check_file
from tests.layers.files import EVERY_KIND, read_layers, read_text


def facts(graph):
    tensors = [
        (t.name, t.shape, t.storage, t.role, t.load and t.load().tolist(), t.quantizer and repr(t.quantizer))
        for t in graph.tensors
    ]
    return graph.target, tensors, [(layer.kind, layer.integer, layer.clamp, layer.window) for layer in graph.layers]


def test_the_graph(tmp_path):
    graph = read_text(tmp_path, EVERY_KIND)
    assert (graph.target, [tensor.name for tensor in graph.outputs]) == ("nnapi", ["y"])
    assert [layer.name for layer in graph.layers if not layer.integer] == ["rounded", "scaled", "codes", "real", "y"]
    shapes = {name: format_shape(tensor.shape) for name, tensor in graph.quantized.items()}
    assert [shapes[name] for name in ("blur", "pool", "flat", "sum")] == [
        "[?, 2, 4, 4]",
        "[?, 1, 2, 2]",
        "[?, 4]",
        "[?, 3]",
    ]
    bias = graph.quantized["dense.bias"]
    assert (bias.role, bias.storage, bias.quantizer.scale) == ("bias", "int32", np.float32(0.02) * np.float32(0.01))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("m.toml", "\ufeff" + EVERY_KIND.replace("\n", "\r\n")),
        ("M.TOML", EVERY_KIND.replace("fake_quantize", "FakeQuantize").replace("inner_product", "INNER-PRODUCT")),
        ("m.toml", EVERY_KIND.replace("u8s8s8s32", "U8S8S8S32").replace('"uint8"', '"U8"').replace("relu6", "ReLU6")),
        (
            "m.toml",
            EVERY_KIND.replace("zero_point", "zeroPoint").replace("kind", "Kind").replace("[layers]", "[Layers]"),
        ),
        ("m.json", "\ufeff" + json.dumps(tomllib.loads(EVERY_KIND), indent=1).replace("\n", "\r\n")),
        (
            "m.toml",
            EVERY_KIND.replace("= 256", "= 256.0")
            .replace("= 128", "= 128.0")
            .replace("= 1\n", '= "1"\n')
            .replace("0.05", '"0.05"'),
        ),
    ],
    ids=["bom-crlf", "kinds", "choices", "keys", "json", "numbers"],
)
def test_spellings_read_the_same(tmp_path, name, text):
    assert facts(read_text(tmp_path, text, name)) == facts(read_text(tmp_path, EVERY_KIND, "clean.toml"))


@pytest.mark.parametrize("scale", ["[NaN, -Infinity]", '["nan", "-inf"]', '["NaN", "-Inf"]'])
def test_nan_and_inf_survive(tmp_path, scale):
    text = json.dumps(tomllib.loads(EVERY_KIND)).replace("[0.01, 0.02]", scale)
    for graph in (
        read_text(tmp_path, text, "m.json"),
        read_text(tmp_path, EVERY_KIND.replace("[0.01, 0.02]", "[nan, -inf]")),
    ):
        np.testing.assert_array_equal(graph.quantized["blur.weights"].quantizer.scale, [np.nan, -np.inf])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 1", "version = 2", "needs a newer qinspect"),
        ("version = 1", "", "add `version = 1`"),
        ("levels = 256", "levels = 256,", "line 23"),
        ("levels = 256", 'levels = "many"', "layers[0].levels: Expected `int`"),
        ("levels = 256", "", "layers[0]: Object missing required field `levels`"),
        ("levels = 256", "levels = 256\nLevels = 2", "given twice"),
        (
            "zero_point = 128",
            "zero_piont = 128",
            "layers[2].output: unknown key 'zero_piont'; did you mean 'zero_point'?",
        ),
        ('"depthwise"', '"depthwize"', "layers[3]: unknown kind 'depthwize'; did you mean 'depthwise'?"),
        (
            '["dense", "floor"]',
            '["dens", "floor"]',
            "layers[10].inputs: nothing before it is named 'dens'; did you mean 'dense'?",
        ),
        ('["dense", "floor"]', '["dense"]', "maximum takes 2, not 1"),
        ('name = "pool"', 'name = "conv"', "'conv' is already taken"),
        ("[-5, 0, 5]", "[-5, 0, 128]", "constants[0].codes: 128 is not an integer in int8's range"),
        ("[-5, 0, 5]", "[-5, 0.5, 5]", "0.5 is not an integer"),
        ("[-5, 0, 5]", "[[-5], [0, 5]]", "rows differ in length"),
        ("[-5, 0, 5]", "[-5, 0]", "do not broadcast"),
        ("scale = 0.1\n", "", "need a `scale`"),
        ("scale = 0.1\n", "scale = [1, 2, 3]\n", "which `axis`"),
        ("scale = 0.1\n", 'scale = "0,1"\n', "constants[0].scale: expected numbers"),
        ('type = "uint8", scale = 0.05', "scale = 0.05", "need an integer `type`"),
        ("u8s8s8s32", "s8s8s8s32", "are int8, int8, int8, but they are uint8, int8, int8"),
        ("shape = [-1, 4]", "shape = [-1, 2]", "as many inputs as the last size of [?, 2]"),
        ("[100, -200, 300]", "[100]", "layers[8].bias: it has shape [1], not [3]"),
        ("size = 2", "size = 5", "is empty"),
        ('["?", 2, 4, 4]', '["?", 2, 40000, 40000]', "over the limit"),
    ],
)
def test_errors_give_the_line_or_key(tmp_path, old, new, message):
    assert old in EVERY_KIND
    with pytest.raises(FileError, match=re.escape(message)):
        read_text(tmp_path, EVERY_KIND.replace(old, new))


def test_other_documents_are_named(tmp_path):
    for text, message in [
        ('{"schema_version": 1, "model": "m.onnx", "findings": [], "tensors": []}', "saved report"),
        ("[1]", "not a layer file"),
        ('{"layers": 1, "layers": 2}', "given twice"),
        ("[" * 100_000, "not valid JSON"),
    ]:
        with pytest.raises(FileError, match=message):
            read_text(tmp_path, text, "m.json")


def test_array_files_stay_in_the_folder_and_hold_no_pickles(tmp_path):
    folder = tmp_path / "model"
    (folder / "arrays").mkdir(parents=True)
    np.save(folder / "arrays/good.npy", np.array([-5, 0, 5], ">i2"))
    np.save(folder / "pickled.npy", np.array([{}], object))
    np.save(tmp_path / "outside.npy", [1, 2, 3])
    (folder / "link.npy").symlink_to(tmp_path / "outside.npy")
    (folder / "short.npy").write_bytes((tmp_path / "outside.npy").read_bytes()[:-4])
    graph = read_text(folder, EVERY_KIND.replace("[-5, 0, 5]", "'arrays\\good.npy'"))
    assert (graph.quantized["floor"].load().tolist(), graph.files) == ([-5, 0, 5], (folder / "arrays/good.npy",))
    refusals = dict.fromkeys(
        ("../outside.npy", "link.npy", tmp_path / "outside.npy"), "outside the layer file's folder"
    )
    for name, message in (
        refusals | {"pickled.npy": "Object arrays", "short.npy": "not a whole", "no.npy": "no file"}
    ).items():
        with pytest.raises(FileError, match=message):
            read_text(folder, EVERY_KIND.replace("[-5, 0, 5]", f"'{name}'"))


def test_a_scale_that_does_not_fit_is_a_finding(tmp_path):
    scale = {"kind": "scale", "name": "gain", "scale": np.ones((1, 2, 1, 1))}
    graph = read_layers(tmp_path, {"shape": [2, 3, 4, 5], "type": "uint8", "scale": 0.1}, scale)
    (finding,) = check_file(graph, graph.target).findings
    assert finding.rule == "broadcast-mismatch"
    assert "gain" in finding.message and "size 2 on dimension 1, where the input has 3" in finding.message


def test_backends_have_arithmetic_and_a_target():
    from qinspect.backends.records import ARITHMETICS

    assert set(BACKEND_TARGETS) <= set(ARITHMETICS) and set(BACKEND_TARGETS.values()) <= set(TARGETS)


def test_reading_loads_no_numba(tmp_path):
    script = "import sys, pathlib, qinspect.formats as f; f.read(pathlib.Path(sys.argv[1])); print(*sys.modules)"
    path = read_text(tmp_path, EVERY_KIND).path
    assert "numba" not in subprocess.check_output([sys.executable, "-c", script, path], text=True).split()


def test_the_manuals_example_reads(tmp_path):
    page = (Path(qinspect.__file__).parents[1] / "docs/formats/layer-file.md").read_text()
    (tmp_path / "m.toml").write_text(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])
    assert [layer.integer for layer in read(tmp_path / "m.toml").layers] == [False, True, True]
