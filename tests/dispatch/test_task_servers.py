"""Each task's data can be sent to someone else's server, and its replies scored."""

import base64
import json
from email import message_from_bytes
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import soundfile

import loadstone
from loadstone_suts.tasks.processors import read_tokenizer
from support.llm_servers import transformers_server
from support.nodes import response, scripted


def accuracy(url, dataset, **sections):
    (result,) = loadstone.run({"dataset": dataset, **sections}, nodes=[url], mode="accuracy").results
    assert result.valid
    return result


def test_a_transcription_server_gets_each_file_as_it_is():
    soundfile.write("a.flac", np.zeros(44_100), 22_050)
    Path("a.csv").write_text("audio,transcript\na.flac,the ferry leaves today\n")
    forms = []

    def answer(request):
        if request.path == "/v1/models":
            return response({"data": [{"id": "whisper-1"}]})
        if request.path != "/v1/audio/transcriptions":
            return response({}, 404)
        form = message_from_bytes(f"Content-Type: {request.headers['Content-Type']}\r\n\r\n".encode() + request.body)
        parts = {part.get_param("name", header="Content-Disposition"): part for part in form.get_payload()}
        forms.append({name: (part.get_filename(), part.get_payload(decode=True)) for name, part in parts.items()})
        return response({"text": " The fairy leaves to day."})

    with scripted(answer, route="/") as server:
        result = accuracy(
            f"{server.url}/v1/audio/transcriptions", {"path": "a.csv"}, nodes={"body": {"language": "en"}}
        )
    assert forms[-1] == {
        "file": ("file.flac", Path("a.flac").read_bytes()),
        "model": (None, b"whisper-1"),
        "language": (None, b"en"),
    }
    assert result.accuracy["wer"] == 25 and result.accuracy_better["wer"] == "lower"
    assert result.audio_seconds_per_second == pytest.approx(2 * result.throughput)


def test_an_embeddings_server_is_scored_on_sts():
    Path("sts.csv").write_text("".join(f"g\tf\t2012\t1\t{5 - size}\ta\t{'a' * size}\n" for size in (1, 2, 4)))

    def answer(request):
        if request.path != "/v1/embeddings":
            return response({"data": [{"id": "m"}]})
        return response({"data": [{"embedding": [1, len(text)]} for text in json.loads(request.body)["input"]]})

    with scripted(answer, route="/") as server:
        assert accuracy(f"{server.url}/v1/embeddings", {"path": "sts.csv"}).accuracy["spearman"] == pytest.approx(100)


def test_a_teams_own_routes_are_scored_on_tags_and_boxes():
    Path("a.conll").write_text("Ada B-PER\nran O\n")
    PIL.Image.new("RGB", (20, 10)).save("a.png")
    instances = {
        "images": [{"id": 1, "file_name": "a.png", "width": 20, "height": 10}],
        "categories": [{"id": 4, "name": "cat"}],
        "annotations": [{"image_id": 1, "category_id": 4, "bbox": [2, 2, 8, 6]}],
    }
    Path("a.json").write_text(json.dumps(instances))

    def answer(request):
        sent = json.loads(request.body or "{}")
        if sent == {"text": "Ada ran"}:
            return response({"tags": ["I-PER", "O"]})
        if sent == {"image": base64.b64encode(Path("a.png").read_bytes()).decode()}:
            return response({"boxes": [[2, 2, 10, 8]], "scores": [0.9], "labels": ["cat"]})
        return response({}, 404)

    with scripted(answer, route="/") as server:
        plain = {"nodes": {"protocol": "http"}}
        assert accuracy(server.url, {"kind": "conll", "path": "a.conll"}, **plain).accuracy["f1"] == 100
        plain["nodes"]["body"] = {"image": "{image}"}
        found = accuracy(
            server.url, {"kind": "coco", "path": "a.json"}, bind={"outputs": {"classes": "labels"}}, **plain
        )
    assert found.accuracy["map"] == pytest.approx(100)


@pytest.mark.full
def test_a_real_whisper_server_transcribes_about_as_well_as_expected(real_data, tmp_path):
    name = "openai/whisper-tiny"
    for file in ("config.json", "generation_config.json", "preprocessor_config.json", "model.safetensors"):
        loadstone.Checkpoint(name).file(file)
    read_tokenizer(loadstone.Checkpoint(name))
    with transformers_server(tmp_path, name) as url:
        dataset = {"path": real_data / "librispeech/test-clean"}
        result = accuracy(f"{url}/v1/audio/transcriptions", dataset, nodes={"model": name, "max_in_flight": 1})
    # The expected figure allows one transcript to differ.
    assert result.accuracy["wer"] == pytest.approx(6.489, abs=0.2)
