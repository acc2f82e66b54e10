"""Every `sh` block of the manual runs in a shell, beside the files and servers that its page assumes."""

import json
import re
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path

import onnx.parser
import pytest

import peer_servers
from peer_servers import TritonModel
from smollm import MODEL
from support.nodes import node, response, scripted
from support.runs import ROOT, write_config
from support.servers import needs
from support.shell import shell

# A command that states no length gets a short one.
BRIEFLY = """
loadstone() {
  case "$*" in
    *--duration* | serve* | tune* | profile* | compare* | trend* | check*) command loadstone "$@" ;;
    search*) command loadstone "$@" --duration 5s ;;
    *) command loadstone "$@" --duration 1s ;;
  esac
}
"""
# `test_docs.py` runs these pages' commands, and checks their answers.
ELSEWHERE = {"decisions", "nodes"}
PAGES = {page.stem: page.read_text() for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]}
# What each page's commands must print between them.
ANSWERS = {
    "README": "TTFT",
    "tutorial": "The best of 2 cells",
    "capacity": "tuned.yaml",
    "regressions": "Passed",
    "profiling": "predict",
    "submission": "This is a rehearsal.",
    "servers": "grpc://",
    "llm": "TPOT within 50 ms",
    "own-llms": "TTFT",
    "llm-accuracy": "agreement",
    "managed-servers": "TTFT",
    "tasks": "spearman",
    "tables": "top1 100",
    "images": "top1",
    "recommenders": "auc",
}
# These fail if a latency is missed.
JUDGE_LATENCY = {
    "README",
    "tutorial",
    "capacity",
    "regressions",
    "servers",
    "llm",
    "own-llms",
    "images",
    "recommenders",
}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)


class Surroundings:
    """A method for each page that needs files or servers. It gives the addresses that stand for the page's own."""

    def __init__(self, data, stack):
        self.data, self.start = data, stack.enter_context

    def head(self, source, name, lines):
        Path(name).write_text("".join((self.data / source).read_text().splitlines(keepends=True)[:lines]))

    def triton(self):
        needs("triton")
        model = TritonModel({"x": "FP32 [2]"}, {"y": "FP32 [2]"}, "dict(y=x)", seconds=0.002)
        (folder := Path("triton").absolute()).mkdir()
        return self.start(peer_servers.triton(folder, {"resnet": model}))

    def llm_server(self):
        return self.start(node({"kind": "synthetic-llm", "ttft": "5ms", "tpot": "1ms", "slots": 8})).url

    def readme(self):
        self.head("ner/wikigold.conll.txt", "test.conll", 300)
        self.tables()
        return {"localhost:8000": self.triton().http, "http://localhost:8080": self.llm_server()}

    def servers(self):
        ports = self.triton()
        write_config({"dataset": "synthetic"}, "my.yaml")
        tf_serving = self.start(scripted(lambda request: response({"predictions": [[1.5]]}), route=":predict"))
        return {"localhost:8000": ports.http, "localhost:8001": ports.grpc, "http://localhost:8501": tf_serving.url}

    def llm(self):
        return {"http://localhost:8000": self.llm_server()}

    def llm_accuracy(self):
        Path("prompts.txt").write_text("Name a colour.\nName a fruit.\n")
        dataset = {"kind": "prompts", "path": "prompts.txt", "output_tokens": 2}
        write_config({"model": {"kind": "llm", "name": MODEL}, "dataset": dataset}, "chat.yaml")
        # Half precision may change an answer, which is then a failed verdict.
        return {"agree_with=fp32": "agree_with=fp32 --set accuracy.agreement=0"}

    def managed_servers(self):
        stand_in = f"{sys.executable}, {ROOT}/tests/support/startable_server.py"
        Path("config.yaml").write_text(blocks("managed-servers", "yaml")[0].replace("llama-server", stand_in))
        return {}

    def tasks(self):
        def answer(request):
            if request.path == "/v1/embeddings":
                texts = json.loads(request.body)["input"]
                return response({"data": [{"embedding": [20, len(text)]} for text in texts]})
            return response({"data": [{"id": "m"}], "text": "some words"})

        Path("reviews.csv").write_text("text,label\nA joy.,positive\nA bore.,negative\n")
        Path("test-clean").symlink_to(self.data / "librispeech/test-clean")
        self.head("stsb/sts-test.csv", "sts-test.csv", 50)
        return {"http://localhost:8000": self.start(scripted(answer, route="/")).url}

    def submission(self):
        return {"loadstone check tree": "loadstone check tree || [ $? = 1 ]"}

    def tables(self):
        graph = '<ir_version: 9, opset_import: ["" : 17]> g (float[N,2] x) => (float[N,2] y) { y = Neg(x) }'
        onnx.save(onnx.parser.parse_model(graph), "model.onnx")
        Path("test.csv").write_text("a,b,label\n1.5,2,0\n4,3.5,1\n")
        return {}

    def images(self):
        shutil.copytree(self.data / "imagenet/val-original", "ILSVRC2012_img_val")
        return {}

    def recommenders(self):
        Path("train.txt").symlink_to(self.data / "criteo/kaggle-train-sample.tsv")
        return {"scripts/train": f"{ROOT}/scripts/train"}


def test_no_page_has_commands_that_no_test_runs():
    assert {page for page in PAGES if blocks(page, "sh")} == ANSWERS.keys() | ELSEWHERE
    # These are `scripts/run` and `scripts/test` themselves, and the recipe for CI.
    assert {page for page in PAGES if blocks(page, "bash")} == {"README", "tutorial", "regressions"}


@pytest.mark.full
@pytest.mark.parametrize(
    "page", [pytest.param(page, marks=[pytest.mark.alone] if page in JUDGE_LATENCY else []) for page in ANSWERS]
)
def test_the_commands_on_a_page(page, real_data):
    script = "".join(blocks(page, "sh"))
    with ExitStack() as stack:
        prepare = getattr(Surroundings(real_data, stack), page.lower().replace("-", "_"), dict)
        for shown, real in prepare().items():
            assert shown in script
            script = script.replace(shown, real)
        assert ANSWERS[page] in shell(BRIEFLY + script)
