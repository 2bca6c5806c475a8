"""Random inputs run a model, and support no claim about its ranges or its accuracy."""

import json

import numpy as np
import pytest

import qinspect
from qinspect import formats
from qinspect.analysis.results.diff import diff
from qinspect.errors import FileError
from qinspect.gate.baseline import write_baseline
from qinspect.inputs import open_inputs
from qinspect.model.request import Thresholds
from qinspect.report.content.phrases import basis
from qinspect.report.content.verdict import verdict
from qinspect.report.writers.changes import diff_text
from qinspect.report.writers.style import Style
from tests.inputs.graphs import fed, model, tensor
from tests.inputs.test_processors import decoder
from tests.outputs.models import noisy, normal, pair

SIGNATURE = "(float[n, 16] x) => (float[n, 5] y)"
CLIPPING = "h = MatMul(x, w) \n q = QuantizeLinear(h, s, z) \n y = DequantizeLinear(q, s, z)"
CONSTANTS = {"w": normal(16, 5), "s": np.float32(0.002), "z": np.int8(0)}


@pytest.fixture(scope="module")
def narrow(tmp_path_factory):
    """A sound model for small inputs, whose range standard normal ones overrun."""
    quantized, _ = pair(tmp_path_factory.mktemp("quantized"), SIGNATURE, CLIPPING, CONSTANTS)
    _, reference = pair(tmp_path_factory.mktemp("float"), SIGNATURE, "y = MatMul(x, w)", {"w": CONSTANTS["w"]})
    return quantized, reference


def test_noise_raises_no_finding_that_the_same_real_inputs_would(narrow, tmp_path):
    same = np.concatenate([batch.arrays["x"] for batch in open_inputs(formats.read(narrow[0]), "random")])
    assert not qinspect.inspect(*narrow, same).passed
    result = qinspect.inspect(*narrow, "random")
    assert [finding.rule for finding in result.findings if finding.severity != "note"] == []
    assert (result.outputs, result.coverage.synthetic, result.provenance.inputs) == ((), True, "random (synthetic)")
    assert "8 synthetic samples" in basis(result)
    assert verdict(result).startswith("No fault found")
    assert "synthetic" in verdict(result)
    write_baseline(tmp_path / "baseline.json", [result])
    (accepted,) = json.loads((tmp_path / "baseline.json").read_text())["models"].values()
    weights = {each.name for each in result.tensors if each.role == "weight"}
    assert set(accepted["tensors"]["sqnr_db"]) == weights


def test_noise_passes_no_limit_and_repairs_nothing(narrow, tmp_path):
    result = qinspect.inspect(*narrow, "random", thresholds=Thresholds(min_sqnr=-99, min_cosine=-1))
    assert [each.message.endswith("are synthetic") for each in result.findings if each.severity == "error"] == [
        True
    ] * 2
    with pytest.raises(FileError, match="synthetic"):
        qinspect.fix(narrow[0], tmp_path / "fixed.onnx", narrow[1], "random")


def test_a_wrong_weight_is_still_found(tmp_path):
    models = pair(tmp_path, SIGNATURE, "y = MatMul(x, w)", {"w": normal(16, 5)}, noisy(0.5))
    assert "weight-mismatch" in [finding.rule for finding in qinspect.inspect(*models, "random").findings]


def test_tokens_stay_within_the_vocabulary(tmp_path):
    path, _ = pair(tmp_path, "(int64[n, t] ids) => (float[n, t, 4] y)", "y = Gather(w, ids)", {"w": normal(7, 4)})
    drawn = np.concatenate([batch.arrays["ids"] for batch in open_inputs(formats.read(path), "random")])
    assert np.unique(drawn).tolist() == list(range(7))


@pytest.mark.parametrize(
    ("given", "shape", "runs"),
    [
        (tensor("? 3 ? ?"), (1, 3, 224, 224), 8),
        (tensor("? ? ? ?"), (1, 3, 224, 224), 8),
        (tensor("3 5", "int8", scale=0.1), (3, 5), 3),
        (tensor("1 4 4 3", "uint8"), (1, 4, 4, 3), 8),
        (tensor("6", "float16"), (6,), 8),
        (tensor("", "bool"), (), 8),
    ],
)
def test_random_values_fit_the_input_and_repeat(given, shape, runs):
    first, second = (np.stack(fed(model(given), "random")) for _ in range(2))
    assert (first.shape, first.dtype.name) == ((runs, *shape), given.storage)
    np.testing.assert_array_equal(first, second)


def test_a_decoder_starts_with_an_empty_cache():
    assert fed(decoder(), "random", "past_key_values.0.key")[0].shape == (1, 2, 0, 4)


def test_a_diff_says_that_the_inputs_were_synthetic(narrow):
    result = qinspect.inspect(*narrow, "random")
    assert "inputs were synthetic" in diff_text(diff(result, result), Style())
