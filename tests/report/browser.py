"""Headless Chromium, driven over the DevTools pipe so that no socket is opened."""

import base64
import json
import os
import subprocess
from contextlib import contextmanager

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --remote-debugging-pipe"
)
MOST_FRAMES = 1200


class Page:
    def __init__(self, process):
        self.process, self.events, self.session, self.sent, self.unread = process, [], {}, 0, b""
        target = self.call("Target.createTarget", url="about:blank")["targetId"]
        self.session = self.call("Target.attachToTarget", targetId=target, flatten=True)
        for domain in ("Page", "Runtime", "Network", "Log"):
            self.call(f"{domain}.enable")

    def receive(self):
        while b"\0" not in self.unread:
            chunk = self.process.stdout.read1(1 << 20)
            assert chunk, "Chromium ended"
            self.unread += chunk
        message, _, self.unread = self.unread.partition(b"\0")
        self.events.append(json.loads(message))
        return self.events[-1]

    def call(self, method, **params):
        self.sent += 1
        message = {"id": self.sent, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        self.process.stdin.flush()
        while (reply := self.receive()).get("id") != self.sent:
            pass
        return reply["result"]

    def open(self, file, address="", *, width=1400, height=900, dark=False):
        """Load a report afresh, and wait until its script has filled it in."""
        self.go("about:blank")
        self.call(
            "Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=width < 500
        )
        scheme = {"name": "prefers-color-scheme", "value": "dark" if dark else "light"}
        self.call("Emulation.setEmulatedMedia", features=[scheme])
        self.go(file.as_uri() + address)
        self.wait("!document.body.ariaBusy")

    def go(self, url):
        self.events.clear()
        self.call("Page.navigate", url=url)
        while not self.seen("Page.loadEventFired"):
            self.receive()

    def run(self, script):
        result = self.call("Runtime.evaluate", expression=script, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in result, result
        return result["result"].get("value")

    def wait(self, condition):
        """Let frames pass until the condition holds."""
        for _ in range(MOST_FRAMES):
            if self.run(f"new Promise(requestAnimationFrame).then(() => Boolean({condition}))"):
                return
            assert not self.seen("Runtime.exceptionThrown")
        raise AssertionError(f"never true: {condition}")

    def texts(self, selector):
        return self.run(f"[...document.querySelectorAll({json.dumps(selector)})].map(each => each.textContent)")

    def point(self, x, y, *, click=False):
        for kind in ("mouseMoved", "mousePressed", "mouseReleased")[: 3 if click else 1]:
            button = "none" if kind == "mouseMoved" else "left"
            self.call("Input.dispatchMouseEvent", type=kind, x=x, y=y, button=button, clickCount=1)

    def click(self, selector, text=None):
        """Click with the mouse on the first element that matches, and has this text if any is given."""
        x, y = self.run(f"""{{
            const all = [...document.querySelectorAll({json.dumps(selector)})];
            const found = all.find(each => [null, each.textContent].includes({json.dumps(text)}));
            found.scrollIntoView({{block: "nearest"}});
            const box = found.getClientRects()[0];
            [box.x + box.width / 2, box.y + box.height / 2]
        }}""")
        self.point(x, y, click=True)

    def press(self, key):
        code = 27 if key == "Escape" else 0  # the browser itself closes a dialog, and goes by this number
        for kind in ("keyDown", "keyUp"):
            self.call("Input.dispatchKeyEvent", type=kind, key=key, windowsVirtualKeyCode=code)

    def print_a4(self):
        return base64.b64decode(self.call("Page.printToPDF", paperWidth=8.27, paperHeight=11.69)["data"])

    def seen(self, *methods):
        return [event["params"] for event in self.events if event.get("method") in methods]


@contextmanager
def chromium_page(program, profile):
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []  # Chromium refuses to start as root without it
    command = [program, *FLAGS.split(), *as_root, f"--user-data-dir={profile}"]
    piped = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", *command]
    with subprocess.Popen(piped, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield Page(process)
        finally:
            process.terminate()
