"""What stays in float between integer convolutions, judged by the graph that onnxruntime really runs."""

import numpy as np
import onnx
import pytest

import qinspect
from tests.onnx_format.models import run, save
from tests.rebuild.models import drafted, kernels, normal, separable, sqnr_db
from tests.rebuild.test_fix import case, fix, is_rebuilt, latencies  # noqa: F401
from tests.rebuild.test_recipes import halves, written


@pytest.mark.parametrize("most_bytes", [np.inf, 0])
def test_a_float_convolution_between_integer_ones_stays_in_float(tmp_path, most_bytes):
    reference, inputs = separable(tmp_path)
    seen, unseen = halves(inputs)
    graph, draft = drafted(reference, seen, most_bytes)
    model = written(graph, draft.recipe([list(draft.quantized)[1]]))
    assert kernels(model).count("QLinearConv") == 2
    assert sqnr_db(model, reference, unseen) > 25
    assert not qinspect.inspect(model, reference, target="x86-avx2").findings


@pytest.mark.parametrize(
    ("opset", "mean", "is_pooled"),
    [
        (13, "m = ReduceMean<axes=[2, 3]>(h)", True),
        (18, "m = ReduceMean(h, axes)", True),
        (13, "m = ReduceMean<axes=[2]>(h)", False),
    ],
)
def test_a_swish_is_fused_and_gets_no_codes_where_it_is_flat(tmp_path, opset, mean, is_pooled):
    reference = tmp_path / "float.onnx"
    text = f"""g (float[N, 4, 6, 6] x) => (float[N, 8, 6, 6] y) {{
        a = Conv(x, w, bias) s = Sigmoid(a) h = Mul(a, s)
        {mean} e = Conv(m, excite) gate = Sigmoid(e) g = Mul(h, gate) y = Conv(g, v)
    }}"""
    constants = {"w": normal(0, 8, 4, 1, 1), "excite": normal(1, 8, 8, 1, 1, scale=0.3), "v": normal(2, 8, 8, 1, 1)}
    save(reference, text, opset, bias=np.float32([-200] + [0] * 7), axes=np.int64([-1, -2]), **constants)
    seen, unseen = halves({"x": normal(3, 64, 4, 6, 6).clip(-2, 2)})
    graph, draft = drafted(reference, seen)
    model = written(graph, draft.recipe(()))
    assert "QuickGelu" in kernels(model) and ("ReduceMean" not in kernels(model)) == is_pooled
    assert sqnr_db(model, reference, unseen) > 28


def test_a_dynamic_transformers_convolution_runs_in_float_within_the_size(tmp_path):
    def speech(folder):
        text = """g (float[N, 256, 32] x) => (float[N, 2, 1024] y) {
            c = Conv<strides=[16]>(x, stem) t = Transpose<perm=[0, 2, 1]>(c)
            a = MatMul(t, w) h = Tanh(a) y = MatMul(h, v)
        }"""
        stem = normal(0, 128, 256, 3, scale=0.03)
        stem[0] *= 20
        save(folder / "float.onnx", text, 17, stem=stem, w=normal(1, 128, 1024, scale=0.05), v=normal(2, 1024, 1024))
        return folder / "float.onnx", {"x": normal(3, 40, 256, 32)}

    model, reference, seen, unseen = case(tmp_path, speech, "dynamic")
    repair = fix(model, reference, seen)
    assert is_rebuilt(repair) and repair.cost_after.size_bytes < 1.15 * model.stat().st_size
    assert not {"QLinearConv", "ConvInteger"} & set(kernels(tmp_path / "fixed.onnx"))
    assert sqnr_db(repair.output, reference, unseen) > sqnr_db(model, reference, unseen) + 6


def squeezing(folder):
    """A grouped convolution between uneven channels, and a squeeze-and-excitation."""
    sizes = np.geomspace(0.05, 1, 16).astype(np.float32)
    text = """g (float[N, 8, 12, 12] x) => (float[N, 8, 12, 12] y) {
        a = Conv(x, w) r = Relu(a) b = Conv<group=4, pads=[1, 1, 1, 1]>(r, grouped) h = Relu(b)
        m = GlobalAveragePool(h) e = Conv(m, excite) gate = Sigmoid(e) g = Mul(h, gate) y = Conv(g, v)
    }"""
    constants = {
        "w": normal(0, 16, 8, 1, 1) * sizes[:, None, None, None],
        "grouped": normal(1, 16, 4, 3, 3, scale=0.1) / sizes.reshape(4, 4).repeat(4, 0)[:, :, None, None],
        "excite": normal(2, 16, 16, 1, 1, scale=0.2),
        "v": normal(3, 8, 16, 1, 1),
    }
    save(folder / "float.onnx", text, 13, **constants)
    return folder / "float.onnx", {"x": normal(4, 32, 8, 12, 12)}


def test_a_pooled_result_is_read_in_float_and_has_room_for_other_inputs(tmp_path):
    reference, inputs = squeezing(tmp_path)
    graph, draft = drafted(reference, inputs)
    assert [site.weights.name for site in draft.slight] == ["excite"]
    ranges = {tensor.name: each for tensor, each in draft.recipe(draft.slight).ranges.items()}
    model = onnx.load(written(graph, draft.recipe(draft.slight)))
    model.graph.output.add(name="m")
    onnx.save(model, tmp_path / "tapped.onnx")
    assert "e" not in ranges and 255 * ranges["m"].scale > 1.9 * run(tmp_path / "tapped.onnx", inputs)["m"].max()


def test_gains_into_a_grouped_convolution_are_no_mismatch_but_damage_is(tmp_path):
    reference, inputs = squeezing(tmp_path)
    graph, draft = drafted(reference, inputs)
    model = written(graph, draft.recipe(draft.slight))
    assert "r" in {tensor.name for tensor in draft.equalized}
    assert not qinspect.inspect(model, reference).findings
    damaged = onnx.load(model)
    (scale,) = (each for each in damaged.graph.initializer if each.name == "w_scale")
    scale.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(scale) * np.float32([1, 3] * 8), scale.name))
    onnx.save(damaged, model)
    assert "weight-mismatch" in {finding.rule for finding in qinspect.inspect(model, reference).findings}


def test_a_rebuild_that_only_just_meets_the_goal_leaves_more_in_float(tmp_path):
    model, reference, seen, _ = case(tmp_path, separable)

    def rebuilt(min_cosine):
        repair = fix(model, reference, seen, goal=qinspect.Thresholds(min_cosine=min_cosine), rebuild=True)
        return repair, 1 - repair.after.outputs[0].cosine

    plain, loss = rebuilt(0.9)
    careful, smaller_loss = rebuilt(1 - 1.15 * loss)
    assert [any(change.action == "float" for change in each.changes) for each in (plain, careful)] == [False, True]
    assert smaller_loss < loss / 1.3
