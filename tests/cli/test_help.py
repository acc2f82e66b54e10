"""The help pages, their examples and the shell's completion."""

import os
import re
import subprocess
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from loadstone.cli.app import app
from support.runs import LOADSTONE, cli
from support.shell import shell

COMMANDS = typer.main.get_command(app).commands


def help_of(*command):
    return CliRunner().invoke(app, [*command, "--help"], prog_name="loadstone", terminal_width=80).output


def example_of(command):
    return help_of(command).partition("\nExample:\n")[2].strip()


def test_every_command_is_listed_whole_and_run_comes_first():
    listed = dict(re.findall(r"(?m)^  ([a-z]+)  +(.*)", help_of()))
    assert next(iter(listed)) == "run" and listed.keys() == COMMANDS.keys()
    assert all(text.endswith(".") and not text.endswith("...") for text in listed.values())


@pytest.mark.parametrize("command", COMMANDS)
def test_a_page_has_every_flag_with_a_plain_type_and_fits(command):
    page, _, example = help_of(command).partition("\nExample:\n")
    assert all(name in page for each in COMMANDS[command].params for name in each.opts if name.startswith("--"))
    assert not re.search(r"<str>|<list|<Path|[{}]|None", page) and max(map(len, page.splitlines())) <= 80
    assert example.startswith(f"  loadstone {command} ")


def test_flags_are_grouped():
    groups = {group.partition(":")[0]: group for group in help_of("search").split("\n\n")}
    assert "--percentile" in groups["Bounds"] and "--node URL" in groups["A server"]
    assert "--ttft-bound TIME" in groups["Language models"] and "--json" in groups["Results"]


@pytest.mark.full
def test_the_examples_run(real_data):
    # With the file there, `data` only verifies it.
    Path("dev-v1.1.json").symlink_to(real_data / "squad/dev-v1.1.json")
    shell(example_of("run") + "; mkdir results; for copy in after results/1 results/2; do cp -r before $copy; done")
    for command in sorted(COMMANDS.keys() - {"run", "serve"}, reverse=True):
        # `check` refuses a rehearsal, and a busy machine may fail a bound or a gate.
        shell(example_of(command) + " || [ $? = 1 ]")
    shell(f"{example_of('serve')} &\nloadstone sweep --node 127.0.0.1:8000 --qps 50 --duration 1s")


def offered(line):
    """What bash offers for the end of this line, by the script that Loadstone gives it."""
    script = f"""
        eval "$(loadstone --show-completion)"
        COMP_WORDS=({line}); COMP_CWORD={len(line.split()) - 1}
        _loadstone_completion loadstone; echo "${{COMPREPLY[@]}}"
    """
    environment = os.environ | {"PATH": f"{Path(LOADSTONE).parent}:{os.environ['PATH']}"}
    return subprocess.check_output(["bash", "-c", script], env=environment, text=True).split()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("loadstone sw", ["sweep"]),
        ("loadstone run synthetic-", ["synthetic-llm"]),
        ("loadstone search --lat", ["--latency-bound"]),
        ("loadstone run --scenario S", ["SingleStream", "Server"]),
        ("loadstone run --set engine.max_", ["engine.max_batch", "engine.max_wait"]),
        ("loadstone run --protocol triton", ["triton-grpc", "triton-http"]),
    ],
)
def test_bash_completes(line, words):
    assert offered(line) == words


def test_the_choices_that_help_gives_are_the_configs_own():
    for command, flag, key in [("profile", "--level", "profile.level"), ("sweep", "--arrivals", "sweep.arrivals")]:
        refusal = cli(command, "synthetic", f"--set={key}=x").stderr
        listed = re.search(rf"{flag} NAME +(.*?)\.", help_of(command), re.DOTALL)[1]
        assert set(re.findall(r"\w+", listed)) - {"or"} == set(re.findall(r"'(\w+)'", refusal)) - {"x", "none"}
