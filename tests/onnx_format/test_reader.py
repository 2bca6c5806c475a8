import csv
import os
import random
import re

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import qinspect
from qinspect import formats
from qinspect.analysis.jobs import job
from qinspect.errors import FileError, QinspectError
from qinspect.model.quantizers import Dynamic
from qinspect.model.request import Request
from qinspect.model.sizes import format_shape
from tests.onnx_format.models import dense, run, save

RANDOM = np.random.default_rng(0)
TYPES = ["int8", "uint8", "int16", "uint16", "int4", "uint4", "int2", "uint2", "float8_e4m3fn", "float8_e5m2"]
LAYOUTS = {"tensor": ("", ()), "axis": ("<axis = 0>", (3,)), "block": ("<axis = 1, block_size = 4>", (3, 3))}


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("granularity", LAYOUTS)
@pytest.mark.parametrize("name", TYPES)
def test_weights_decode_as_in_onnxruntime(tmp_path, name, granularity, external):
    settings, shape = LAYOUTS[granularity]
    codes = RANDOM.integers(0 if name[0] == "u" else -2, 2, (3, 11)).astype(name)
    zero_point = RANDOM.integers(0, 2 if "int" in name else 1, shape).astype(name)
    text = f"m (float[1] x) => (float[3, 11] y) {{ y = DequantizeLinear{settings}(w, s, z) }}"
    path = save(tmp_path / "m.onnx", text, 25, external, w=codes, s=RANDOM.random(shape, "f4"), z=zero_point)
    weights = formats.read(path).quantized["w"]
    assert (weights.quantizer.type_name, weights.quantizer.granularity) == (name, granularity)
    np.testing.assert_array_equal(weights.reals(), run(path, {"x": np.zeros(1, "f4")})["y"])


def test_float4_codes_are_their_values(tmp_path):
    codes = np.array([0.5, 6, -1.5], ml_dtypes.float4_e2m1fn)
    text = "m (float[1] x) => (float[3] y) { y = DequantizeLinear(w, s) }"
    graph = formats.read(save(tmp_path / "m.onnx", text, 25, w=codes, s=np.float32(2)))
    assert graph.quantized["w"].reals().tolist() == [1, 12, -3]


def test_tensors_have_the_names_and_roles_that_users_see(tmp_path):
    dense(tmp_path / "m.onnx")
    graph = formats.read(tmp_path / "m.onnx")
    roles = {name: tensor.role for name, tensor in graph.quantized.items()}
    assert roles == {"x": "activation", "w_quantized": "weight", "b_quantized": "bias", "y": "activation"}
    gemm = graph.origin(graph.quantized["y"])
    assert (gemm.kind, gemm.weight_layout) == ("dense", "OI")
    assert [tensor.name for tensor in gemm.inputs] == ["x", "w_quantized", "b_quantized"]


def test_parameters_in_constant_nodes_subgraphs_and_the_microsoft_domain(tmp_path):
    text = """m (float[2] x, bool c) => (float[2] y) {
        s = Constant<value_float = 0.5>()
        wide = Constant<value = int64 {3}>()
        z = Cast<to = 4>(wide)
        y = If<then_branch = a () => (float[2] d) {
            q = com.microsoft.QuantizeLinear(x, s, z)
            d = com.microsoft.DequantizeLinear(q, s, z)
        }, else_branch = b () => (float[2] e) { e = Identity(x) }>(c)
    }"""
    (tensor,) = formats.read(save(tmp_path / "m.onnx", text)).quantized.values()
    assert (tensor.name, tensor.quantizer.type_name, tensor.scope) == ("x", "uint16", "If/then_branch")
    assert (tensor.quantizer.scale, tensor.quantizer.zero_point) == (0.5, 3)


def test_a_bad_scale_on_the_dequantize_side_alone_is_seen(tmp_path):
    text = "m (float[2] x) => (float[2] y) { q = QuantizeLinear(x, good) y = DequantizeLinear(q, bad) }"
    path = save(tmp_path / "m.onnx", text, good=np.float32(1), bad=np.float32("nan"))
    (finding,) = job.run(Request(path, measure=False)).findings
    assert (finding.rule, finding.tensors) == ("non-finite-range", ("q",))


def test_parameters_computed_at_run_time_are_named_as_unread(tmp_path):
    text = "m (float[2] x, float s) => (float[2] y) { q = QuantizeLinear(x, s) y = DequantizeLinear(q, s) }"
    with pytest.raises(FileError, match="its parameters are not constants"):
        qinspect.inspect(save(tmp_path / "m.onnx", text), measure=False)


def test_a_wrong_axis_survives_reading(tmp_path):
    dense(tmp_path / "m.onnx", sw=np.ones(4, "f4"))
    tensor = formats.read(tmp_path / "m.onnx").quantized["w_quantized"]
    assert tensor.grid is None
    assert "4 values, but axis 1 of [4, 8] has 8" in str(tensor.misfit)


