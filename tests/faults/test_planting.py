"""The campaign's own measures, on the samples."""

import numpy as np
import pytest

from benchmarks.faults.harm import format_of, worst_sqnr_db
from benchmarks.faults.layers import Node, layer_tensors
from qinspect_samples import samples


def test_harm_is_that_of_the_worst_output_and_ignores_an_offset_in_logits():
    expected = np.array([[1.0, -1.0]])
    assert worst_sqnr_db([expected * 1.01, expected * 1.1], [expected] * 2, logits=False) == pytest.approx(20)
    assert worst_sqnr_db([expected * 1.1 + 5], [expected], logits=True) == pytest.approx(20)
    assert worst_sqnr_db([expected * np.nan], [expected], logits=False) == -np.inf


def test_a_layer_has_its_parameters_and_tails_but_not_its_neighbours():
    nodes = [
        Node("DequantizeLinear", ["codes", "scale"], ["weight"]),
        Node("MatMul", ["x", "weight"], ["product"]),
        Node("Add", ["bias", "product"], ["sum"]),
        Node("Relu", ["sum"], ["y"]),
        Node("Add", ["x", "y"], ["residual"]),
    ]
    layers = layer_tensors(nodes, ["codes", "scale", "bias"])
    assert layers["scale"] == {"codes", "scale", "weight", "bias", "product", "sum", "y"}
    assert layers["residual"] == {"residual"}


@pytest.mark.parametrize("name", ["digits-cnn", "digits-cnn-ir"])
@pytest.mark.parametrize("seed", range(5))
def test_a_seed_always_plants_the_same_fault_and_it_reaches_the_runtime(name, seed, tmp_path):
    sample = samples()[name]
    pytest.importorskip(sample.extra)
    vendor = format_of(sample.model)
    copies = [tmp_path / f"{stem}{sample.model.suffix}" for stem in "ab"]
    first, second = (vendor.plant(sample.model, copy, np.random.default_rng(seed)) for copy in copies)
    assert first == second
    assert copies[0].read_bytes() == copies[1].read_bytes()
    assert not np.array_equal(vendor.run(copies[0], sample.inputs), vendor.run(sample.model, sample.inputs))
