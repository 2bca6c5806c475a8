"""Working models get no mismatch on the real TFLite Micro and on Qualcomm's emulator."""

import numpy as np
import pytest

import qinspect
from qinspect import formats


def mismatches(inspection):
    assert inspection.coverage.failure is None
    assert inspection.device.compared > 3
    return [finding for finding in inspection.findings if finding.rule == "device-mismatch"]


@pytest.mark.parametrize("name", ["mlperf_kws_int8", "tflm_person_detect_int8", "tflm_mnist_lstm_int8"])
def test_public_models_on_tflite_micro(shared, name):
    path = shared / "corpus" / "tflite" / f"{name}.tflite"
    [x] = formats.read(path).inputs
    low, high = x.grid.output_range
    inputs = np.random.default_rng(0).uniform(low, high, (3, *(size.exact or 1 for size in x.shape)))
    assert mismatches(qinspect.inspect(path, inputs=inputs.astype(np.float32), device="tflite-micro")) == []


def test_a_convolutional_network_on_the_emulator():
    assert mismatches(qinspect.inspect("sample:digits-cnn", max_samples=16, device="qnn-htp")) == []


def test_the_emulator_clips_a_product_of_two_activations():
    """It happens in 3 of these samples, whose values reach more than 128 codes from their zero point."""
    inspection = qinspect.inspect("sample:digits-attention", max_samples=200, device="qnn-htp")
    [finding] = mismatches(inspection)
    assert finding.tensors == ("context",)
    assert "clips value to 8 signed bits" in finding.message
