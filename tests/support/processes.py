"""Processes that tests start, watch and end. Only these and their descendants are ever signalled."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path


def free_ports(count):
    with ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)
        ]


def wait_for(condition, what, *, seconds=300, every_seconds=0.1):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(every_seconds)
    return found


def kill(pid):
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)


class Started:
    """A process in a session of its own, as in a terminal, with its output in two files."""

    def __init__(self, command, *, log, env=None):
        self._out, self._err = Path(f"{log}.out"), Path(f"{log}.err")
        self._gone = False
        if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:  # as in a background job; children inherit it
            signal.signal(signal.SIGINT, signal.default_int_handler)
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen(
                [str(part) for part in command],
                env=os.environ | {"OMP_NUM_THREADS": "1"} | (env or {}),
                cwd=self._out.parent,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    @property
    def running(self):
        return self.process.poll() is None

    @property
    def stdout(self):
        return self._out.read_text()

    @property
    def stderr(self):
        return self._err.read_text()

    def family(self, naming=""):
        """The ids of its session's live processes, orphans included, whose command line holds `naming`."""
        # Once a session is empty, its id may be given to a stranger.
        if self._gone or (not self.running and os.path.exists(f"/proc/{self.process.pid}")):
            return []
        found = []
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            with suppress(OSError):
                # A zombie has no command line.
                command = os.getsid(pid) == self.process.pid and Path(f"/proc/{pid}/cmdline").read_bytes()
                if command and naming.encode() in command:
                    found.append(pid)
        return found

    def wait_until(self, condition, what):
        wait_for(lambda: not self.running or condition(), what)
        assert self.running, f"it ended before {what}:\n{self.stdout}{self.stderr}"

    def press_ctrl_c(self):
        os.killpg(self.process.pid, signal.SIGINT)

    def wait(self):
        return self.process.wait(900)

    def result(self):
        """The JSON of a command that must succeed."""
        assert self.wait() == 0, self.stderr
        return json.loads(self.stdout)

    def refusal(self):
        """The one message of a command that must fail."""
        assert self.wait() == 1, self.stderr
        assert "Traceback" not in self.stderr, self.stderr
        return self.stderr[self.stderr.index("Error: ") :]

    def kill(self):
        while members := self.family():
            for pid in members:
                kill(pid)
        self.process.kill()
        self.process.wait()
        self._gone = True


def command_line(*arguments, overrides=None):
    changes = [f"{name}={value}" for name, value in (overrides or {}).items()]
    return [sys.executable, "-m", "actionrec", *arguments, *changes, "--json"]


def on_private_disk(folder, command, *, size="64m"):
    """`command`, with a disk of its own at `folder` that no other process sees. None if none can be made."""
    folder.mkdir(exist_ok=True)
    mount = f'mount -t tmpfs -o size={size} tmpfs "$0" && exec "$@"'
    prefix = ["unshare", "--mount", "--map-root-user", "sh", "-c", mount, str(folder)]
    with suppress(FileNotFoundError):
        if subprocess.run([*prefix, "true"], capture_output=True).returncode == 0:
            return [*prefix, *command]
    return None
