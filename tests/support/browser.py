"""A headless Chromium, driven by its DevTools protocol over a pipe. It can resolve no host."""

import base64
import contextlib
import itertools
import json
import os
import shutil
import signal
import subprocess
import tempfile

_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--remote-debugging-pipe", "--disable-back-forward-cache"),
)
_COMPLAINTS = "Runtime.exceptionThrown", "Log.entryAdded", "Page.javascriptDialogOpening"
_READY = "ready.then((page) => { globalThis.page = page; })"
_PAINTED = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"


@contextlib.contextmanager
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert program, "no chromium is on the PATH; `scripts/test` installs it"
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        flags = [*_FLAGS, "--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={profile}"]
        flags += ["--no-sandbox"] * (os.geteuid() == 0)
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", program, *flags]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True) as child:
            try:
                yield Tab(child)
            finally:
                os.killpg(child.pid, signal.SIGKILL)


class Tab:
    def __init__(self, process):
        self._process, self._ids, self._unread, self._session = process, itertools.count(1), b"", {}
        self.events = []
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")

    def _receive(self):
        while b"\0" not in self._unread:
            more = self._process.stdout.read1()
            assert more, "the browser has ended"
            self._unread += more
        text, _, self._unread = self._unread.partition(b"\0")
        self.events += [message] if "method" in (message := json.loads(text)) else []
        return message

    def call(self, method, **params):
        request = {"id": next(self._ids), "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        self._process.stdin.flush()
        while (answer := self._receive()).get("id") != request["id"]:
            pass
        assert "result" in answer, answer
        return answer["result"]

    def open(self, path, dark=False, width=1400, height=1000):
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False)
        scheme = {"name": "prefers-color-scheme", "value": "dark" if dark else "light"}
        self.call("Emulation.setEmulatedMedia", features=[scheme])
        self._load("Page.navigate", url="about:blank")  # To open the same address again would keep its state.
        self._load("Page.navigate", url=path.as_uri())
        self.value(_READY)

    def leave_and_go_back(self):
        visits = self.call("Page.getNavigationHistory")
        self._load("Page.navigate", url="about:blank")
        self._load("Page.navigateToHistoryEntry", entryId=visits["entries"][visits["currentIndex"]]["id"])
        self.value(_READY)

    def _load(self, method, **params):
        self.events.clear()
        self.call(method, **params)
        while not self.heard("Page.loadEventFired"):
            self._receive()

    def heard(self, *methods):
        return [event["params"] for event in self.events if event["method"] in methods]

    def complaints(self):
        """Less the advice that a test earns by reading pixels."""
        return [one for one in self.heard(*_COMPLAINTS) if "getImageData" not in str(one)]

    def value(self, expression):
        """Once the page has been drawn."""
        source = f"{_PAINTED}.then(() => ({expression}))"
        answer = self.call("Runtime.evaluate", expression=source, awaitPromise=True, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def text(self, selector):
        return self.value(f"document.querySelector({json.dumps(selector)}).innerText")

    def mouse(self, kind, x, y, **more):
        self.call("Input.dispatchMouseEvent", type=f"mouse{kind}", x=x, y=y, **more)

    def drag(self, start, end):
        self.mouse("Pressed", *start, button="left", clickCount=1)
        self.mouse("Moved", *end, button="left", buttons=1)
        self.mouse("Released", *end, button="left", clickCount=1)

    def click(self, selector):
        element = f"document.querySelector({json.dumps(selector)})"
        box = self.value(
            f"({element}.scrollIntoView({{block: 'nearest'}}), {element}.getBoundingClientRect().toJSON())"
        )
        self.drag(*[(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)] * 2)

    def press(self, *keys):
        for key, kind in itertools.product(keys, ("keyDown", "keyUp")):
            self.call("Input.dispatchKeyEvent", type=kind, key=key)

    def screenshot(self):
        self.value("0")
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])
