"""Headless Chromium, driven through its DevTools pipe."""

import fcntl
import json
import os
import select
import subprocess
from itertools import count

from tests.support import CHROMIUM

FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
--disable-component-update --disable-sync --remote-debugging-pipe --window-size=1400,1000""".split()
KEYS = {"Tab": 9, "Enter": 13, "ArrowUp": 38, "ArrowDown": 40}


def pipe():
    """Return a pipe that avoids descriptors 3 and 4, which the shell redirects for Chromium."""
    ends = os.pipe()
    moved = [fcntl.fcntl(each, fcntl.F_DUPFD_CLOEXEC, 10) for each in ends]
    for each in ends:
        os.close(each)
    return moved


class Browser:
    def __init__(self, profile):
        (child_input, self._commands), (self._answers, child_output) = pipe(), pipe()
        as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
        redirect = f'exec "$@" 3<&{child_input} 4>&{child_output}'
        self._process = subprocess.Popen(
            ["bash", "-c", redirect, "-", CHROMIUM, *FLAGS, *as_root, f"--user-data-dir={profile}"],
            pass_fds=(child_input, child_output),
            stderr=subprocess.DEVNULL,
        )
        os.close(child_input)
        os.close(child_output)
        self._numbers, self._unread, self._session, self.events = count(1), b"", {}, []
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Log", "Network", "Runtime"):
            self.call(f"{domain}.enable")

    def close(self):
        os.close(self._commands)  # Chromium quits when its input ends
        self._process.wait(60)
        os.close(self._answers)

    def _receive(self):
        while b"\0" not in self._unread:
            assert select.select([self._answers], [], [], 120)[0], "Chromium hangs"
            data = os.read(self._answers, 1 << 20)
            assert data, "Chromium has quit"
            self._unread += data
        text, _, self._unread = self._unread.partition(b"\0")
        message = json.loads(text)
        self.events += [message] if "method" in message else []
        return message

    def call(self, method, **params):
        request = {"id": next(self._numbers), "method": method, "params": params, **self._session}
        os.write(self._commands, json.dumps(request).encode() + b"\0")
        while (answer := self._receive()).get("id") != request["id"]:
            pass
        assert "error" not in answer, answer
        return answer["result"]

    def seen(self, method):
        return [each["params"] for each in self.events if each["method"] == method]

    def open(self, file):
        self.events.clear()
        loader = self.call("Page.navigate", url=file.as_uri())["loaderId"]
        self.call("Page.setLifecycleEventsEnabled", enabled=True)
        while not any(
            (each["name"], each["loaderId"]) == ("load", loader)
            for each in self.seen("Page.lifecycleEvent")
        ):
            self._receive()

    def value(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def each(self, selector, expression):
        """The expression's value for every element `e` that matches."""
        return self.value(f"[...document.querySelectorAll({selector!r})].map(e => {expression})")

    def boxes(self, selector):
        return self.each(selector, "e.getBoundingClientRect().toJSON()")

    def click(self, selector):
        self.value(f"document.querySelector({selector!r}).scrollIntoView({{block: 'center'}})")
        box = self.boxes(selector)[0]
        at = dict(x=box["x"] + box["width"] / 2, y=box["y"] + box["height"] / 2)
        for kind in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **at)

    def press(self, key):
        which = dict(key=key, windowsVirtualKeyCode=KEYS[key])
        text = "\r" if key == "Enter" else ""
        self.call("Input.dispatchKeyEvent", type="keyDown", text=text, **which)
        self.call("Input.dispatchKeyEvent", type="keyUp", **which)
