import json
from pathlib import Path

import pytest
import yaml

from loadstone import InputError
from loadstone.cli.conventions import overrides
from loadstone.config.loading import Flags, load_run_config

SECRET = "s3cr3t-Vq7xW2"


def load(section, *settings, file="config.yaml", **flags):
    Path(file).write_text(f"nodes: {section}\n")
    return load_run_config(file, Flags(overrides=overrides(list(settings)), **flags)).config


def words(config):
    return config.nodes.command_words()[0]


def reloaded(config):
    Path("saved").mkdir(exist_ok=True)
    Path("saved/config.yaml").write_text(yaml.safe_dump(config.document(), sort_keys=False))
    return load_run_config("saved/config.yaml", Flags()).config


def test_args_are_appended_as_they_were_written():
    args = "{--a: 64, --b: true, --c: false, --d: null, --e: [x, 2], -f: off, --g: 1.10, --h: 'true', --gone: 1, -z: 0}"
    config = load(
        f"{{command: [s, {{port}}, 010, yes], args: {args}}}",
        "nodes.args.--a=8",
        "nodes.args.--gone=null",
        "nodes.args.--new=on",
    )
    expected = "s {port} 010 yes --a 8 --b --e x --e 2 -f off --g 1.10 --h true -z 0 --new on"
    assert " ".join(words(config)) == " ".join(words(reloaded(config))) == expected
    assert config.over_network and config.model is None


def test_paths_start_from_the_configs_folder():
    Path("project/serve").mkdir(parents=True)
    Path("project/app.py").touch()
    command = "[bin/python, app.py, serve, org/model, --log=./new.log, 127.0.0.1, '{port}']"
    config, folder = load(f"{{command: {command}}}", file="project/config.yaml"), Path("project").absolute()
    expected = [f"{folder}/bin/python", f"{folder}/app.py", "serve", "org/model", f"--log={folder}/new.log"]
    assert words(config) == words(reloaded(config)) == [*expected, "127.0.0.1", "{port}"]


def test_a_node_on_the_command_line_takes_its_place():
    config = load("{command: [s, '{port}'], args: {-a: 1}}", nodes=["127.0.0.1:1"])
    assert not config.document()["nodes"].keys() & {"command", "args"}


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("{command: [s, --port, 80]}", "nodes.command: has no {port}"),
        (
            f"{{command: 's \"a b\" --api-key {SECRET} -p {{port}}'}}",
            'Write ["s", "a b", "--api-key", "${LOADSTONE_API_KEY}", "-p", "{port}"].',
        ),
        ("{command: ['s -p {port}']}", 'Write ["s", "-p", "{port}"].'),
        (f"{{command: [s, '{{port}}', {{api_key: {SECRET}}}]}}", "word 3 is not text"),
        (f"{{command: [s, '{{port}}'], args: {{--api-key:{SECRET}}}}}", "Write `--api-key: VALUE`"),
        (f"{{command: [s, '{{port}}'], args: [--api-key, {SECRET}]}}", "maps each flag"),
        ("{command: [s, '{port}'], args: {seqs: 1}}", "Write `--seqs: VALUE`"),
        ("{command: [s, '{port}'], urls: ['a:1']}", "cannot be used with nodes.urls"),
        ("{command: [s, '{port}'], local: 1}", "cannot be used with nodes.local"),
        ("{command: [s, '{port}']}\ncluster: {address: auto}", "cannot be used with nodes.command"),
        ("{urls: ['a:1'], args: {-a: 1}}", "nodes.command, which is not set"),
    ],
)
def test_a_mistake_is_explained_without_its_secret(nodes, message):
    with pytest.raises(InputError) as refusal:
        load(nodes)
    assert message in str(refusal.value) and SECRET not in str(refusal.value)


@pytest.mark.parametrize(
    ("given", "variable"),
    [
        (["--api-key", SECRET], "LOADSTONE_API_KEY"),
        (["--api-key", "${OTHER}", SECRET, "-x"], "LOADSTONE_API_KEY"),
        ([f"--hf_token={SECRET}"], "LOADSTONE_HF_TOKEN"),
        (["-hft", SECRET], "LOADSTONE_HFT"),
        (["-e", f"HUGGING_FACE_HUB_TOKEN={SECRET}"], "LOADSTONE_HUGGING_FACE_HUB_TOKEN"),
        ([f"--env=HF_TOKEN={SECRET}"], "LOADSTONE_HF_TOKEN"),
        (["-c", f"exec s --api-key '{SECRET}' -v"], "LOADSTONE_API_KEY"),
        ([f'{{"api_key": "{SECRET}"}}'], "LOADSTONE_API_KEY"),
        ([f"redis://me:{SECRET}@cache.test/0"], "LOADSTONE_PASSWORD"),
    ],
)
def test_a_secret_is_saved_as_a_variable(given, variable, monkeypatch):
    monkeypatch.setenv("OTHER", "another")
    config = load(json.dumps({"command": ["s", "{port}", *given]}))
    assert SECRET in config.nodes.command_words()[1] and SECRET not in json.dumps(config.document())
    with pytest.raises(InputError, match=f"variable {variable}, which is unset"):
        words(reloaded(config))
    monkeypatch.setenv(variable, SECRET)
    assert words(reloaded(config)) == words(config) and SECRET in reloaded(config).nodes.command_words()[1]


def test_the_token_is_a_secret_under_any_flag(monkeypatch):
    monkeypatch.setenv("KEY", SECRET)
    config = load(f"{{command: [s, '{{port}}'], args: {{-k: {SECRET}, --password: two}}, token: {{env: KEY}}}}")
    assert config.document()["nodes"]["args"] == {"-k": "${KEY}", "--password": "${LOADSTONE_PASSWORD}"}


def test_what_only_sounds_secret_is_kept():
    command = ["s", "--max-tokens", "5", "--tokenizer", "t", "--eos-token=</s>", "--api-key-file", "/k"]
    command += ["--use-auth-token", "-p", "{port}", "--system", "keep the secret safe"]
    config = load(json.dumps({"command": command}))
    assert (config.document()["nodes"]["command"], config.nodes.command_words()[1]) == (command, [])
