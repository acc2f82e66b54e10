"""The schema, as an independent validator reads it, takes what Loadstone takes and marks the usual slips."""

import json
import re
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator

import loadstone
from loadstone.config.loading import Flags, load_run_config
from loadstone.config.presets import preset_names, preset_text
from support.runs import FORMAT_1, ROOT, cli


@pytest.fixture(scope="module")
def faults():
    schema = loadstone.schema()
    Draft202012Validator.check_schema(schema)
    return lambda config: [error.message[:200] for error in Draft202012Validator(schema).iter_errors(config)]


@pytest.mark.parametrize("name", preset_names())
def test_a_preset_passes_as_written_and_as_saved(faults, name):
    assert faults(yaml.safe_load(preset_text(name))) == []
    if name != "bert-large-squad":
        assert faults(load_run_config(name, Flags()).config.document()) == []


def test_every_config_in_the_manual_passes_and_so_does_the_first_releases(faults):
    pages = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    configs = [*re.findall(r"```yaml\n(.*?)```", pages, re.DOTALL), (FORMAT_1 / "config.yaml").read_text()]
    assert len(configs) > 15
    assert {text: found for text in configs if (found := faults(yaml.safe_load(text)))} == {}


@pytest.mark.parametrize(
    "text",
    [
        "{model: synthetic, scenarios: [Offline, Server], engine: , label: 1.5}",
        "{model: synthetic, scenarios: {Offline: , Server: {qps: auto, percentile: p99, min_duration: 0}}}",
        "{model: synthetic, engine: {max_batch: sample, instances: auto, max_wait: 1.5 ms}, sweep: {qps: '1,9'}}",
        "{model: synthetic, dataset: {kind: recommendation, items: 8}}",
        "{model: synthetic, dataset: {kind: imagenet, preprocess: {base: mlperf-pytorch, size: 288, resize: 320}}}",
        "{nodes: {urls: 'localhost:1', protocol: http, method: PUT, headers: {a: {env: A}, b: 1}}}",
    ],
)
def test_short_forms_pass(faults, text):
    load_run_config(yaml.safe_load(text), Flags())
    assert faults(yaml.safe_load(text)) == []


def test_a_users_own_plugin_may_have_any_keys(faults):
    assert faults({"model": {"kind": "a.py:A", "b": 1}, "nodes": {"protocol": "c.py:C", "d": 1}, "rules": "v6.1"}) == []


@pytest.mark.parametrize(
    "text",
    [
        "modle: synthetic",
        "model: sinthetic",
        "model: {kind: synthetic, latncy: 1ms}",
        "model: {kind: bert, precision: fp8}",
        "engine: {instances: many}",
        "scenarios: {Server: {latency_bound: 50}}",
        "scenarios: {Offline: {qps: 5}}",
        "nodes: {url: 'localhost:1'}",
        "nodes: {protocol: tritn}",
    ],
)
def test_a_slip_is_marked(faults, text):
    with pytest.raises(loadstone.InputError):
        load_run_config({"model": "synthetic"} | yaml.safe_load(text), Flags())
    assert faults(yaml.safe_load(text))


def test_init_points_an_editor_at_the_schema_that_the_command_prints():
    assert cli("init", "synthetic", "sub/my.yaml").returncode == 0
    named = re.fullmatch(r"# yaml-language-server: \$schema=(\S+)", Path("sub/my.yaml").read_text().splitlines()[0])
    schema = json.loads(Path("sub", named[1]).read_text())
    assert schema == json.loads(cli("schema").stdout)
    bound = schema["$defs"]["Server"]["properties"]["latency_bound"]
    assert bound["default"] == "100ms" and bound["description"].startswith("The latency that the percentile")
