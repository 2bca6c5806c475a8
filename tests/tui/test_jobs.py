import re
from dataclasses import replace

from msgspec import structs

from qinspect.analysis.jobs.job import Update
from qinspect.errors import FileError
from qinspect.model.inspection import Coverage
from qinspect.model.measurements import Ranking
from qinspect.model.request import Preprocessing, Request
from qinspect.report.document import load_report
from tests.tui import results
from tests.tui.driver import MEDIUM, running, send_key

WITH_INPUTS = Request("net.onnx", inputs="samples.npz")
FROM_THE_FILE = results.of_tensors(results.tensor("a", 0), results.tensor("b", 1), coverage=Coverage())


def done(inspection):
    return Update("done", 1, 1, inspection)


async def test_results_stream_in_and_the_cursor_keeps_its_tensor(jobs):
    async with running(wait=False) as user:
        await user.sees("Reading net.onnx")
        jobs.send(Update("loading kernels", inspection=FROM_THE_FILE), Update("running samples", 3, 8))
        await user.sees("3 of 8")
        assert "Running samples" in user.screen and "PASSED" not in user.screen
        await user.press("2 down")
        assert "Values: synthetic" in user.screen
        jobs.send(done(results.of_tensors(results.measured("b", 1, 20.0), results.measured("a", 0, 40.0))))
        await user.wait()
        assert re.search(r"› +b .* 20.0 dB", user.screen) and "on the inputs" in user.screen
        assert "PASSED" in user.screen and "Running" not in user.screen


async def test_stopping_keeps_what_came_and_does_not_pass(jobs):
    jobs.send(Update("loading kernels", inspection=FROM_THE_FILE))
    async with running(wait=False) as user:
        await user.sees("2 quantized tensors")
        await user.press("x")
        assert jobs.cancelled.is_set() and "Stopped before the end" in user.screen and "FAILED" in user.screen


async def test_quitting_ends_the_job(jobs):
    async with running(wait=False) as user:
        await user.sees("Reading the model")
        send_key(user.app, "q")
        await user.app.task
    assert jobs.cancelled.wait(60)


async def test_a_failure_shows_and_another_model_can_be_opened(jobs):
    jobs.send(FileError("net.onnx", "the file is [/empty]"))
    async with running() as user:
        assert "net.onnx: the file is [/empty]" in user.screen
        jobs.send(done(structs.replace(FROM_THE_FILE, coverage=Coverage(failure="the runtime crashed"))))
        await user.press("ctrl+o")
        typed = "'my net.onnx' ", "f.onnx", "*.npy", "1, 2, 3", "", "", "", "", "", ""
        for field, text in zip(user.app.screen.query("Input"), typed, strict=True):
            field.value = text
        await user.press("enter")
        await user.wait()
        assert jobs.requests[-1] == Request("my net.onnx", "f.onnx", "*.npy", preprocessing=Preprocessing((1, 2, 3)))
        assert "the runtime crashed" in user.screen and "FAILED" in user.screen


async def test_keys_still_work_after_a_model_fails_to_open():
    async with running(FROM_THE_FILE) as user:
        await user.press("ctrl+o")
        await user.type("nowhere.onnx")
        await user.wait()
        assert "No such file" in user.screen
        await user.press("ctrl+o")
        assert "Reference" in user.screen


async def test_target_and_rank_ask_for_a_new_result(jobs):
    result = results.broken()
    jobs.send(done(result))
    async with running(size=MEDIUM, request=WITH_INPUTS) as user:
        jobs.send(done(result := structs.replace(result, target="tensorrt")))
        await user.press("t")
        await user.choose("tensorrt")
        await user.wait()
        assert "target tensorrt" in user.screen
        await user.press("2 r")
        assert "30.0 dB" in user.screen, "the measurements stay while it ranks"
        ranked = structs.replace(result.tensors[1], impact=0.625)
        ranking = Ranking(estimated=True, method="From local error.", samples=8)
        jobs.send(done(structs.replace(result, tensors=(ranked,), ranking=ranking)))
        await user.wait()
        assert jobs.requests[-1] == replace(WITH_INPUTS, target="tensorrt", rank=True)
        assert "impact" in user.pane("tensors") and "100.0%" in user.pane("tensors")


async def test_an_exported_report_reopens_and_no_file_is_replaced_unasked(tmp_path):
    path = tmp_path / "out.json"
    path.write_text("mine")
    async with running(results.broken()) as user:
        for answer in "Keep it", "Replace it":
            assert path.read_text() == "mine"
            await user.press("ctrl+e")
            await user.type(str(path))
            await user.choose(answer)
            await user.wait()
        assert load_report(path).findings == results.broken().findings
        await user.press("ctrl+e")
        await user.type(str(tmp_path / "out.doc"))
        await user.sees(".html")
        assert not (tmp_path / "out.doc").exists()
    async with running(FROM_THE_FILE) as user:
        await user.press("ctrl+o")
        await user.type(str(path))
        await user.wait()
        await user.press("2")
        assert "conv.weight" in user.screen and "Values: on the inputs" in user.screen


async def test_what_if_previews_edits_and_undoes_them(jobs):
    jobs.send(done(results.broken()))
    async with running() as user:
        await user.press("down w")
        assert "Settings: relu" in user.screen and "high limit 1.27 1.27" in user.pane("settings")
        before = user.pane("effect")
        await user.press("right")
        assert "range from file min-max" in user.pane("settings") and "% → 0%" in user.pane("effect")
        assert user.pane("before") != user.pane("after")
        await user.press("down down down right v")
        assert "bits 8 16" in user.pane("settings") and "Error after" in user.screen
        await user.press("u u")
        assert user.pane("effect") == before
        await user.press("up right right right right")
        assert "high limit 1.27 2.54" in user.pane("settings")
        await user.press("enter")
        await user.type("9")
        await user.sees("must be finite")
        await user.press("enter")
        await user.type("-5.08")
        assert "high limit 1.27 5.08" in user.pane("settings")
        await user.press("2 end w")
        assert "needs the values before rounding" in user.pane("effect")
