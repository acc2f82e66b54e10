"""A protocol's own keys under `nodes`, beside those that every protocol accepts."""

import json
import pickle
import re
import subprocess
import sys
from pathlib import Path

import pytest

import loadstone
from loadstone import InputError, ServerOptions
from loadstone.config.loading import Flags, load_run_config
from support.nodes import response, scripted
from support.runs import ROOT


@pytest.fixture(autouse=True)
def plugins():
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/servers.md").read_text(), re.DOTALL)
    Path("tenant.py").write_text(example)
    Path("others.py").write_text(
        "import loadstone\n"
        "class Plain(loadstone.Protocol): ...\n"
        "class Clashing(loadstone.Protocol):\n"
        "    class Options(loadstone.ServerOptions):\n"
        "        timeout: int = 1\n"
    )


def load(keys, protocol="tenant.py:Tenant"):
    Path("c.yaml").write_text(f"nodes: {{urls: '127.0.0.1:1', protocol: '{protocol}', {keys}}}")
    return load_run_config("c.yaml", Flags()).config


def test_the_manuals_protocol_gets_its_options_and_the_saved_config_keeps_them():
    bodies = []
    with scripted(lambda request: bodies.append(json.loads(request.body)) or response([1.5])) as server:
        nodes = {"urls": server.url, "protocol": "tenant.py:Tenant", "tenant": "blue", "model": "m", "max_in_flight": 1}
        assert loadstone.run(
            {"dataset": {"kind": "synthetic", "count": 2}, "nodes": nodes}, mode="accuracy", out="o"
        ).valid
    assert {(body["tenant"], body["priority"], body["model"]) for body in bodies} == {("blue", 0, "m")}
    saved = load_run_config("o/config.yaml", Flags()).config.document()["nodes"]
    assert (saved["tenant"], saved["priority"], saved["max_in_flight"]) == ("blue", 0, 1)


@pytest.mark.parametrize(
    ("keys", "protocol", "expected"),
    [
        ("tenat: a", "tenant.py:Tenant", "nodes.tenat: unknown key 'tenat'. Did you mean 'tenant'?"),
        ("tenant: a, timout: 1s", "tenant.py:Tenant", "nodes.timout: unknown key 'timout'. Did you mean 'timeout'?"),
        ("tenant: a, priority: high", "tenant.py:Tenant", "nodes.priority: 'high' is not allowed"),
        ("priority: 1", "tenant.py:Tenant", "nodes.tenant: is required"),
        ("tenant: a", "tenant.py:Tenants", "has no class 'Tenants'. Did you mean 'Tenant'?"),
        ("tenant: a", "kserve-http", "nodes.tenant: unknown key 'tenant'"),
        ("layuot: rows", "kserve-http", "Did you mean 'layout'?"),
        ("layout: diagonal", "kserve-http", "nodes.layout: 'diagonal' is not allowed"),
        ("model: m", "others.py:Clashing", "nodes.protocol: its option 'timeout' is already a key of `nodes`"),
    ],
)
def test_a_mistake_is_named(keys, protocol, expected):
    with pytest.raises(InputError, match=re.escape(expected)):
        load(keys, protocol)


@pytest.mark.parametrize(("own", "protocol"), [("", "kserve-grpc"), ("tenant: a", "tenant.py:Tenant")])
def test_the_shared_keys_are_kept_under_a_protocol_that_ignores_them(own, protocol):
    saved = load(f"layout: columns, raw_predict: yes, version: 1.10, {own}", protocol).document()["nodes"]
    assert (saved["layout"], saved["raw_predict"], saved["version"]) == ("columns", True, "1.10")


def test_an_own_option_that_takes_text_keeps_what_looks_like_a_number():
    options = load("tenant: 1.10, priority: 1_0").nodes.protocol_options()
    assert (options.tenant, options.priority) == ("1.10", 10)


def test_a_protocol_that_declares_nothing_can_read_every_key():
    options = load("layout: columns, timeout: 2s", "others.py:Plain").nodes.protocol_options()
    assert isinstance(options, ServerOptions) and (options.layout, options.timeout) == ("columns", 2)


def test_a_config_reaches_a_process_that_lacks_the_protocols_file():
    sent = pickle.dumps(load("tenant: a"))
    Path("tenant.py").unlink()
    subprocess.run([sys.executable, "-c", "import pickle, sys; pickle.load(sys.stdin.buffer)"], input=sent, check=True)
