"""Checkpoints of ModelOpt, torchao and others run as their producers run them."""

import numpy as np
import pytest
import torch

from qinspect import formats
from qinspect.engines.language.network import Network
from tests.checkpoints.helpers import FIXTURES, K_PROJ, edited
from tests.language.test_network import logits_of

WITH_LOGITS = sorted(file.parent.relative_to(FIXTURES).as_posix() for file in FIXTURES.rglob("logits.npz"))
LEAST_DB = {
    "modelopt-w4a8": 38,  # it rounds the decoded weights once more, to float8
    "torchao-int8": 50,  # its inputs' peak is code 127.5, not 127
    "experts/fp8": 30,  # these logits are from inputs in float
}
TIES_DB = 60
"""A few values fall on the other side of a tie than in the producer's simulation."""


@pytest.mark.parametrize("name", WITH_LOGITS)
def test_the_logits_are_the_producers(name):
    kept = np.load(FIXTURES / name / "logits.npz")
    error = logits_of(FIXTURES / name, torch.from_numpy(kept["tokens"]))[0].numpy() - kept["logits"]
    assert np.linalg.norm(error) < np.linalg.norm(kept["logits"]) * 10 ** (-LEAST_DB.get(name, TIES_DB) / 20)


def test_modelopts_nvfp4_inputs_are_rounded_as_it_rounds_them():
    kept = np.load(FIXTURES / "modelopt-nvfp4" / "inputs.npz")
    rounders = Network(formats.read(FIXTURES / "modelopt-nvfp4")).rounders
    (rounder,) = (each for each in rounders if "k_proj" in each.stored.name)
    np.testing.assert_allclose(rounder(torch.from_numpy(kept["given"])), kept["rounded"], rtol=1e-6)


@pytest.mark.parametrize("name", ["bnb-int8", "modelopt-mxfp4"])
def test_inputs_that_stay_in_float_are_noted(name):
    (note,) = Network(formats.read(FIXTURES / name)).notes
    assert "stayed in float" in note


def test_fbgemm_clips_inputs_at_its_upper_bound(tmp_path):
    with edited("modelopt-fp8-rows", tmp_path) as (_, settings):
        settings |= {"quant_method": "fbgemm_fp8", "activation_scale_ub": 448.0}
    matrix = Network(formats.read(tmp_path)).matrices[f"{K_PROJ}.weight", 0]
    assert matrix.round_input(torch.tensor([[5000.0, 3.1]])).tolist() == [[448, 3]]


def test_a_cache_in_nvfp4_is_not_taken_for_float8(tmp_path):
    with edited("modelopt-fp8", tmp_path) as (_, settings):
        settings["kv_cache_scheme"] = "NVFP4"
    network = Network(formats.read(tmp_path))
    assert {rounder.stored.kind for rounder in network.rounders} == {"input"}
    assert network.notes == ("the KV cache stayed in float, though a server rounds it to NVFP4",)
