from itertools import product

import numpy as np
import pytest

import qinspect
from qinspect.analysis import whatif
from qinspect.analysis.tune.calibration import CALIBRATORS, covering
from qinspect.analysis.whatif import Draft, Settings, preview
from qinspect.errors import FileError, QinspectError
from qinspect_kernels.number_types import NUMBER_TYPES
from qinspect_samples import samples
from tests.onnx_format.models import save


@pytest.fixture(scope="module", params=["digits-cnn-broken", "digits-cnn-ir-broken"])
def opened(request):
    model = f"sample:{request.param}"
    return qinspect.Request(model), sorted(qinspect.inspect(model).tensors, key=lambda tensor: tensor.depth)


def test_unchanged_settings_predict_what_was_measured(opened):
    usable = [
        tensor
        for tensor in opened[1]
        if whatif.why_not(tensor) is None and tensor.role != "bias" and not tensor.invalid
    ]
    assert len(usable) >= 7
    for tensor in usable:
        assert preview(tensor, Settings()).local.sqnr_db == pytest.approx(tensor.local.sqnr_db, abs=0.5), tensor.name


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (Settings(calibrator="msee"), "unknown calibrator 'msee'; choose from file, "),
        (Settings(rounding="nearest"), "unknown rounding 'nearest'; choose from half_even, "),
        (Settings(bits=0), "1 to 32 bits"),
        (Settings(limits=(6, -6)), "the low one must be below"),
        (Settings(limits=(0, np.nan)), "must be finite"),
    ],
)
def test_settings_that_make_no_quantizer_are_refused(opened, settings, cause):
    tensor = next(tensor for tensor in opened[1] if whatif.why_not(tensor) is None)
    with pytest.raises(QinspectError, match=cause):
        preview(tensor, settings)


@pytest.mark.parametrize(
    "settings",
    [Settings("mse", symmetric=True), Settings("entropy", bits=4), Settings(bits=16), Settings(per_channel=True)],
)
def test_a_prediction_is_within_half_a_decibel_of_a_full_run(opened, settings):
    request, tensors = opened
    activation = [tensor for tensor in tensors if tensor.role == "activation"][1]
    weight = [tensor for tensor in tensors if tensor.role == "weight"][2]
    draft = Draft()
    for tensor in (activation, weight):
        draft.set(tensor, settings)
    edited = whatif.check(request, draft)
    assert edited.coverage.failure is None
    measured = {tensor.name: tensor for tensor in edited.tensors}
    for tensor in (activation, weight):
        assert preview(tensor, settings).local.sqnr_db == pytest.approx(measured[tensor.name].local.sqnr_db, abs=0.5)


def test_edits_undo_and_never_replace_the_model(opened):
    request, tensors = opened
    draft = Draft()
    draft.set(tensors[0], Settings(bits=4))
    draft.set(tensors[0], Settings(bits=16))
    assert draft.undo() == tensors[0].name and draft.edited == {tensors[0].name: Settings(bits=4)}
    with pytest.raises(FileError, match="one of the job's input files"):
        whatif.save(request, draft, samples()[request.model.removeprefix("sample:")].model)


@pytest.mark.parametrize("seed", range(5))
def test_a_fitted_range_holds_the_values_and_zero_exactly(seed):
    low, high = np.sort(np.random.default_rng(seed).normal(0, 10.0 ** (seed - 2), (2, 50)), axis=0)
    for name in ("int8", "uint8", "int4", "uint16"):
        for symmetric in (False, True):
            quantizer = covering(low, high, NUMBER_TYPES[name], symmetric=symmetric, axis=0)
            reach, slack = quantizer.grid(None).output_range, quantizer.scale * 0.51
            assert (reach[0] <= np.minimum(low, 0) + slack).all() and (reach[1] >= np.maximum(high, 0) - slack).all()


def test_calibrators_on_a_bell_curve_with_one_outlier():
    values = np.append(np.random.default_rng(0).normal(size=100_000), 30).astype("f4")
    highs = {
        name: find(values, np.ones(values.size), NUMBER_TYPES["int4"], True)[1] for name, find in CALIBRATORS.items()
    }
    assert highs["min-max"] == 30
    assert highs["percentile"] == pytest.approx(np.percentile(values, 99.99), abs=0.05)
    assert highs["mse"] == pytest.approx(2.4, abs=0.4), "a 16-level uniform quantizer of a Gaussian is best near 2.4"
    assert 1 < highs["entropy"] < 8


def test_a_few_wide_channels_do_not_upset_a_per_channel_prediction(tmp_path):
    weights = np.random.default_rng(0).normal(0, 0.05, (768, 512)).astype("f4")
    weights[[3, 400, 700], [5, 77, 300]] = 8, -5, 6
    text = """m (float[1, 768] x) => (float[1, 512] y) {
        q = QuantizeLinear(w, s, z) d = DequantizeLinear(q, s, z) y = MatMul(x, d)
    }"""
    (tensor,) = qinspect.inspect(save(tmp_path / "m.onnx", text, w=weights, s=np.float32(0.07), z=np.int8(0))).tensors
    scale = np.abs(weights).max(axis=0) / 127
    exact = 10 * np.log10(np.sum(weights**2) / np.sum((np.rint(weights / scale) * scale - weights) ** 2))
    assert preview(tensor, Settings("min-max", per_channel=True)).local.sqnr_db == pytest.approx(exact, abs=0.2)


@pytest.mark.parametrize("seed", range(3))
def test_uneven_and_heavy_tailed_channels_are_predicted_too(tmp_path, seed):
    random = np.random.default_rng(seed)
    weights = (random.standard_t(4, (1024, 512)) * random.lognormal(-3, 1, 512)).astype("f4")
    weights[:, ::7] = 0
    text = """m (float[1, 1024] x) => (float[1, 512] y) {
        q = QuantizeLinear(w, s, z) d = DequantizeLinear(q, s, z) y = MatMul(x, d)
    }"""
    (tensor,) = qinspect.inspect(save(tmp_path / "m.onnx", text, w=weights, s=np.float32(0.07), z=np.int8(0))).tensors
    for calibrator, per_channel, bits, factor in product(("min-max", "percentile"), (False, True), (4, 8), (1, 0.8)):
        predicted = preview(tensor, Settings(calibrator, None, factor, factor, bits, per_channel=per_channel))
        scale, top = predicted.quantizer.scale, 2 ** (bits - 1)
        error = np.clip(np.rint(weights / scale), -top, top - 1) * scale - weights
        assert predicted.local.sqnr_db == pytest.approx(10 * np.log10(np.sum(weights**2) / np.sum(error**2)), abs=0.5)
