"""Rebuilt IRs, judged by OpenVINO on samples that `fix` never saw."""

import numpy as np
import openvino as ov
import pytest

import qinspect
from qinspect import formats
from qinspect.analysis.tune.rebuild.calibrating import Calibration
from qinspect.analysis.tune.rebuild.draft import RecipeDraft
from qinspect.analysis.tune.rebuild.fusing import with_biases_apart, with_biases_fused
from qinspect.analysis.tune.rebuild.sites import find_sites
from qinspect.engines import RunOptions, engine_for
from qinspect.errors import FileError
from qinspect.model.recipe import Recipe
from tests.onnx_format.models import save
from tests.rebuild.models import by_vendor, encoder, language, normal, separable, sqnr_db
from tests.rebuild.test_fix import fix, is_rebuilt, latencies  # noqa: F401

PRODUCT_KERNELS = ("Convolution", "FullyConnected", "MatMul")


def as_ir(reference, form="float16"):
    """As `ovc` saves it, or as it is read, with each convolution's bias shaped at run time."""
    model = ov.Core().read_model(reference) if form == "as read" else ov.convert_model(reference)
    ov.save_model(model, reference.with_suffix(".xml"), form == "float16")
    return reference.with_suffix(".xml")


def quantized_ir(source, inputs):
    model = ov.convert_model(by_vendor(source, inputs, "qdq"))
    model.set_rt_info("cat dog", ["model_info", "labels"])
    ov.save_model(model, source.with_name("int8.xml"))
    return source.with_name("int8.xml")


def split(inputs):
    return ({name: array[part] for name, array in inputs.items()} for part in (slice(32), slice(32, None)))


def compiled(path):
    return ov.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32", "SNIPPETS_MODE": "DISABLE"})


def ir_sqnr_db(model, reference, inputs):
    got, exact = (compiled(path)(inputs)[0].astype(float) for path in (model, reference))
    return 10 * np.log10(np.sum(exact**2) / np.sum((got - exact) ** 2))


def integer_kernels(path):
    """Whether each dense or convolution kernel takes codes, as the plugin compiles the model."""
    nodes = compiled(path).get_runtime_model().get_ordered_ops()
    products = [node for node in nodes if node.get_rt_info()["layerType"].astype(str) in PRODUCT_KERNELS]
    return [node.get_input_element_type(0).bitwidth == 8 for node in products]


def drafted(reference, inputs, most_bytes=np.inf):
    """The draft, and a function that writes it with some layers in float."""
    graph = formats.read(reference)
    fused = with_biases_fused(graph)
    calibration = Calibration(fused, find_sites(fused))
    session = engine_for(graph).open(calibration.keys, RunOptions(1))
    calibration.add(session.run({tensor.key: inputs[tensor.name] for tensor in graph.inputs}))
    is_ir = graph.format == "openvino"
    draft = RecipeDraft(fused, calibration, most_bytes, dynamic=False, mixed_kernels=is_ir, progress=lambda *_: None)

    def write(in_float=()):
        path = reference.with_stem("rebuilt")
        formats.write_recipe(graph, with_biases_apart(graph, draft.recipe(in_float)), graph, path)
        return path

    return draft, write


@pytest.mark.parametrize(
    ("make", "form"), [(encoder, "float16"), (encoder, "onnx"), (separable, "float16"), (separable, "onnx")]
)
def test_an_ir_is_rebuilt_into_integer_kernels(tmp_path, make, form):
    source, inputs = make(tmp_path)
    seen, unseen = split(inputs)
    reference = as_ir(source, form)
    model = quantized_ir(source, seen)
    repair = fix(model, source if form == "onnx" else reference, seen, "openvino")
    assert repair.passed and is_rebuilt(repair) and not repair.interface_changes
    assert ir_sqnr_db(repair.output, reference, unseen) > max(25, ir_sqnr_db(model, reference, unseen) + 3)
    assert integer_kernels(repair.output) == [True] * 3
    fixed = ov.Core().read_model(repair.output)
    assert fixed.get_rt_info(["model_info", "labels"]).astype(str) == "cat dog"
    assert (fixed.input().names, fixed.output().names) == ({"x"}, {"y"})
    assert qinspect.inspect(repair.output, reference, unseen, target="x86-avx2", strict=True).passed


def test_an_ir_is_held_to_the_latency_limit(tmp_path, latencies):  # noqa: F811
    source, inputs = encoder(tmp_path)
    reference = as_ir(source)
    model = quantized_ir(source, inputs)
    repair = fix(model, reference, inputs, "openvino", max_latency=0.3)
    assert not repair.passed and "0.50 times the float model's latency" in repair.shortfall


def test_any_convolutions_can_stay_in_float(tmp_path):
    source, inputs = separable(tmp_path)
    reference = as_ir(source)
    draft, write = drafted(reference, inputs)
    scores = [ir_sqnr_db(write(draft.noisiest()[:count]), reference, inputs) for count in range(4)]
    assert min(scores) > 25 and scores[-1] > 100


