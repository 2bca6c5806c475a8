"""The tab of candidate repairs."""

import tempfile

import pytest

import qinspect
from qinspect.model.measurements import OutputResult
from qinspect.model.repair import Candidate, Change, Cost, Repair, Score
from qinspect.model.request import Request
from tests.tui.driver import LARGE, MEDIUM, SMALL, running

SAMPLE = Request("sample:digits-cnn-broken", max_samples=40)
UNMEASURED = Request("sample:digits-cnn", measure=False)


def candidate(name, loss, latency, **more):
    score = None if loss is None else Score(loss, (OutputResult(name="y[/b]", sqnr_db=30, cosine=1, max_error=0),))
    changes = () if name == "original" else (Change("mend", ("w[/b]",), name, "why"),)
    return Candidate(name=name, changes=changes, score=score, cost=Cost(10**6, latency, latency and 10), **more)


def repair(*candidates):
    return Repair(candidates=candidates, reference_cost=Cost(4 * 10**6), held_out_samples=8)


TIMED = repair(
    candidate("original", 0.1, 8),
    candidate("rebuilt", 0.01, 4, is_chosen=True),
    candidate("searched", 0.001, 15, doubt="y scores worse in KL", excess="it is slow"),
)


@pytest.fixture
def found(monkeypatch):
    """Stands in for the search, which yields `repairs` and notes what is `saved`."""

    class Search:
        repairs, saved = [TIMED], []

        def __init__(self, *_, **__):
            self.stop = self.close = lambda: None

        def __iter__(self):
            return iter(self.repairs)

        def save(self, index, path):
            self.saved.append((index, path.name))

    monkeypatch.setattr("qinspect.tui.repairing.CandidateSearch", Search)
    return Search


async def search(user):
    await user.press("ctrl+r enter")
    await user.wait()


def place(user, mark):
    """The column and row of a mark in the chart."""
    region = user.app.screen.query_one("#trade-off").content_region
    rows = range(region.y, region.bottom - 2)
    return next((user.lines[y].index(mark, 9), y) for y in rows if mark in user.lines[y][9 : region.right])


@pytest.mark.parametrize("size", [SMALL, LARGE])
async def test_the_points_lie_by_their_figures_and_the_choice_of_fix_is_selected(found, size):
    async with running(size=size, request=UNMEASURED) as user:
        await search(user)
        assert "› 1* rebuilt" in user.pane("candidates") and "loss against latency" in user.screen
        assert sorted("F012", key=lambda mark: place(user, mark)[0]) == list("10F2")
        assert sorted("F012", key=lambda mark: place(user, mark)[1]) == list("012F")
        await user.pilot.click(offset=place(user, "2"))
        await user.settle()
        assert "› 2 searched" in user.pane("candidates") and "not shown to be as good" in user.screen
        await user.press("v")
        assert "loss against size" in user.screen and " MB" in user.pane("trade-off")


async def test_without_latency_it_plots_size_and_takes_any_loss(found):
    losses = {"original": None, "mended": float("inf"), "searched": 0}
    found.repairs = [repair(*(candidate(name, loss, None) for name, loss in losses.items()))]
    async with running(request=UNMEASURED) as user:
        await search(user)
        assert "latency is not measured" in user.screen and "fix would change nothing" in user.screen
        assert place(user, "2")[1] == place(user, "F")[1] > place(user, "1")[1]
        await user.press("enter")
        assert "nothing to save" in user.screen and not found.saved


async def test_a_candidate_in_doubt_is_saved_only_with_consent(found, tmp_path):
    async with running(size=MEDIUM, request=UNMEASURED) as user:
        await search(user)
        await user.press("down enter")
        assert "This may be worse than your model" in user.screen
        await user.press("enter")
        assert "Save the repair" not in user.screen
        await user.press("ctrl+s down enter")
        await user.type(str(tmp_path / "risky.onnx"))
        await user.wait()
        assert found.saved == [(2, "risky.onnx")]


async def test_a_real_candidate_is_saved_and_quitting_leaves_no_files(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    async with running(size=LARGE, request=SAMPLE) as user:
        await search(user)
        assert all(name in user.pane("candidates") for name in ("original", "mended", "searched", "rebuilt"))
        await user.press("enter")
        await user.type(str(tmp_path / "fixed.onnx"))
        await user.wait()
    assert qinspect.inspect(tmp_path / "fixed.onnx", measure=False).passed
    assert not list((tmp_path / "tmp").glob(".qinspect-*"))


async def test_a_candidate_with_no_compared_output_is_not_called_close(found):
    found.repairs = [repair(Candidate(name="original", score=Score(0, ()), cost=Cost(10**6)))]
    async with running(size=LARGE, request=UNMEASURED) as user:
        await search(user)
        assert "original –" in user.pane("candidates") and "close" not in user.pane("candidates")
