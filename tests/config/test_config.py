import json
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from loadstone import InputError
from loadstone.cli.conventions import overrides
from loadstone.config.loading import Flags, load_run_config
from loadstone.config.presets import preset_names
from loadstone.sdk.units import duration_text, parse_duration
from support.runs import synthetic

CLEAN = """\
dataset:
  kind: synthetic
  count: 1000
model: {kind: synthetic, latency: 5ms}
scenarios:
  Server:
    qps: 1000
    latency_bound: 130ms
"""


def load(text, encoding="utf-8", **flags):
    Path("c.yaml").write_bytes(text.encode(encoding))
    return load_run_config("c.yaml", Flags(**flags)).config


def refusal(text, **flags):
    with pytest.raises(InputError) as caught:
        load(text, **flags)
    return str(caught.value)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("qps:", "qsp:", "c.yaml:7: scenarios.Server.qsp: unknown key 'qsp'. Did you mean 'qps'?"),
        ("scenarios", "senarios", "c.yaml:5: senarios: unknown key 'senarios'. Did you mean 'scenarios'?"),
        ("Server", "Sever", "c.yaml:6: scenarios.Sever: unknown key 'Sever'. Did you mean 'Server'?"),
        ("latency:", "latancy:", "c.yaml:4: model.latancy: unknown key 'latancy'. Did you mean 'latency'?"),
        ("130ms", "130", "c.yaml:8: scenarios.Server.latency_bound: 130 has no unit. Write 130ms or 130s"),
        ("130ms", "1:30", "'1:30' is not a time"),
        ("130ms", "0ms", "cannot be zero"),
        ("qps: 1000", "qps: -4", "c.yaml:7: scenarios.Server.qps: -4 is not allowed. It should be greater than 0."),
        ("qps: 1000", "qps: .nan", "scenarios.Server.qps: nan is not allowed"),
        ("qps: 1000", "qps: yes", "true is not a number"),
        ("qps: 1000", "percentile: 0.99", "Write 99."),
        ("qps: 1000", "latency_bound: 1s", "c.yaml:8: 'latency_bound' is already set at c.yaml:7"),
        ("  kind: synthetic", "  kind: sqad", "c.yaml:2: dataset.kind: unknown data set 'sqad'. Did you mean 'squad'?"),
        ("  kind: synthetic\n", "", "c.yaml:1: dataset: needs a `kind`"),
        ("  count", "\tcount", "c.yaml:3: not valid YAML"),
        ("kind: synthetic,", "kind: 'gone.py:Net',", "gone.py is not a Python file"),
        ("5ms}", "!!python/object/apply:os.getcwd {}}", "c.yaml:4: model.latency"),
        (CLEAN, "", "c.yaml is empty"),
        (CLEAN, "just words", "c.yaml is not a config"),
        (CLEAN, "a: &a [*a]", "circular aliases"),
    ],
)
def test_a_mistake_is_refused_with_its_place_and_remedy(old, new, expected):
    assert expected in refusal(CLEAN.replace(old, new))


def test_an_alias_bomb_is_refused():
    lines = ["a0: &a0 [x]", *(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]" for n in range(12))]
    assert "aliases" in refusal("\n".join(lines))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8-sig"),
        (CLEAN, "utf-16"),
        (CLEAN.replace(" ", "\xa0").replace(",\xa0", ", "), "utf-8"),
        (CLEAN, "utf-16-le"),
        (CLEAN.replace("\n", "\r\n\r\n"), "utf-8"),
        (CLEAN.replace("qps: 1000", "qps: 1e3"), "utf-8"),
        (CLEAN.replace("count: 1000", "count: 1e3"), "utf-8"),
        (CLEAN.replace("1000", "1_000"), "utf-8"),
        (CLEAN.replace("1000", "01000"), "utf-8"),
        (CLEAN.replace("130ms", "130 MS"), "utf-8"),
        (CLEAN.replace("130ms", "0.13s"), "utf-8"),
        (CLEAN.replace("Server", "server").replace("synthetic", "Synthetic"), "utf-8"),
        (CLEAN.replace("qps: 1000", "<<: {qps: 1000, latency_bound: 9s}"), "utf-8"),
    ],
)
def test_files_as_people_save_them(text, encoding):
    assert load(text, encoding).document() == load(CLEAN).document()


@given(st.integers(0, 10**11))
def test_durations_read_back(microseconds):
    assert parse_duration(duration_text(microseconds / 1e6)) == pytest.approx(microseconds / 1e6, rel=1e-11)


