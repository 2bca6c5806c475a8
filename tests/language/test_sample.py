"""The checkpoint sample, run on its own text."""

import pytest

from qinspect.model.request import Request
from tests.tui.driver import LARGE, running


async def test_it_runs_in_the_ui_and_r_ranks_it():
    async with running(size=LARGE, request=Request("sample:stories-llama")) as user:
        [output] = user.app.main.shown.inspection.outputs
        assert output.reference_perplexity == pytest.approx(1.5673, abs=0.005)  # by llama-perplexity -c 128
        assert output.kl == pytest.approx(0.001038, abs=0.0002)
        assert "Worst tensors" not in user.screen and "✔ PASSED" in user.screen
        await user.press("r")
        await user.wait()
        assert "Worst tensors" in user.screen and "share of KL" in user.screen
        await user.press("4")
        assert "% of the KL" in user.screen
        await user.press("9")
        assert "Changed tokens" in user.screen
