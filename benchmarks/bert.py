"""Times BERT Offline on SQuAD, beside the way of MLPerf's reference: PyTorch, padded to 384, one at a time."""

from pathlib import Path

import numpy as np

from comparison import Setup, alternate, in_fresh_process, measure, report
from loadstone import Checkpoint, Description
from loadstone_datasets.squad.dataset import Squad, SquadOptions
from plain_loadgen import one_at_a_time

MODEL = "distilbert/distilbert-base-uncased-distilled-squad"
TIMED_QUESTIONS, SCORED_QUESTIONS = 100, 1200
# Every padded sample costs the same, so the baseline needs fewer of them.
BASELINE_SAMPLES = 40


def run(setup: Setup) -> list[bool]:
    dataset = _dataset(setup.squad)
    lengths = [dataset.sample(index)["input_mask"].sum() for index in range(len(dataset))]
    print(f"BERT: timing {len(dataset)} samples of mean length {np.mean(lengths):.1f}")

    def offline(precision: str) -> float:
        config = _config(setup.squad, precision, TIMED_QUESTIONS)
        scenarios = {"Offline": {"min_duration": "0s", "min_queries": len(dataset)}}
        return measure({**config, "scenarios": scenarios}).score.value

    rate = alternate(
        setup.rounds,
        {
            "fp32": lambda: offline("fp32"),
            "padded": lambda: in_fresh_process(_padded_rate, setup.squad),
            "int8": lambda: offline("int8"),
        },
    )
    met = [
        report("BERT Offline, fp32", "samples/s", rate["fp32"], rate["padded"], least=2.5),
        report("BERT Offline, int8", "samples/s", rate["int8"], rate["padded"], least=4.2),
    ]
    f1 = {
        precision: measure({**_config(setup.squad, precision, SCORED_QUESTIONS), "mode": "accuracy"}).accuracy["f1"]
        for precision in ("fp32", "int8")
    }
    title = f"BERT F1 on {SCORED_QUESTIONS:,} questions, int8 ({f1['int8']:.2f}) against fp32 ({f1['fp32']:.2f})"
    return [*met, report(title, "percent", [f1["int8"]], [f1["fp32"]], least=0.99)]


def _config(squad: Path, precision: str, questions: int) -> dict[str, object]:
    return {
        "dataset": {"kind": "squad", "path": squad, "limit": questions},
        "model": {"kind": "bert", "name": MODEL, "device": "cpu", "precision": precision},
    }


def _dataset(squad: Path) -> Squad:
    dataset = Squad(SquadOptions(path=squad, limit=TIMED_QUESTIONS, tokenizer=MODEL))
    dataset.warn = lambda text: None
    dataset.open(Description(name=MODEL))
    return dataset


def _padded_rate(squad: Path) -> float:
    import torch

    from loadstone_suts.bert.model import Bert
    from loadstone_suts.runtimes.pytorch import read_pretrained

    dataset, network = _dataset(squad), read_pretrained(Checkpoint(MODEL), Bert.head)

    def predict(index: int) -> np.ndarray:
        sample = {name: torch.tensor(array, dtype=torch.int64) for name, array in dataset.sample(index).items()}
        with torch.no_grad():
            output = network(input_ids=sample["input_ids"], attention_mask=sample["input_mask"])
        return torch.stack([output.start_logits, output.end_logits], dim=-1).numpy()

    return one_at_a_time(predict, len(dataset), BASELINE_SAMPLES)