def test_flags_beat_the_file():
    flags = {"scenarios": ["offline", "Server"], "qps": "7", "duration": "3s", "overrides": {"engine.max_batch": 4}}
    config = load(CLEAN, **flags)
    assert [(scenario.name, scenario.min_duration) for scenario in config.scenarios.chosen()] == [
        ("Offline", 3),
        ("Server", 3),
    ]
    assert (config.scenarios.Server.qps, config.scenarios.Server.latency_bound) == (7, 0.13)
    assert config.engine.max_batch == 4


def test_a_bad_flag_is_blamed_and_not_the_file():
    assert refusal(CLEAN, duration="30").startswith("--duration: scenarios.Server.min_duration: '30' has no unit")
    assert "Add --scenario Server" in refusal(CLEAN, scenarios=["Offline"], qps=5)


def test_paths_start_from_the_file_and_those_in_flags_from_the_working_folder(tmp_path):
    for path in (Path("año uno/d.json"), Path("d.json")):
        path.parent.mkdir(exist_ok=True)
        path.write_text("{}")
    Path("año uno/c.yaml").write_text("dataset: {kind: squad, path: d.json}\nmodel: synthetic")

    def path(**overrides):
        return load_run_config("año uno/c.yaml", Flags(overrides)).config.dataset.options().path

    assert path() == tmp_path / "año uno/d.json"
    assert path(**{"dataset.path": "d.json"}) == tmp_path / "d.json"


@pytest.mark.parametrize("preset", preset_names())
def test_a_saved_preset_loads_as_itself(preset):
    Path("dev-v1.1.json").write_text("{}")
    document = load_run_config(preset, Flags({"engine.max_batch": "sample"})).config.document()
    assert load(yaml.safe_dump(document)).document() == document


def test_the_official_preset_says_how_to_get_its_data():
    with pytest.raises(InputError, match="loadstone data squad"):
        load_run_config("bert-large-squad", Flags())


def test_a_dict_is_left_as_it_was():
    config = synthetic()
    load_run_config(config, Flags({"model.latency": "9ms"}, scenarios=["Server"]))
    assert config == synthetic()


def test_a_null_plugin_option_is_saved_and_options_need_their_base_class():
    source = "import loadstone\nclass Top(loadstone.Model):\n class Options(loadstone.Options):\n  k: int | None = 5"
    Path("good.py").write_text(source)
    Path("bad.py").write_text(source.replace("(loadstone.Options)", ""))
    assert load("dataset: synthetic\nmodel: {kind: 'good.py:Top', k: null}").document()["model"]["k"] is None
    assert "class Options(loadstone.Options)" in refusal("dataset: synthetic\nmodel: 'bad.py:Top'")


def test_a_sections_unknown_keys_are_named_together():
    with pytest.raises(InputError, match=r"'qqps'.*'qps'.*'latency-bound'.*'latency_bound'"):
        load(CLEAN.replace("qps", "qqps").replace("latency_bound", "latency-bound"))


@pytest.mark.parametrize("text", ["1.10", "1.0", "0x1F", "1_000", "+5", "007", "1.5e+3", "no", "True", "2024-13-45"])
def test_a_key_that_takes_text_gets_it_as_written(text):
    nodes = f"nodes: {{urls: 'a:1', version: {text}, outputs: [{text}], headers: {{x-flag: {text}}}}}"
    config = load(f"{CLEAN}{nodes}\nbind: {{inputs: {{x: {text}}}}}", overrides=overrides([f"nodes.model={text}"]))
    nodes = config.nodes
    assert {nodes.version, nodes.model, *nodes.outputs, nodes.headers["x-flag"], config.bind.inputs["x"]} == {text}
    assert load(yaml.safe_dump(json.loads(json.dumps(config.document())))).nodes.version == text


def test_a_plugins_options_are_text_or_values_by_their_types():
    Path("own.py").write_text(
        "import loadstone, typing\nclass Own(loadstone.Model):\n class Options(loadstone.Options):\n"
        "  tag: str\n  rate: float\n  either: float | str\n  on: bool\n  extra: dict[str, typing.Any]"
    )
    model = "{kind: 'own.py:Own', tag: 1.10, rate: 1.10, either: 1.10, on: no, extra: {a: [no, 0x10]}}"
    options = load(f"dataset: synthetic\nmodel: {model}").model.options()
    assert dict(options) == {"tag": "1.10", "rate": 1.1, "either": 1.1, "on": False, "extra": {"a": [False, 16]}}
