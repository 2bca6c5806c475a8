import re
from dataclasses import replace

from msgspec import structs

from qinspect.analysis.jobs.job import Update
from qinspect.errors import FileError
from qinspect.model.builds import BuildComparison
from qinspect.model.inspection import Coverage
from qinspect.model.measurements import Ranking
from qinspect.model.request import Preprocessing, Request
from qinspect.report.document import load_report
from tests.tui import results
from tests.tui.driver import LARGE, MEDIUM, running, send_key

WITH_INPUTS = Request("net.onnx", inputs="samples.npz")
FROM_THE_FILE = results.of_tensors(results.tensor("a", 0), results.tensor("b", 1), coverage=Coverage())


def done(inspection):
    return Update("done", 1, 1, inspection)


async def test_results_stream_in_and_the_cursor_keeps_its_tensor(jobs):
    async with running(wait=False) as user:
        await user.sees("Reading net.onnx")
        jobs.send(Update("loading kernels", inspection=FROM_THE_FILE), Update("running samples", 3, 8))
        await user.sees("3 of 8")
        assert "Running samples" in user.screen and "… measuring" in user.lines[0]
        await user.press("2 down")
        assert "Values: synthetic" in user.screen
        jobs.send(done(results.of_tensors(results.measured("b", 1, 20.0), results.measured("a", 0, 40.0))))
        await user.wait()
        assert re.search(r"› +b .* 20.0 dB", user.screen) and "on the inputs" in user.screen
        assert "ACCURACY NOT MEASURED" in user.lines[0] and "Running" not in user.screen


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
        typed = "'my net.onnx' ", "f.onnx", "*.npy", "y.npy", "1, 2, 3", "", "", "", "", "", ""
        for field, text in zip(user.app.screen.query("Input"), typed, strict=True):
            field.value = text
        await user.press("enter")
        await user.wait()
        stated = Request("my net.onnx", "f.onnx", "*.npy", labels="y.npy", preprocessing=Preprocessing((1, 2, 3)))
        assert jobs.requests[-1] == stated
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


async def test_a_what_if_check_is_graded_by_the_judge_under_the_same_settings(jobs, monkeypatch):
    def ignore_warnings(result):
        return structs.replace(result, findings=result.findings[:1]) if result.model == "net.onnx" else result

    close = structs.replace(results.broken().outputs[0], sqnr_db=31.0, top1_agreement=1.0)
    edited = structs.replace(results.broken(), model="net.onnx (edited)", outputs=(close,))
    monkeypatch.setattr("qinspect.analysis.whatif.check", lambda *_: edited)
    jobs.send(done(results.broken()))
    async with running(size=LARGE, apply_settings=ignore_warnings) as user:
        await user.press("2 down w right c")
        await user.wait()
        effect = user.pane("effect")
        assert "now logits is close" in effect and "before logits is far" in effect
        assert "findings 1 error → 1 error" in effect and "warning" not in effect


async def test_a_range_for_each_channel_takes_the_place_of_typed_limits(jobs):
    jobs.send(done(results.broken()))
    async with running(size=LARGE) as user:
        await user.press("w enter")
        user.app.screen.query("Input").last().value = "0.5"
        await user.type("-0.5")
        assert "range from file typed" in user.pane("settings") and "per channel tensor" in user.pane("settings")
        await user.press("end up right")
        assert "range from file file" in user.pane("settings") and "per channel channel" in user.pane("settings")


async def test_a_model_with_no_readable_tensor_has_no_what_if(jobs):
    jobs.send(done(results.of_tensors()))
    async with running() as user:
        await user.press("w 2 b")
        assert "What-if" not in user.screen and "Blocks" in user.screen


async def test_what_the_builds_comparison_left_out_shows_until_other_files_are_opened(jobs):
    direct = BuildComparison(notes=("The builds were not compared with each other.",))
    jobs.send(done(results.broken()), done(results.broken()))
    async with running(size=MEDIUM, other=results.broken(), direct=direct) as user:
        assert direct.notes[0] in user.screen
        await user.press("ctrl+o tab tab")
        await user.type("other.npy")
        await user.wait()
        assert "The findings are the same" in user.screen and direct.notes[0] not in user.screen
