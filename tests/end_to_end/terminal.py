"""Runs a command in a pseudo-terminal, and gives what stays on its screen."""

import fcntl
import os
import pty
import re
import struct
import subprocess
import termios
from contextlib import suppress
from dataclasses import dataclass


@dataclass
class Screen:
    status: int
    raw: str

    @property
    def drawn(self):
        """Every line that was ever shown, also those that were overwritten."""
        return re.split(r"[\r\n]", re.sub(r"\x1b\[[0-9;]*[mK]", "", self.raw))

    @property
    def lines(self):
        kept = (line.rstrip("\r").rsplit("\x1b[K", 1)[-1] for line in self.raw.split("\n"))
        return [re.sub(r"\x1b\[[0-9;]*m", "", line) for line in kept]

    @property
    def text(self):
        return "\n".join(self.lines)


def in_terminal(command, columns, env=None, cwd=None, stdout=None):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", 50, columns, 0, 0))
    env = os.environ | {"TERM": "xterm"} | (env or {})
    streams = {"stdin": subprocess.DEVNULL, "stdout": stdout or theirs, "stderr": theirs}
    with subprocess.Popen(command, env=env, cwd=cwd, **streams) as process:
        os.close(theirs)
        output = b""
        with suppress(OSError):  # which is how Linux says that the other side has closed
            while chunk := os.read(ours, 65536):
                output += chunk
        os.close(ours)
        return Screen(process.wait(timeout=300), output.decode())
