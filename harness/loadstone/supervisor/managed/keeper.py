"""Runs the process between the supervisor and a server, which outlives the supervisor just long enough to clean up.

It stops the server and all its descendants when its connection closes, as that does however the supervisor ends.
"""

import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection

import psutil

from loadstone.dispatch.redaction import SECRETS
from loadstone.supervisor.managed.log import Log
from loadstone.supervisor.managed.messages import GRACE_SECONDS, Ended, LogMoved, MoveLog, Start, Started
from loadstone.toolkit.interrupts import STOP_SIGNALS
from loadstone.toolkit.processes import describe_ending, kill_group_on_close

_POLL_SECONDS = 0.05
_PR_SET_CHILD_SUBREAPER = 36


class Keeper:
    def __init__(self, start: Start) -> None:
        for secret in start.secrets:
            SECRETS.add(secret)
        self._log = Log(start.log)
        self._ending: str | None = None
        # The writing end stays open for as long as we live, so that the server's group dies even if we are killed.
        lifeline, _ = os.pipe()
        self.began = time.monotonic()
        self._server = subprocess.Popen(
            start.words,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[lifeline],
            # Python would otherwise hold its prints back, and lose them in a crash.
            env={"PYTHONUNBUFFERED": "1", **os.environ},
            start_new_session=True,
        )
        kill_group_on_close(lifeline, self._server.pid)
        os.close(lifeline)
        self._copier = threading.Thread(target=self._log.copy, args=[self._server.stdout], daemon=True)
        self._copier.start()

    def serve(self, connection: Connection, stopping: threading.Event) -> None:
        connection.send(Started(self.began))
        while not (self._ending or stopping.is_set()):
            if connection.poll(_POLL_SECONDS):
                request: MoveLog = connection.recv()
                self._log.move_to(request.path)
                connection.send(LogMoved(self._log.path))
            self._reap()
        connection.send(Ended(self._ending or "was stopped by a signal from outside"))

    def stop(self) -> None:
        began, left, asked = time.monotonic(), set[psutil.Process](), set[psutil.Process]()
        while (waited := time.monotonic() - began) < 2 * GRACE_SECONDS:
            # Where orphans do not come to us, only those that were seen in time can be ended.
            left = {*psutil.Process().children(recursive=True), *filter(psutil.Process.is_running, left)}
            if not left:
                break
            for process in left:
                with suppress(psutil.Error):
                    if waited > GRACE_SECONDS:
                        process.kill()
                    # Parents come first, so that a server can end its own workers in good order.
                    elif process not in asked and process.parent() not in left:
                        asked.add(process)
                        process.terminate()
            time.sleep(_POLL_SECONDS)
            self._reap()
        self._copier.join(GRACE_SECONDS)

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                pid, status = ended
                if pid == self._server.pid:
                    self._ending = describe_ending(os.waitstatus_to_exitcode(status))


def main() -> None:
    connection, stopping = Connection(int(sys.argv[1])), threading.Event()
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: stopping.set())
    if sys.platform == "linux":
        # Orphans then become our children, so none gets away by leaving its parent or its session.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    with suppress(EOFError, ConnectionError):
        start: Start = connection.recv()
        # Nothing more comes before our answer, so the supervisor has already gone.
        if connection.poll():
            return
        try:
            keeper = Keeper(start)
        except OSError as error:
            connection.send(Ended(f"could not be started ({error.strerror})"))
            return
        try:
            keeper.serve(connection, stopping)
        finally:
            keeper.stop()


if __name__ == "__main__":
    main()
