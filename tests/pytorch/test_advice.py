"""Advice for a PT2E quantizer, fed back to it by the manual's own code."""

import json
import re
from pathlib import Path

import pytest
import torch
from torch import nn

import qinspect
from qinspect import formats
from qinspect.model.edits import Edit
from tests.pytorch.networks import Residual, converted, saved, seeded, sqnr_db

MANUAL = Path(__file__).parents[2] / "docs" / "formats" / "pytorch.md"
RECIPE = next(code for code in re.findall(r"```python\n(.*?)```", MANUAL.read_text("utf-8"), re.S) if "advised" in code)


def follow_advice(prepared):
    exec(RECIPE, {"prepared": prepared})


class Uneven(nn.Module):
    """One hidden channel dwarfs the others, and the second `abs` is renamed once the constant one is folded."""

    def __init__(self, gain):
        super().__init__()
        self.shift = nn.Parameter(torch.randn(16) / 10)
        self.first = nn.Linear(16, 16)
        self.second = nn.Linear(16, 16)
        self.first.weight.data[0] *= gain
        self.second.weight.data[:, 0] /= gain

    def forward(self, x):
        shift = self.shift.abs()
        return self.second(self.first(x).abs() + shift)


@pytest.mark.parametrize(("gain", "before_db"), [(20, (15, 20)), (70, (5, 15))])
def test_following_the_advice_mends_the_network(tmp_path, monkeypatch, gain, before_db):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    network = Uneven(gain).eval().requires_grad_(False)
    samples, unseen = torch.randn(2, 256, 16)
    model = converted(network, samples)
    assert before_db[0] < sqnr_db([network(unseen)], [model(unseen)]) < before_db[1]
    qinspect.fix(model, None, network, samples, advice="advice.json")
    advised = converted(network, samples, adjust=follow_advice)
    assert sqnr_db([network(unseen)], [advised(unseen)]) > 20


@torch.no_grad()
def test_every_tensor_can_be_left_in_float(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    network, samples = seeded(Residual)
    graph = formats.read(saved(converted(network, samples), samples, tmp_path / "q.pt2"))
    Path("advice.json").write_text(json.dumps(formats.advice(graph, [Edit(name, None) for name in graph.quantized])))
    advised = converted(network, samples, adjust=follow_advice)
    assert sqnr_db([network(samples)["scores"]], [advised(samples)["scores"]]) > 100
