"""Runs lines of the manual in a real shell."""

import os
import re
import subprocess
from pathlib import Path

from peer_servers import free_ports
from support.runs import LOADSTONE


def shell(script, **options):
    """Each line must succeed. Servers that it starts with `&` get free ports, and end with it."""
    for port in set(re.findall(r"--port (\d+)", script)):
        script = script.replace(port, str(free_ports(1)[0]))
    # A user would see a server get ready before typing the next line.
    waiting = r"command \1 until curl -sf 127.0.0.1:\2/v2/health/ready >/dev/null; do kill -0 $!; sleep 0.2; done"
    script = re.sub(r"(?m)^(loadstone serve .*--port (\d+) &)$", waiting, script)
    environment = os.environ | {"PATH": f"{Path(LOADSTONE).parent}:{os.environ['PATH']}"}
    command = ["bash", "-ec", f"trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n{script}"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == 0 and "Traceback" not in done.stderr, f"{script}\n{done.stdout}{done.stderr}"
    return done.stdout + done.stderr
