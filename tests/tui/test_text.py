"""A checkpoint in the UI: its order, its shares of the KL, and its run on text."""

import pytest

from qinspect.analysis.jobs.job import Update
from qinspect.model.request import Request
from tests.report import made_text
from tests.tui.driver import LARGE, SMALL, running


async def test_a_small_screen_shows_each_table_with_its_figure():
    async with running(made_text.ranked(), SMALL) as user:
        await user.press("9 down")
        assert "block 1 · ● 18.0 dB" in user.screen and "507 (105×)" in user.screen
        await user.press("tab right_square_bracket down")
        assert "“ ran” 62.0% -> 12.5%" in user.pane("token") and "Residual stream" not in user.screen
        await user.press("right_square_bracket")
        assert "layers.0.k_scale" in user.pane("values") and "4.0%" in user.pane("stored-scales")


async def test_a_large_screen_shows_them_all_and_the_chart_moves_the_table():
    async with running(made_text.ranked(), LARGE) as user:
        await user.press("9 tab right")
        assert "› 1 " in user.pane("blocks")
        assert "“ mat” 62.0% -> 12.5%" in user.screen and "Values: layers.0.k_scale" in user.screen


async def test_the_heat_map_has_shares_and_then_sqnr():
    async with running(made_text.ranked(), SMALL) as user:
        await user.press("4")
        assert "blk.0.attn_q.weight · int8 · 50.0% of the KL" in user.screen and "33%" in user.screen
        await user.press("v")
        assert "SQNR, dB" in user.screen
        await user.press("2")
        assert "worst first" in user.screen and "33.3%" in user.screen


async def test_an_unranked_checkpoint_has_no_worst_tensors():
    async with running(made_text.unranked(), LARGE) as user:
        assert "4.0M weights at 7.38 bits" in user.screen and "9 Text" not in user.screen
        for keys in "1", "2 o":
            await user.press(keys)
            assert "lowest SQNR first" in user.screen and "worst" not in user.screen.lower()


@pytest.mark.parametrize("has_text", [True, False])
async def test_r_ranks_a_checkpoint_only_if_it_has_text(has_text, jobs):
    result = made_text.ranked() if has_text else made_text.unranked()
    jobs.send(*[Update("done", inspection=result)] * 2)
    async with running(request=Request("m.gguf", inputs="text.txt" if has_text else None)) as user:
        await user.press("r")
        await user.wait()
        assert [request.rank for request in jobs.requests] == [False, True][: 1 + has_text]
        assert ("Ranking a checkpoint needs" in user.screen) != has_text


@pytest.mark.parametrize("inspection", [made_text.hostile(), *made_text.odd_runs()])
async def test_hostile_text_and_odd_figures(inspection):
    async with running(inspection, LARGE) as user:
        await user.press("9 down tab tab" + 8 * " down")
        assert "Residual stream" in user.screen and all(line.isprintable() for line in user.lines)
