"""A real two-host Ray cluster, in a network namespace that has only loopback."""

import os
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from support.runs import LOADSTONE, wait_until

HOSTS = ["127.0.0.2", "127.0.0.3"]
ADDRESS = f"{HOSTS[0]}:16379"
RAY = str(Path(sys.executable).with_name("ray"))
_HOLD = """
import fcntl, socket, struct, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))
assert [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))] == []
print("up", flush=True)
sys.stdin.read()
"""


class Cluster:
    def __init__(self, holder, home, stack):
        self._enter = ["nsenter", f"--target={holder.pid}", "--net"]
        if os.geteuid() != 0:
            self._enter += ["--user", "--preserve-credentials"]
        self._namespace, self._stack, self.home = Path(f"/proc/{holder.pid}/ns/net").readlink(), stack, home
        self._environment = os.environ | {"HOME": str(home), "RAY_USAGE_STATS_ENABLED": "0", "RAY_TMPDIR": str(home)}
        # The second host does not see what is in here.
        self.private = home / "private"
        self.private.mkdir()
        # With this file, the head does not ask a cloud's metadata address where it runs.
        (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        self.run(RAY, "get-auth-token", "--generate")
        self._add_host(0, "--head", "--port=16379", "--include-dashboard=false")
        self.second = self._add_host(1, f"--address={ADDRESS}")

    def start(self, *command, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
        return subprocess.Popen([*self._enter, *map(str, command)], env=self._environment, process_group=0, **pipes)

    def run(self, *command):
        with self.start(*command) as process:
            try:
                process.out, process.said = process.communicate(timeout=200)
            finally:
                process.kill()
        assert "Traceback" not in process.said, process.said
        return process

    def loadstone(self, *arguments):
        return self.run(LOADSTONE, *arguments)

    def processes(self, word=""):
        """Everything in the namespace was started by these tests."""
        found = []
        for process in psutil.process_iter():
            with suppress(OSError, psutil.Error):
                if Path(f"/proc/{process.pid}/ns/net").readlink() == self._namespace and word in " ".join(
                    process.cmdline()
                ):
                    found.append(process)
        return found

    def leftovers(self):
        return self.processes("ray::Agent") + self.processes("loadstone.node") + self.processes("loadstone.worker")

    def _add_host(self, number, *role):
        ports = [f"--min-worker-port={20000 + 1000 * number}", f"--max-worker-port={20999 + 1000 * number}"]
        command = [
            RAY,
            "start",
            *role,
            f"--node-ip-address={HOSTS[number]}",
            *ports,
            "--block",
            "--num-cpus=2",
            "--num-gpus=0",
        ]
        command += ["--object-store-memory=100000000", "--disable-usage-stats"]
        hide = (
            ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', self.private] if number else []
        )
        log = self.home / f"host-{number}.log"
        with log.open("w") as file:
            process = self.start(*hide, "env", "PYTHONUNBUFFERED=1", *command, stdout=file, stderr=file)
        self._stack.callback(process.wait)
        self._stack.callback(self._end_all)
        wait_until(lambda: "Ray runtime started" in log.read_text() or process.poll() is not None, 120)
        assert process.poll() is None, log.read_text()
        return process

    def _end_all(self):
        for process in self.processes():
            with suppress(psutil.Error):
                process.send_signal(signal.SIGKILL)


@contextmanager
def two_hosts():
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    command = ["unshare", "--net", *as_root, sys.executable, "-c", _HOLD]
    with ExitStack() as stack:
        try:
            holder = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        except FileNotFoundError:
            holder = None
        if holder is None or holder.stdout.readline() != b"up\n":
            pytest.skip("network namespaces are not allowed here")
        assert Path(f"/proc/{holder.pid}/ns/net").readlink() != Path("/proc/self/ns/net").readlink()
        # A short path, since Ray puts sockets under it.
        yield Cluster(holder, Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="r", dir="/tmp"))), stack)