DYNAMIC = "q, s, z = DynamicQuantizeLinear(x) sums = MatMulInteger(q, w, z)"
STATIC = "q = QuantizeLinear(x, sx, zx) sums = MatMulInteger(q, w, zx)"


def scaled_product(path, body):
    sw = np.float32([0.5, 2])
    constants = {"w": np.ones((3, 2), "i1"), "sw": sw, "sx": np.float32(0.25), "sxw": sw / 4, "zx": np.uint8(0)}
    constants |= {"b": np.zeros(2, "i4"), "gain": np.float32(1)}
    used = {name: values for name, values in constants.items() if name in re.findall(r"\w+", body)}
    return save(path, f"m (float[1, 3] x) => (float[1, 2] y) {{ {body} }}", **used)


@pytest.mark.parametrize(
    "body",
    [
        f"{DYNAMIC} f = Cast<to = 1>(sums) both = Mul(s, sw) y = Mul(f, both)",
        f"{DYNAMIC} f = Cast<to = 1>(sums) both = Mul(s, sw) p = Mul(f, both) y = Mul(p, gain)",
        f"{DYNAMIC} f = Cast<to = 1>(sums) p = Mul(f, s) y = Mul(p, sw)",
        f"{DYNAMIC} f = Cast<to = 1>(sums) p = Mul(sw, f) y = Mul(p, s)",
        f"{STATIC} f = Cast<to = 1>(sums) both = Mul(sw, sx) y = Mul(f, both)",
        f"{STATIC} f = Cast<to = 1>(sums) p = Mul(f, sw) y = Mul(p, sx)",
        f"{STATIC} f = Cast<to = 1>(sums) p = Mul(f, sxw) y = Mul(p, gain)",
        f"{STATIC} biased = Add(sums, b) f = Cast<to = 1>(biased) y = Mul(f, sxw)",
        f"{STATIC} y = DequantizeLinear(sums, sxw)",
    ],
)
def test_the_weights_scale_is_found_after_an_integer_product(tmp_path, body):
    path = scaled_product(tmp_path / "m.onnx", body)
    graph = formats.read(path)
    assert isinstance(graph.quantized["x"].quantizer, Dynamic) == body.startswith(DYNAMIC) and not graph.unread
    first_row = run(path, {"x": np.float32([[1, 0, 0]])})["y"]
    np.testing.assert_allclose(graph.quantized["w"].reals()[:1], first_row, rtol=1e-6)


def test_a_weights_scale_that_is_not_found_is_named(tmp_path):
    graph = formats.read(scaled_product(tmp_path / "m.onnx", f"{STATIC} f = Cast<to = 1>(sums) y = Div(f, sxw)"))
    assert graph.unread == ("w: read with scale 1, as no scale was found after its product",)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("zero_points", [False, True])
