"""Drives the app by keys, and reads the screen."""

from contextlib import asynccontextmanager

from textual import events

from qinspect.model.request import Request
from qinspect.tui.app import QinspectApp

SMALL, MEDIUM, LARGE = (80, 24), (120, 36), (200, 60)


def send_key(app, name):
    app.post_message(events.Key(name, None).set_sender(app))


class User:
    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app

    @property
    def lines(self):
        return [strip.text for strip in self.app.screen._compositor.render_strips()]

    @property
    def screen(self):
        return "\n".join(self.lines)

    def pane(self, name):
        """Its text, with the frame, as one line."""
        region = self.app.screen.query_one(f"#{name}").region
        strips = self.app.screen._compositor.render_strips()[region.y : region.bottom]
        return " ".join(" ".join(strip.crop(region.x + 1, region.right - 1).text for strip in strips).split())

    async def settle(self):
        """Until every message is handled and drawn. The pilot's own pause guesses that from the CPU's load."""
        app, quiet_rounds = self.app, 0
        while quiet_rounds < 2 and app._exception is None:
            await self.pilot.pause(0)
            waiting = any(node.message_queue_size or not node._is_mounted for node in (app, *app._registry))
            undrawn = app._resize_event or app.screen._layout_required or app.screen._callbacks
            quiet_rounds = 0 if waiting or undrawn else quiet_rounds + 1

    async def press(self, keys):
        for name in keys.split():
            send_key(self.app, name)
            await self.settle()
        assert "which is a bug" not in " ".join(self.screen.split()), self.screen

    async def type(self, text):
        self.app.focused.value = text
        await self.press("enter")

    async def choose(self, label):
        await self.click(label, within=self.app.screen.query_one("OptionList").content_region)

    async def click(self, text, within=None, times=1):
        region = within or self.app.screen.region
        y = next(y for y in range(region.y, region.bottom) if text in self.lines[y][region.x :])
        await self.pilot.click(offset=(self.lines[y].index(text, region.x), y), times=times)
        await self.settle()

    async def sees(self, text):
        for _ in range(3000):
            await self.pilot.pause(0.02)
            if text in self.screen:
                return await self.settle()
        raise AssertionError(f"{text!r} never appeared on:\n{self.screen}")

    async def quit(self):
        """As the program does: `run_test` alone would take the screens apart while the app still handles messages."""
        task = self.app.task
        self.app.call_later(self.app.exit)
        await task

    async def wait(self):
        """Until no work is in progress."""
        await self.settle()
        while self.app.main.busy and self.app._exception is None:
            await self.pilot.pause(0.02)
        await self.settle()


@asynccontextmanager
async def running(saved=None, size=SMALL, *, request=None, wait=True, **options):
    app = QinspectApp(request or Request("net.onnx"), saved=saved, **options)
    app.animation_level, app.NOTIFICATION_TIMEOUT = "none", 3600
    async with app.run_test(size=size, notifications=True) as pilot:
        user = User(pilot)
        await (user.wait() if wait else user.settle())
        yield user
        await user.quit()
