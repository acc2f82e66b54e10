"""Starts the server of `nodes.command` on a free loopback port, waits for it, and says if it has ended."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import closing, suppress
from multiprocessing import Pipe
from pathlib import Path

from loadstone.config.network import ClientTls, Nodes
from loadstone.config.server_command import PORT
from loadstone.dispatch.redaction import SECRETS, redact
from loadstone.dispatch.remote_node import naming_node_in_errors
from loadstone.machine.process_tree import ProcessTree
from loadstone.machine.sampler import Sampler
from loadstone.sdk.errors import InputError, RunError
from loadstone.sdk.units import duration_text, rough_duration
from loadstone.supervisor.managed.log import last_lines
from loadstone.supervisor.managed.messages import GRACE_SECONDS, Ended, LogMoved, MoveLog, Start, Started
from loadstone.supervisor.managed.readiness import NoAnswerError, Readiness
from loadstone.supervisor.progress import Progress
from loadstone.toolkit.cache import fingerprint
from loadstone.toolkit.processes import Child
from loadstone.trial.result import ManagedServer, Reason

_POLL_SECONDS = 0.05
# A server that listens on `localhost` may take either.
_LOOPBACKS = {"127.0.0.1": "127.0.0.1", "::1": "[::1]"}


class ServerProcess:
    def __init__(self, options: Nodes, progress: Progress) -> None:
        self._options, self._progress = options, progress
        self._port = _free_port()
        words, secrets = options.command_words()
        for secret in secrets:
            SECRETS.add(secret)
        self._program = redact(Path(words[0]).name)
        if not shutil.which(words[0]):
            raise InputError(
                f"nodes.command: {redact(words[0])} is not a program that can be run. Check that it is installed and "
                "on PATH, or give its path; in a config that starts from the file's folder."
            )
        # The result folder comes later, and not at all if the server fails to start.
        descriptor, name = tempfile.mkstemp(".log", "loadstone-server-")
        os.close(descriptor)
        self.log = Path(name)
        self._connection, theirs = Pipe()
        with theirs:
            self._keeper = Child("loadstone.supervisor.managed.keeper", [theirs.fileno()])
        self._connection.send(Start([word.replace(PORT, str(self._port)) for word in words], secrets, self.log))
        self._began = time.monotonic()
        self._ready_s: float | None = None
        self._ending: str | None = None
        self.tree = ProcessTree(self._keeper.process.pid)
        self.fingerprint = fingerprint(options.model_dump(mode="json", include={"command", "args"}))
        # False if the command only asks something else to serve, as `docker run` does.
        self.holds_port = False
        self.warnings: list[str] = []

    def await_ready(self, *, telemetry: bool) -> str:
        """Give the server's URL, once it is ready for requests."""
        self._progress.note(f"Starting {self._program} on port {self._port}. Its log starts in {self.log}.")
        self._receive(None)
        if telemetry:
            # Loading may take more memory than serving does.
            with closing(Sampler(self.tree.usage, [])):
                url = self._wait()
        else:
            url = self._wait()
        self._ready_s = time.monotonic() - self._began
        self._progress.note(f"It was ready after {rough_duration(self._ready_s)}.")
        self._inspect_ports(telemetry)
        return url

    def keep_log_in(self, path: Path) -> None:
        with suppress(OSError):
            self._connection.send(MoveLog(path))
        self._receive(None)
        if self.log != path:
            self._progress.warn(f"The server's log could not be moved to {path}, and stays in {self.log}.")

    def ended(self, patience: float = 0) -> Reason | None:
        """Say why nothing more can be measured, if the server has ended or does so within `patience` seconds."""
        self._receive(patience)
        if self._ending is None:
            return None
        remedy = "Mend that fault, then run again."
        if self._ending == "exited with code 0":
            remedy = "The command must keep running in the foreground."
        elif self._ending == "was ended by SIGKILL":
            remedy = "That signal often means that memory ran out."
        when = " before it was ready" if self._ready_s is None else ""
        return self._give_up(f"{self._ending}{when}", remedy)

    def summary(self) -> ManagedServer:
        return ManagedServer(
            ready_s=self._ready_s, peak_memory_bytes=self.tree.peak_memory_bytes if self.holds_port else None
        )

    def close(self) -> None:
        self._connection.close()
        with suppress(subprocess.TimeoutExpired):
            self._keeper.process.wait(4 * GRACE_SECONDS)
        self._keeper.kill()

    def _wait(self) -> str:
        readiness, url, silence = None, None, None
        while not (reason := self.ended(_POLL_SECONDS)):
            if url := url or self._open_url():
                with naming_node_in_errors(url):
                    readiness = readiness or Readiness(url, self._options)
                try:
                    if readiness.ready():
                        return url
                    silence = None
                except NoAnswerError as error:
                    if silence is None:
                        self._progress.note(f"Still waiting, since {error}")
                    silence = str(error)
                except Exception:
                    # The worker is about to meet the same fault, such as a wrong model's name, and explains it.
                    return url
            if time.monotonic() - self._began > self._options.ready_timeout:
                raise RunError(str(self._too_slow(url, silence)))
        raise RunError(str(reason))

    def _open_url(self) -> str | None:
        scheme = "http" if self._options.tls == ClientTls() else "https"
        for address, host in _LOOPBACKS.items():
            with suppress(OSError), socket.create_connection((address, self._port), 1):
                return f"{scheme}://{host}:{self._port}"
        return None

    def _too_slow(self, url: str | None, silence: str | None) -> Reason:
        limit = self._options.ready_timeout
        remedy = f"If it is only slow, set nodes.ready_timeout: {duration_text(5 * limit)}."
        if url:
            cause = f": {silence.rstrip('.')}" if silence else ""
            return self._give_up(f"was still not ready after {rough_duration(limit)}{cause}", remedy)
        if ports := sorted({port for _, port in self.tree.listening()}):
            remedy = f"It listens on port {', '.join(map(str, ports))}, so check where {PORT} stands. {remedy}"
        return self._give_up(f"had not opened port {self._port} after {rough_duration(limit)}", remedy)

    def _give_up(self, what: str, remedy: str) -> Reason:
        # The log is whole only once everything that writes to it has ended.
        self.close()
        quoted = "".join(f"    {line}\n" for line in last_lines(self.log))
        said = f"Its log, {self.log}, ends:\n{quoted}" if quoted else f"Its log, {self.log}, is empty."
        return Reason(code="server_ended", message=f"The server ({self._program}) {what}. {said}", fix=remedy)

    def _inspect_ports(self, telemetry: bool) -> None:
        self.holds_port = any(port == self._port for _, port in self.tree.listening())
        if telemetry and not self.holds_port:
            self.warnings.append(
                "No process that nodes.command started holds the server's port, as with a container, so the server's "
                "CPU, memory and GPUs are unknown."
            )
        if places := self.tree.beyond_loopback(self._port):
            self.warnings.append(
                f"The server listens on {', '.join(places)}, where other machines may reach it. Add its flag for "
                "the host, such as `--host 127.0.0.1`, to nodes.command."
            )

    def _receive(self, seconds: float | None) -> None:
        try:
            if self._ending is None and self._connection.poll(seconds):
                match self._connection.recv():
                    case Started(began):
                        self._began = began
                    case LogMoved(path):
                        self.log = path
                    case Ended(how):
                        self._ending = how
        except (EOFError, OSError):
            self._ending = f"was lost when the process that watched it {self._keeper.await_ending()}"


def _free_port() -> int:
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        return int(unused.getsockname()[1])
