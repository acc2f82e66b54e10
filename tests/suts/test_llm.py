"""The `llm` model against transformers' plain `generate`."""

import json
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import loadstone
from loadstone import GenerationRequest
from loadstone_suts.llm.model import Llm, LlmOptions
from loadstone_suts.llm.synthetic import SyntheticLlm, SyntheticLlmOptions
from smollm import MODEL
from support.runs import needs_gpu

TOKENIZER = SyntheticLlm(SyntheticLlmOptions()).describe().load_tokenizer()
SMALL = {"vocab_size": 300, "hidden_size": 32, "num_hidden_layers": 2, "eos_token_id": 2, "initializer_range": 0.3}
ATTENTION = SMALL | {"num_attention_heads": 4, "max_position_embeddings": 128}
GROUPED = ATTENTION | {"num_key_value_heads": 2, "intermediate_size": 64}
ARCHITECTURES = {
    "llama": GROUPED,
    "gpt2": ATTENTION,
    "mistral": GROUPED | {"sliding_window": 8},
    "bloom": SMALL | {"num_attention_heads": 4},
    "mamba": SMALL,
}


def saved(kind):
    """A seeded network, saved with a tokenizer that has a token for each byte."""
    torch.manual_seed(0)
    network = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(kind, **ARCHITECTURES[kind])
    )
    network.save_pretrained(kind)
    transformers.PreTrainedTokenizerFast(tokenizer_object=TOKENIZER).save_pretrained(kind)
    return network.eval()


def loaded(name, **options):
    model = Llm(LlmOptions(**{"name": name, "device": "cpu"} | options))
    model.resources()
    model.load()
    return model


def plain(network, request):
    least = request.output_tokens if request.exact else 0
    ids = torch.tensor([request.ids])
    keys = {"max_new_tokens": request.output_tokens, "min_new_tokens": least, "attention_mask": torch.ones_like(ids)}
    return network.generate(ids, do_sample=False, **keys)[0, len(request.ids) :].tolist()


def requests(count):
    generator = np.random.default_rng(0)
    return [
        GenerationRequest(generator.integers(3, 300, length).tolist(), int(generator.integers(1, 30)), exact=length % 2)
        for length in generator.integers(1, 40, count).tolist()
    ]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_requests_that_join_and_leave_a_batch_get_the_tokens_that_they_would_alone(kind, device):
    network, model = saved(kind), loaded(kind, device=device)
    assert model.slots == (1 if kind in ("bloom", "mamba") else 32)
    asked = requests(24 if model.slots > 1 else 4)
    # One that is given up after two tokens must disturb no other.
    leaving = model.generate(GenerationRequest([5, 6], 100, exact=True))
    assert len(list(islice(leaving, 2))) == 2
    leaving.close()
    with ThreadPoolExecutor(min(5, model.slots)) as pool:
        replies = list(pool.map(lambda request: list(model.generate(request)), asked))
    assert replies == [plain(network, request) for request in asked]


@pytest.mark.parametrize("slots", [1, 4])
def test_an_end_token_ends_a_reply_unless_its_length_is_exact(slots):
    network = saved("llama")
    first, end, *_ = plain(network, GenerationRequest([7, 8, 9], 5, exact=True))
    Path("llama/generation_config.json").write_text(json.dumps({"eos_token_id": [299, end], "do_sample": True}))
    model = loaded("llama", slots=slots)
    assert list(model.generate(GenerationRequest([7, 8, 9], 5))) == [first, end]
    held = list(model.generate(GenerationRequest([7, 8, 9], 5, exact=True)))
    assert len(held) == 5 and end not in held
    assert len({tuple(model.generate(GenerationRequest([7], 5, exact=True, temperature=2))) for _ in range(3)}) > 1


def test_a_request_that_fails_leaves_the_model_fit_for_the_next():
    network, model = saved("llama"), loaded("llama")
    with pytest.raises(IndexError):
        list(model.generate(GenerationRequest([10**6], 5)))
    assert list(model.generate(request := GenerationRequest([7], 5))) == plain(network, request)


def test_a_wrong_guess_that_a_model_can_be_batched_is_found(monkeypatch):
    saved("gpt2")
    forward = transformers.GPT2Model.forward
    monkeypatch.setattr(
        transformers.GPT2Model, "forward", lambda *given, position_ids=None, **others: forward(*given, **others)
    )
    with pytest.raises(loadstone.InputError, match=r"Set model\.slots: 1"):
        loaded("gpt2")


@pytest.mark.parametrize("kind", ["bert", "t5"])
def test_other_kinds_of_checkpoint_are_refused(kind):
    architecture = {"bert": "BertForMaskedLM", "t5": "T5ForConditionalGeneration"}[kind]
    transformers.AutoConfig.for_model(kind, architectures=[architecture]).save_pretrained(kind)
    with pytest.raises(loadstone.InputError, match="not a causal language model"):
        loaded(kind)


@pytest.mark.full
@pytest.mark.parametrize(
    ("model", "sections"),
    [({"slots": 1}, {}), ({"slots": 3}, {}), ({}, {"nodes": {"local": 1, "timeout": "120s"}})],
    ids=["alone", "batched", "on a node"],
)
def test_smollm2_gives_the_expected_greedy_tokens(real_data, model, sections):
    expected = json.loads((real_data / "llm/expected/smollm2-greedy.json").read_text())["prompts"]
    Path("p.jsonl").write_text("".join((real_data / "llm/mt-bench-questions.jsonl").read_text().splitlines(True)[:8]))
    config = {
        "model": {"kind": "llm", "name": MODEL, **model},
        "dataset": {"path": "p.jsonl", "output_tokens": 32, "turns": 1},
    }
    if sections:
        # Under a language benchmark's rules, a node is asked for ids too.
        sections = sections | {
            "rules": {"round": "v6.1", "benchmark": "llama3.1-8b"},
            "submission": {"rehearsal": True},
        }
    (result,) = loadstone.run(config | sections, mode="accuracy", out="out").results
    folder = Path("out/Offline/accuracy")
    logged = {
        entry["qsl_idx"]: entry["data"] for entry in json.loads((folder / "mlperf_log_accuracy.json").read_text())
    }
    ids = [np.frombuffer(bytes.fromhex(logged[index]), "<i4").tolist() for index in range(8)]
    assert ids == [entry["output_ids"] for entry in expected]
    texts = [json.loads(line)["text"] for line in (folder / "outputs.jsonl").read_text().splitlines()]
    assert texts == [entry["text"] for entry in expected]
    assert result.tokens.input == sum(len(entry["prompt_ids"]) for entry in expected)


@needs_gpu
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_on_a_gpu(precision):
    saved("llama")
    model = loaded("llama", precision=precision, device="cuda")
    assert len(list(model.generate(GenerationRequest([7, 8, 9], 5, exact=True)))) == 5


@pytest.mark.full
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_keeps_the_plain_answer(precision):
    model = loaded(MODEL, precision=precision)
    ids = model.encode_chat([{"role": "user", "content": "What is the capital of France?"}])
    assert "Paris" in model.decode(list(model.generate(GenerationRequest(ids, 10))))
