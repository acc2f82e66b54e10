"""Starts child processes that cannot outlive their parent, and that leave no children of their own."""

import fcntl
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

# Names a pipe that the parent holds open and never writes to. It closes when the parent is gone.
_LIFELINE = "LOADSTONE_LIFELINE"
# The parent's sys.path, where the modules of a calling program are.
_PATH = "LOADSTONE_PARENT_PATH"


class Child:
    """Runs a Python module in its own session, where the terminal's Ctrl-C does not reach."""

    def __init__(self, module: str, descriptors: Sequence[int], environment: Mapping[str, str] | None = None) -> None:
        """The descriptors are inherited, and their numbers are the module's arguments."""
        watched, self._lifeline = os.pipe()
        search_path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
        self.process = subprocess.Popen(
            # -P keeps the working folder off sys.path, where a `datasets` folder would hide a package.
            [sys.executable, "-P", "-u", "-m", module, *map(str, descriptors)],
            stdin=subprocess.DEVNULL,
            # A plugin's prints must not mix with --json.
            stdout=2,
            pass_fds=[watched, *descriptors],
            env={**os.environ, **(environment or {}), _LIFELINE: str(watched), _PATH: search_path},
            start_new_session=True,
        )
        os.close(watched)

    def ending(self) -> str | None:
        """Says how the process ended, or returns None while it runs."""
        code = self.process.poll()
        return None if code is None else describe_ending(code)

    def await_ending(self) -> str:
        """Waits briefly and says how the process ended. Its connection closes a moment before it exits."""
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(2)
        return self.ending() or "closed its connection"

    def kill(self) -> None:
        if self._lifeline < 0:
            return
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        os.close(self._lifeline)
        self._lifeline = -1


def describe_ending(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    names = {number.value: number.name for number in signal.Signals}
    return f"was ended by {names.get(-code, f'signal {-code}')}"


def kill_group_on_close(pipe: int, group: int) -> None:
    """Has Linux kill a process group when the writing end of this pipe closes. Elsewhere it does nothing."""
    if hasattr(fcntl, "F_SETSIG"):
        fcntl.fcntl(pipe, fcntl.F_SETOWN, -group)
        fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(pipe, fcntl.F_SETFL, fcntl.fcntl(pipe, fcntl.F_GETFL) | os.O_ASYNC)


def follow_parent() -> None:
    """Makes this process group die when the parent is gone, for whatever reason. Call it first in a Child."""
    # They go last, where they hide no installed package.
    sys.path += [entry for entry in os.environ.pop(_PATH).split(os.pathsep) if entry not in sys.path]
    lifeline = int(os.environ.pop(_LIFELINE))
    os.set_inheritable(lifeline, False)
    # Linux sends the signal itself, so this works even while a model holds the GIL.
    kill_group_on_close(lifeline, os.getpid())

    def watch() -> None:
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, name="lifeline", daemon=True).start()
