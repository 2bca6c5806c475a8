"""Something else happens at the worst moment: while a view is being mounted, or a dialog is closing."""

import asyncio
import signal

import pytest

from qinspect.analysis.jobs.job import Update
from qinspect.model.request import Request
from qinspect.tui.app import QinspectApp, _run_until_quit
from qinspect.tui.pane import Jump, View
from tests.tui import results
from tests.tui.driver import running, send_key


@pytest.fixture
def while_mounting(monkeypatch):
    """Takes what to do to the app once the next view starts to mount. That view then takes its time."""

    def arrange(interrupt):
        pending, mount = [interrupt], View.mount_composed_widgets

        async def slowly(view, panes):
            while pending:
                pending.pop()(view.app)
                await asyncio.sleep(0.1)
            await mount(view, panes)

        monkeypatch.setattr(View, "mount_composed_widgets", slowly)

    return arrange


def key(name):
    return lambda app: send_key(app, name)


def terminate(_):
    """Call the handler of SIGTERM. A real signal is unsafe among the native libraries that other tests load."""
    signal.getsignal(signal.SIGTERM)(signal.SIGTERM, None)


@pytest.mark.parametrize(
    ("interrupt", "status"),
    [(key("ctrl+c"), 0), (key("q"), 0), (terminate, 128 + signal.SIGTERM)],
)
def test_quitting_as_the_first_result_arrives(jobs, while_mounting, monkeypatch, interrupt, status):
    monkeypatch.setattr("textual.constants.DRIVER", "textual.drivers.headless_driver:HeadlessDriver")
    jobs.send(*[Update("running samples", inspection=results.broken())] * 3)
    while_mounting(interrupt)
    app = QinspectApp(Request("net.onnx"))
    asyncio.run(asyncio.wait_for(_run_until_quit(app), 60))
    assert app.return_code == status and jobs.cancelled.is_set()


async def test_what_waits_behind_a_quit_is_dropped():
    async with running(results.broken()) as user:
        send_key(user.app, "ctrl+c")
        user.app.post_message(Jump("relu"))
        user.app.call_later(user.app.main.switch_to, "Tensors")
        await user.app.task
    assert user.app.return_code == 0


@pytest.mark.parametrize(("name", "then"), [("1", "Causes"), ("2", "Tensors: 4"), ("s", "refuses"), ("x", "Stopped")])
async def test_a_key_as_the_first_result_arrives(jobs, while_mounting, name, then):
    while_mounting(key(name))
    jobs.send(Update("running samples", inspection=results.broken()))
    async with running(wait=False) as user:
        await user.sees(then)


async def test_a_result_as_a_tab_opens(jobs, while_mounting):
    jobs.send(Update("running samples", inspection=results.broken()))
    async with running(wait=False) as user:
        await user.sees("Causes")
        while_mounting(lambda _: jobs.send(Update("done", 1, 1, results.of_tensors(results.tensor("late", 0)))))
        await user.press("2")
        await user.sees("Tensors: 1")


async def test_a_jump_from_a_view_whose_model_has_gone(jobs):
    async with running(results.broken()) as user:
        await user.press("ctrl+o enter")
        await user.sees("Reading net.onnx")
        user.app.main.post_message(Jump("relu"))
        await user.press("ctrl+o")
        await user.sees("Reference")


async def test_a_click_on_a_view_that_has_gone_but_is_still_drawn(monkeypatch):
    async with running(results.broken()) as user:
        main = user.app.main
        under_the_mouse = main.get_widget_and_offset_at(5, 2)
        await user.press("ctrl+o")
        await user.type("nowhere.onnx")
        monkeypatch.setattr(main, "get_widget_and_offset_at", lambda *_: under_the_mouse)
        await user.pilot.click(offset=(5, 2))
        await user.sees("No such file")


@pytest.mark.parametrize("opening", ["e", "ctrl+o", "ctrl+p"])
async def test_a_dialog_that_is_closed_twice(opening):
    async with running(results.broken()) as user:
        await user.press(opening)
        dialog = user.app.screen
        assert dialog is not user.app.main
        dialog.dismiss()
        dialog.dismiss()
        await user.press("2")
        await user.sees("Tensors: 4")
