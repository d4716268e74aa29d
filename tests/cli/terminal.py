"""A program on a pseudo-terminal, for tests that type and watch."""

import contextlib
import fcntl
import os
import select
import subprocess
import termios
import time

CTRL_C = "\x03"
CTRL_D = "\x04"
LEFT = "\x1b[D"
UP = "\x1b[A"
BACKSPACE = "\x7f"


class Terminal(contextlib.AbstractContextManager):
    def __init__(self, *command, env=None):
        self.screen, device = os.openpty()
        self.unread = b""
        self.process = subprocess.Popen(
            [str(word) for word in command],
            stdin=device,
            stdout=device,
            stderr=device,
            env=os.environ | {"TERM": "xterm"} | (env or {}),
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(device)

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.screen)

    def type(self, keys):
        os.write(self.screen, keys.encode())

    def expect(self, text, timeout=300):
        """Waits for `text` and returns what came before it."""
        deadline = time.monotonic() + timeout
        while text.encode() not in self.unread:
            ready = select.select([self.screen], [], [], max(deadline - time.monotonic(), 0))[0]
            assert ready, f"no {text!r} in {self.unread!r}"
            self.unread += os.read(self.screen, 1 << 16)
        before, _, self.unread = self.unread.partition(text.encode())
        return before.decode(errors="replace")

    def expect_prompt(self, prompt="> "):
        """Also waits until the line editor has the keyboard."""
        before = self.expect("\n" + prompt)
        deadline = time.monotonic() + 60
        while self.echoes():
            assert time.monotonic() < deadline
            time.sleep(0.01)
        return before

    def echoes(self):
        return bool(termios.tcgetattr(self.screen)[3] & termios.ECHO)
