"""Times the `llm` model in Offline beside transformers' plain `generate`, and beside llama-server."""

import json
import random
import tempfile
import time
from pathlib import Path
from statistics import median

from comparison import Setup, alternate, in_fresh_process, measure, report
from loadstone.machine.resources import core_count
from loadstone.sdk.units import figure
from smollm import MODEL, checkpoint, has_llama_server, llama_command

PROMPTS, INPUT_TOKENS, OUTPUT_TOKENS = 64, 64, 48
BATCHES = (16, 32, 64)
# One at a time, a few prompts give the rate of all.
_PROMPTS_ALONE = 4


def run(setup: Setup) -> list[bool]:
    prompts = _prompts()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "prompts.jsonl")
        path.write_text("".join(json.dumps({"prompt": prompt}) + "\n" for prompt in prompts))
        by_batch = {size: in_fresh_process(_generate, prompts[:size], size) for size in BATCHES}
        print("By hand: " + ", ".join(f"{figure(rate)} tokens/s at batch {size}" for size, rate in by_batch.items()))
        best = max(by_batch, key=by_batch.get)
        contenders = {
            "alone": lambda: in_fresh_process(_generate, prompts[:_PROMPTS_ALONE], 1),
            "loadstone": lambda: _offline(path, model={"kind": "llm", "name": MODEL, "device": "cpu"}),
            "batched": lambda: in_fresh_process(_generate, prompts, best),
        }
        rates = alternate(setup.rounds, contenders)
        met = [
            report("SmolLM2 Offline, against one at a time", "tokens/s", rates["loadstone"], rates["alone"], least=2.5),
            report(f"The same, against batch {best}", "tokens/s", rates["loadstone"], rates["batched"], least=0.9),
        ]
        if has_llama_server():
            rate = _llama_server(path)
            print(
                f"llama-server in Q8_0: {figure(rate)} tokens/s, {rate / median(rates['loadstone']):.3g} of Loadstone's"
            )
        else:
            print("llama-server is left out. `scripts/peers --full` installs it.")
    return met


def _prompts() -> list[str]:
    """Make prompts of equal length, from words that are one token each."""
    from tokenizers import Tokenizer

    tokenizer, generator = Tokenizer.from_file(str(checkpoint() / "tokenizer.json")), random.Random(0)
    candidates = (tokenizer.decode([number]).strip() for number in range(1000, 6000))
    words = [word for word in candidates if word.isalpha() and len(tokenizer.encode(f"{word} {word}")) == 2]
    return [" ".join(generator.choices(words, k=INPUT_TOKENS)) for _ in range(PROMPTS)]


def _generate(prompts: list[str], batch: int) -> float:
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint())
    network = transformers.AutoModelForCausalLM.from_pretrained(checkpoint(), dtype=torch.float32).eval()

    def generate(texts: list[str], tokens: int) -> None:
        chats = [[{"role": "user", "content": text}] for text in texts]
        inputs = tokenizer.apply_chat_template(chats, add_generation_prompt=True, return_tensors="pt")
        network.generate(**inputs, max_new_tokens=tokens, min_new_tokens=tokens, do_sample=False)

    generate(prompts[:batch], 2)
    began = time.perf_counter()
    for start in range(0, len(prompts), batch):
        generate(prompts[start : start + batch], OUTPUT_TOKENS)
    return len(prompts) * OUTPUT_TOKENS / (time.perf_counter() - began)


def _offline(path: Path, **sections: object) -> float:
    dataset = {"kind": "prompts", "path": str(path), "output_tokens": OUTPUT_TOKENS}
    scenarios = {"Offline": {"min_duration": "0s", "min_queries": PROMPTS}}
    return measure({"dataset": dataset, "scenarios": scenarios, **sections}).tokens.output_per_second


def _llama_server(path: Path) -> float:
    slots = 16
    flags = ["--threads", core_count(), "--parallel", slots, "--ctx-size", 256 * slots]
    nodes = {"command": llama_command("{port}", *flags), "protocol": "openai-chat", "max_in_flight": slots}
    return _offline(path, nodes=nodes | {"body": {"temperature": 0, "cache_prompt": False}, "timeout": "120s"})
