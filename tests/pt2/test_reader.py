import copy
import os
import pickle
import random
import subprocess
import sys
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest

import qinspect
from qinspect import formats
from qinspect.errors import FileError
from qinspect.model.edits import Edit
from qinspect.model.quantizers import Affine
from qinspect_kernels.number_types import NUMBER_TYPES
from tests.pt2.programs import FACTORS, INT8, WEIGHTS, Program, convolution, float_convolution

MUTATIONS = int(os.environ.get("QINSPECT_MUTATIONS", 200))
ODD_VALUES = [None, -1, 0, 2**31, 2**70, 1e39, -0.5, "NaN", "", "x", "value_0", "value_3", [], [0], {}, True]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.pt2"


def weight_sqnr_db(inspection):
    return next(each.local.sqnr_db for each in inspection.tensors if each.name == "stem.conv.weight")


def expected_sqnr_db(reals):
    folded = WEIGHTS * FACTORS[:, None, None, None]
    return pytest.approx(10 * np.log10(np.sum(folded**2) / np.sum((folded - reals) ** 2)), abs=0.01)


@pytest.mark.parametrize("keeps_floats", [True, False])
def test_tensors_have_the_modules_names_and_the_stored_values(path, keeps_floats):
    program, reals = convolution(keeps_floats=keeps_floats)
    graph = formats.read(program.save(path))
    types = {name: tensor.quantizer.type_name for name, tensor in graph.quantized.items()}
    assert types == {"stem.conv.weight": "int8_narrow", "x": "int8", "stem.conv": "int8"}
    np.testing.assert_allclose(graph.quantized["stem.conv.weight"].reals(), reals, rtol=1e-6)
    assert not graph.unread


def test_kept_floats_give_the_weights_error_with_no_reference(path):
    program, reals = convolution()
    assert weight_sqnr_db(qinspect.inspect(program.save(path))) == expected_sqnr_db(reals)


def test_the_references_batch_normalization_is_folded(path):
    reference = float_convolution().save(path.with_name("float.pt2"))
    program, reals = convolution(keeps_floats=False)
    inspection = qinspect.inspect(program.save(path), reference)
    assert weight_sqnr_db(inspection) == expected_sqnr_db(reals)
    assert not [each for each in inspection.findings if each.severity != "note"]
    wrong = qinspect.inspect(convolution(bias=-4.0)[0].save(path), reference)
    assert "stem.conv.weight_bias" in wrong.findings[0].tensors


@pytest.mark.parametrize("target", ["quantized_decomposed.dequantize_per_channel_group", "torchao.dequantize_affine"])
def test_groups(path, target):
    random = np.random.default_rng(1)
    codes = random.integers(-8, 8, (4, 16), np.int8)
    scales = random.uniform(0.1, 1, (4, 2)).astype(np.float32)
    zeros = random.integers(-2, 2, (4, 2), np.int8)
    program = Program((1, 16))
    stored = [program.stored(*each) for each in (("_frozen_param0", codes), ("scales", scales), ("zeros", zeros))]
    if "affine" in target:
        arguments = {"block_size": [1, 8], "scale": stored[1], "zero_point": stored[2], "input_dtype": np.int8}
    else:
        arguments = {"scales": stored[1], "zero_points": stored[2], "dtype": np.int8, "group_size": 8}
    weight = program.call(f"{target}.default", (4, 16), input=stored[0], quant_min=-8, quant_max=7, **arguments)
    program.call("aten.linear.default", (1, 4), "head", input="x", weight=weight)
    tensor = formats.read(program.save(path)).quantized["head.weight"]
    assert (tensor.quantizer.type_name, tensor.quantizer.block_size) == ("int4", 8)
    np.testing.assert_allclose(tensor.reals(), (codes - zeros.repeat(8, 1)) * scales.repeat(8, 1), rtol=1e-6)


@pytest.mark.parametrize(
    ("fault", "rule"), [({"scale": 0.0}, "degenerate-range"), ({"read_with": 0.3}, "dequantize-mismatch")]
)
def test_faults_in_the_file_are_named(path, fault, rule):
    finding = qinspect.inspect(convolution(**fault)[0].save(path), measure=False).findings[0]
    assert finding.rule == rule and finding.tensors[0] == "stem.conv"


def test_an_unknown_quantized_operator_is_named(path):
    program, _ = convolution()
    program.call("quantized_decomposed.embedding_byte.default", (1, 4), "table", weight="x", **INT8)
    assert formats.read(program.save(path)).unread == (
        "table: embedding_byte was not read, as qinspect does not know it",
    )


def test_checking_loads_no_torch(path):
    convolution()[0].save(path)
    code = f"import qinspect, sys; assert qinspect.inspect({str(path)!r}, measure=False).passed; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "torch" not in modules