@pytest.mark.parametrize("seed", range(4))
def test_groups_and_added_biases_keep_their_meaning(tmp_path, seed):
    """A constant with a value for each column is no bias, even if there are as many columns as channels."""
    groups, rank = (2, 4)[seed % 2], 1 + seed // 2
    sizes = ", ".join(["8"] * rank)
    text = f"""g (float[N, 8, {sizes}] x) => (float[N, 8, {sizes}] y) {{
        a = Conv<group={groups}>(x, w) b = Add(bias, a) r = Relu(b) c = Conv(r, v) y = Add(c, columns)
    }}"""
    ones = [1] * rank
    constants = {"w": normal(seed, 8, 8 // groups, *ones), "v": normal(5, 8, 8, *ones), "columns": normal(6, 8) * 5}
    source, inputs = tmp_path / "float.onnx", {"x": normal(7, 32, 8, *[8] * rank)}
    save(source, text, 13, bias=normal(8, 8, *ones), **constants)
    reference = as_ir(source)
    assert ir_sqnr_db(drafted(reference, inputs)[1](), reference, inputs) > 28
    assert sqnr_db(drafted(source, inputs)[1](), source, inputs) > 28


@pytest.mark.parametrize("form", ["float16", "as read"])
def test_a_tied_table_is_stored_once_if_the_size_demands_it(tmp_path, form):
    source, inputs = language(tmp_path)
    reference = as_ir(source, form)
    most_bytes = 1.5 * 2000 * 64
    model = drafted(reference, inputs, most_bytes)[1]()
    assert formats.read(model).file_bytes <= most_bytes
    assert ir_sqnr_db(model, reference, inputs) > 28 and integer_kernels(model) == [True] * 2


def test_a_head_that_must_be_small_still_takes_any_input(tmp_path):
    text = """g (float[N, 8, 32, 32] x) => (float[N, 40] y) {
        a = Conv(x, w) r = Relu(a) p = GlobalAveragePool(r) f = Flatten(p) y = MatMul(f, head)
    }"""
    source = tmp_path / "float.onnx"
    save(source, text, 13, w=normal(0, 32, 8, 3, 3), head=normal(1, 32, 40))
    reference = as_ir(source)
    model = drafted(reference, {"x": normal(2, 8, 8, 32, 32)}, most_bytes=0)[1]()
    assert all(layer.inputs[1].holds_codes for layer in formats.read(model).layers if layer.weight_layout)
    assert ir_sqnr_db(model, reference, {"x": normal(3, 4, 8, 32, 32, scale=0.3) + normal(4, 4, 8, 1, 1)}) > 30


def test_a_bias_that_is_shaped_at_run_time_is_found(tmp_path):
    source, inputs = separable(tmp_path)
    model = ov.Core().read_model(source)
    model.reshape(inputs["x"].shape)
    ov.save_model(model, reference := tmp_path / "float.xml", False)
    draft, write = drafted(reference, inputs)
    np.testing.assert_array_equal(list(draft.quantized)[1].biases(), normal(2, 16))
    assert "ShapeOf" in reference.read_text() and integer_kernels(write()) == [True] * 3


def test_a_static_range_has_room_for_channels_that_never_fired(tmp_path):
    source = tmp_path / "float.onnx"
    save(source, "g (float[N, 256] x) => (float[N, 16] y) { r = Relu(x) y = MatMul(r, w) }", 13, w=normal(0, 256, 16))
    seen, unseen = (normal(seed, 128, 256) * 3 - 6 for seed in (1, 2))
    reference = as_ir(source)
    assert ir_sqnr_db(drafted(reference, {"x": seen})[1](), reference, {"x": unseen}) > 20


def test_the_originals_shapes_are_kept_and_never_widened(tmp_path):
    reference = as_ir(encoder(tmp_path)[0])
    narrowed = ov.Core().read_model(reference)
    narrowed.reshape([2, 12, 32])
    ov.save_model(narrowed, tmp_path / "narrow.xml")
    wide, narrow = formats.read(reference), formats.read(tmp_path / "narrow.xml")
    formats.write_recipe(wide, Recipe(), narrow, tmp_path / "o.xml")
    assert list(compiled(tmp_path / "o.xml").output().shape) == [2, 12, 24]
    with pytest.raises(FileError, match="takes shapes that the reference's does not"):
        formats.write_recipe(narrow, Recipe(), wide, tmp_path / "o.xml")


def test_a_bias_that_makes_up_for_a_shift_is_no_mismatch(tmp_path):
    text = "g (float[N, 12, 64] x) => (float[N, 12, 96] y) { a = MatMul(x, w) y = Add(a, bias) }"
    save(tmp_path / "float.onnx", text, 17, w=normal(0, 64, 96), bias=normal(1, 96, scale=0.1))
    reference = as_ir(tmp_path / "float.onnx")
    seen, unseen = split({"x": normal(2, 48, 12, 64) + normal(3, 64, scale=10)})
    model = drafted(reference, seen)[1]()
    assert integer_kernels(model) == [True] and ir_sqnr_db(model, reference, unseen) > 45
    assert not qinspect.inspect(model, reference).findings


def test_a_static_range_has_room_for_a_quiet_channel_to_fire_like_the_loud_ones(tmp_path):
    text = "g (float[N, 12, 64] x) => (float[N, 12, 16] y) { y = MatMul(x, w) }"
    save(tmp_path / "float.onnx", text, 17, w=normal(0, 64, 16))
    reference = as_ir(tmp_path / "float.onnx")
    x = normal(1, 48, 12, 64, scale=0.05).clip(0)
    x[:, 0, :16] += 5  # as steadily as on a sentence's first token, so that their extremes hardly vary
    x[32:, 1, 40] = 5
    seen, unseen = split({"x": x})
    assert ir_sqnr_db(drafted(reference, seen)[1](), reference, unseen) > 30