def test_matmul_n_bits_decodes_as_in_onnxruntime(tmp_path, bits, zero_points):
    text = f"""m (float[40, 40] x) => (float[40, 3] y) {{
        y = com.microsoft.MatMulNBits<K = 40, N = 3, bits = {bits}, block_size = 16>(x, w, s{", z" * zero_points})
    }}"""
    constants = {"w": RANDOM.integers(0, 256, (3, 3, 2 * bits), "u1"), "s": RANDOM.normal(size=9).astype("f4")}
    constants |= {"z": RANDOM.integers(0, 256, 3 * -(-3 * bits // 8), "u1")} if zero_points else {}
    path = save(tmp_path / "m.onnx", text, **constants)
    expected = run(path, {"x": np.eye(40, dtype="f4")})["y"].T
    np.testing.assert_allclose(formats.read(path).quantized["w"].reals(), expected, rtol=1e-5, atol=1e-5)


def test_qonnx_quantizers(tmp_path):
    text = """m (float[1] x) => (float[4] a, float[4] b) {
        a = qonnx.custom_op.general.Quant<signed = 1, narrow = 1, rounding_mode = "FLOOR">(w, s, z, bits)
        b = qonnx.custom_op.general.BipolarQuant(v, s)
    }"""
    values = np.float32([-9, -0.1, 0, 1.4])
    path = save(tmp_path / "m.onnx", text, w=values, v=values, s=np.float32(0.5), z=np.float32(0), bits=np.float32(3))
    quantized = formats.read(path).quantized
    assert quantized["w"].reals().tolist() == [-1.5, -0.5, 0, 1]
    assert quantized["v"].reals().tolist() == [-0.5, -0.5, 0.5, 0.5]


def test_external_data_must_be_present_whole_and_inside_the_folder(tmp_path):
    text = "m (float[1] x) => (float[64] y) { y = DequantizeLinear(w, s) }"
    (tmp_path / "in").mkdir()
    path = save(tmp_path / "in" / "ab.onnx", text, external=True, w=np.ones(64, "i1"), s=np.float32(1))
    data = path.with_suffix(".data")
    data.write_bytes(data.read_bytes()[:10])
    with pytest.raises(FileError, match="truncated"):
        formats.read(path)
    data.rename(tmp_path / "data")
    with pytest.raises(FileError, match=r"'ab.data' is missing"):
        formats.read(path)
    path.write_bytes(path.read_bytes().replace(b"ab.data", b"../data"))
    with pytest.raises(FileError, match="outside the model's folder"):
        formats.read(path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"not a model", "not a whole ONNX"),
    ],
)
def test_what_is_not_a_model_is_named(tmp_path, content, cause):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(FileError, match=cause):
        formats.read(tmp_path / "m.onnx")


def test_mutated_files_give_results_or_clear_refusals(tmp_path):
    from qinspect_samples import samples

    dense(tmp_path / "dense.onnx")
    text = """m (uint8[1, 2, 4, 4] x) => (float[1, 3] y) {
        c = QLinearConv<pads = [1, 1, 1, 1]>(x, s, z, w, s, z, s, z, b)
        f = Flatten(c)
        d = DequantizeLinear(f, s, z)
        y = com.microsoft.MatMulNBits<K = 32, N = 3, bits = 4, block_size = 16>(d, n, ns)
    }"""
    constants = {"s": np.float32(0.5), "z": np.uint8(3), "w": np.ones((2, 2, 3, 3), "u1"), "b": np.ones(2, "i4")}
    save(tmp_path / "integer.onnx", text, n=np.ones((3, 2, 8), "u1"), ns=np.ones(6, "f4"), **constants)
    paths = tmp_path / "dense.onnx", tmp_path / "integer.onnx", samples()["digits-attention-broken"].model
    originals, generator, outcomes = [path.read_bytes() for path in paths], random.Random(0), set()
    for _ in range(int(os.environ.get("QINSPECT_MUTATIONS", 300))):
        data = bytearray(generator.choice(originals))
        for _ in range(generator.choice([1, 1, 2, 4])):
            data[generator.randrange(len(data))] = generator.choice([0, 1, 2, 127, 255, generator.randrange(256)])
        (tmp_path / "m.onnx").write_bytes(data)
        try:
            outcomes.add(job.run(Request(tmp_path / "m.onnx", measure=False)).format)
        except QinspectError as error:
            assert "m.onnx" in str(error)
            outcomes.add("refused")
    assert outcomes == {"onnx", "refused"}


def test_the_corpus_is_read_whole(shared):
    with (shared / "corpus" / "MANIFEST.tsv").open() as manifest:
        rows = [row for row in csv.DictReader(manifest, delimiter="\t") if row["path"].endswith(".onnx")]
    for row in rows:
        graph = formats.read(shared / "corpus" / row["path"])
        assert not graph.unread
        if "tract" not in row["path"]:  # its count leaves out the codes between layers
            assert len(graph.quantized) == int(row["quantized_tensors"]), row["path"]


def test_a_rank_is_known_after_a_reshape_to_a_computed_shape(tmp_path):
    text = """m (float[N, 8] x, int64[3] sizes) => (float[A, B, 4] out) {
        shape = Abs(sizes) r = Reshape(x, shape) y = MatMul(r, w)
        q = QuantizeLinear(y, s) out = DequantizeLinear(q, s)
    }"""
    graph = formats.read(save(tmp_path / "m.onnx", text, opset=11, w=np.ones((2, 4), "f4"), s=np.float32(1)))
    assert [size.exact for size in graph.quantized["y"].shape] == [None, None, 4]


@pytest.mark.parametrize("size", ["N", "-1", "0"])
def test_no_size_is_inferred_from_an_open_one(tmp_path, size):
    text = f"""m (float[{size}, 3, {size}] x) => (float[{size}, {size}] y) {{
        c = Conv<pads = [3, 3]>(x, w) f = Flatten(c) y = Relu(f)
    }}"""
    graph = formats.read(save(tmp_path / "m.onnx", text, w=np.ones((4, 3, 3), "f4")))
    shapes = {tensor.name: format_shape(tensor.shape) for tensor in graph.tensors}
    assert (shapes["c"], shapes["f"]) == ("[?, 4, ?]", "[?, ?]")


def test_a_sparse_initializer_is_named_as_not_read(tmp_path):
    codes = numpy_helper.from_array(np.int8([3, -4]), "w")
    sparse = helper.make_sparse_tensor(codes, numpy_helper.from_array(np.int64([0, 5])), [2, 4])
    output = helper.make_tensor_value_info("y", TensorProto.FLOAT, [2, 4])
    nodes = [helper.make_node("DequantizeLinear", ["w", "scale"], ["y"])]
    scale = numpy_helper.from_array(np.float32(0.1), "scale")
    graph = helper.make_graph(nodes, "sparse", [], [output], [scale], sparse_initializer=[sparse])
    onnx.save(helper.make_model(graph), tmp_path / "m.onnx")
    assert "w: not read, as it is a sparse initializer" in formats.read(tmp_path / "m.onnx").unread