def test_a_pickled_weight_is_refused(path):
    program, _ = convolution()
    program.weights["_scale_0"]["use_pickle"] = True
    program.files[f"data/weights/{program.weights['_scale_0']['path_name']}"] = pickle.dumps([1.0])
    with pytest.raises(FileError, match=r"_scale_0.*pickled"):
        formats.read(program.save(path))


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        (["a/data/aotinductor/model/model.so"], "AOTInductor"),
        (["serialized_exported_program.json"], "old PyTorch"),
        (["a/models/one.json", "a/models/two.json"], "2 programs"),
        (["a/data.pkl"], "no exported program"),
    ],
)
def test_other_archives_are_named_for_what_they_are(path, entries, cause):
    with zipfile.ZipFile(path, "w") as archive:
        for entry in entries:
            archive.writestr(entry, "{}")
    with pytest.raises(FileError, match=cause):
        formats.read(path)


def test_an_archive_that_was_zipped_again_is_refused(path):
    with pytest.raises(FileError, match="compressed"):
        formats.read(convolution()[0].save(path, compression=zipfile.ZIP_DEFLATED))


def test_advice_names_the_modules(path):
    graph = formats.read(convolution()[0].save(path))
    assert formats.advice(graph, [Edit("stem.conv", None)])["modules_to_skip"] == ["stem.conv"]


def test_extract_says_which_formats_it_takes(path):
    with pytest.raises(FileError, match=r"takes ONNX, .* and not PyTorch"):
        qinspect.extract(convolution()[0].save(path), "stem.conv", path.parent / "layer")


def test_a_notebook_stores_one_line_of_text(path):
    lines = []
    qinspect.inspect(convolution()[0].save(path), measure=False)._repr_pretty_(
        SimpleNamespace(text=lines.append), False
    )
    assert lines == [f"<Inspection of {path}: passed>"]


def test_a_notebook_shows_the_report_in_a_frame(path):
    shown = qinspect.inspect(convolution()[0].save(path), measure=False)._repr_html_()
    assert shown.startswith("<iframe") and shown.count("<") == 2
    assert "stem.conv.weight" in shown and "about:srcdoc" in shown


def places(document):
    for key in range(len(document)) if isinstance(document, list) else document:
        yield document, key
        if isinstance(document[key], list | dict):
            yield from places(document[key])


def mutant(program, path, rng):
    documents = copy.deepcopy(program.documents())
    if rng.random() < 0.75:
        parent, key = rng.choice(list(places(documents)))
        parent[key] = rng.choice(ODD_VALUES)
        return program.save(path, documents)
    data = bytearray(program.save(path).read_bytes())
    for _ in range(rng.randint(1, 4)):
        data[rng.randrange(rng.choice([0, len(data) - 600]), len(data))] = rng.randrange(256)
    path.write_bytes(data[: rng.randrange(1, len(data))] if rng.random() < 0.1 else data)
    return path


def test_mutated_files_give_results_or_refusals(tmp_path):
    normalized = float_convolution()
    normalized.rounded("value_1", (1, 6, 4, 4), 0.1)
    programs = convolution()[0], normalized
    refused = 0
    for seed in range(MUTATIONS):
        rng = random.Random(seed)
        path = mutant(rng.choice(programs), tmp_path / f"{seed}.pt2", rng)
        try:
            assert qinspect.inspect(path, measure=False).tensors
        except FileError:
            refused += 1
        else:
            constants = [tensor for tensor in formats.read(path).tensors if tensor.is_constant]
            assert all(tensor.load().shape == tensor.static_shape for tensor in constants), seed
    assert 0 < refused < MUTATIONS


def test_int32_codes_are_written_exactly_and_saturate(path):
    graph = formats.read(convolution()[0].save(path))
    reals = np.resize(np.float64([2**24 + 1, 2**40]), WEIGHTS.shape)
    wide = Affine(NUMBER_TYPES["int32"], np.ones((), np.float32), np.zeros((), np.int32))
    formats.write(graph, [Edit("stem.conv.weight", wide, reals)], path.with_name("copy.pt2"))
    codes = formats.read(path.with_name("copy.pt2")).quantized["stem.conv.weight"].load()
    assert codes.flat[:2].tolist() == [2**24 + 1, 2**31 - 1]


def frozen(program, number, codes):
    stored = program.stored(f"_frozen_param{number}", codes)
    target = "quantized_decomposed.dequantize_per_tensor.default"
    return program.call(target, codes.shape, input=stored, scale=0.1, zero_point=0, **INT8)


@pytest.mark.parametrize("number", [0, 7])
def test_frozen_constants_have_the_same_names_in_every_build(path, number):
    own, other, shift = np.random.default_rng(2).integers(-127, 128, (3, 8, 8), np.int8)
    program = Program((8, 8))
    program.stored("attention.out_proj.weight", own * np.float32(0.1))
    y = program.call("aten.linear.default", (8, 8), "attention", input="x", weight=frozen(program, number, other))
    y = program.call("aten.linear.default", (8, 8), "attention", input=y, weight=frozen(program, number + 1, own))
    program.call("aten.cross.default", (8, 8), "attention", input=y, other=frozen(program, number + 2, shift))
    names = ["attention.linear.weight", "attention.out_proj.weight", "attention.cross.constant"]
    assert list(formats.read(program.save(path)).quantized) == names
