"""Finding the way in a big model: labels, blocks, the graph and close-ups."""

import os
from pathlib import Path

import numpy as np
import pytest
from msgspec import structs

from qinspect.model.measurements import Bulk
from qinspect_kernels.histogram import Histogram
from tests.report import made
from tests.tui.driver import LARGE, SMALL, running

SNAPSHOTS = Path(__file__).with_name("snapshots")


def network():
    def link(name, depth, block, before, after, **fields):
        return made.measured(name, depth, 20.0 + depth, block=block, producers=before, consumers=after, **fields)

    scores = link("scores", 2, "layer.0", ("x", "onnx::MatMul_7"), ("y",), impact=3.0, severity="error")
    real = Histogram(np.linspace(-2, 2, 5), np.array([5, 40, 40, 5]))
    zero = Histogram(np.zeros(2), np.array([90]))
    histograms = structs.replace(scores.histograms, output=zero, bulk=Bulk(real, share=0.2, sentinels=0.8))
    return made.inspection(
        structs.replace(scores, histograms=histograms),
        link("y", 3, "layer.1", ("scores",), (), impact=1.0),
        link("x", 0, "layer.0", (), ("scores",)),
        link("onnx::MatMul_7", 1, "layer.0", (), ("scores",), role="weight", label="layer.0/query weight"),
        findings=(made.finding("sentinel-range", "error", "scores"),),
    )


async def test_a_weight_goes_by_its_layer_and_is_found_by_either_name():
    for word in "query", "MatMul_7":
        async with running(network(), LARGE) as user:
            await user.press("2 slash")
            await user.type(word)
            assert "1 of 4" in user.pane("tensors")
            assert "layer.0/query weight onnx::MatMul_7" in user.pane("details")


async def test_a_block_leads_to_its_tensors():
    async with running(network()) as user:
        await user.press("b down enter")
        assert "1 of 4 · layer.1" in user.pane("tensors")


async def test_the_arrows_walk_the_graph():
    async with running(network()) as user:
        await user.press("2 g right")
        assert user.app.main.view.tensor.name == "y"
        await user.press("left left")
        assert user.app.main.view.tensor.name == "x"
        await user.press("down enter up up enter")
        assert user.app.main.view.tensor.name == "onnx::MatMul_7"


@pytest.mark.parametrize(
    ("name", "keys"), [("overview", ""), ("blocks", "b"), ("graph", "2 g"), ("close-up", "2 right_square_bracket")]
)
async def test_snapshots(name, keys):
    async with running(network(), SMALL) as user:
        await user.press(keys)
        screen = "".join(f"{line.rstrip()}\n" for line in user.lines)
    snapshot = SNAPSHOTS / f"{name}.txt"
    if os.environ.get("QINSPECT_UPDATE_GOLDEN"):
        snapshot.write_text(screen, encoding="utf-8")
    assert screen == snapshot.read_text(encoding="utf-8")
