"""Defines the `squad` plugin."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidatorFunctionWrapHandler, field_validator

from loadstone import (
    Arrays,
    Checkpoint,
    Count,
    Dataset,
    Description,
    Download,
    InputError,
    InputFile,
    Metric,
    NameOrFolder,
    Options,
    WordPiece,
    fingerprint,
)
from loadstone_datasets.outputs import as_numbers
from loadstone_datasets.predictions import write_predictions
from loadstone_datasets.spread import spread
from loadstone_datasets.squad.answers import predict_answers
from loadstone_datasets.squad.features import SEQUENCE_LENGTH, cached_features
from loadstone_datasets.squad.metrics import score_answers
from loadstone_datasets.squad.questions import read_questions
from loadstone_datasets.squad.subwords import Subwords

SAMPLE = Path(__file__).with_name("sample.json")
DEV_SET = Download(
    filename="dev-v1.1.json",
    url="https://raw.githubusercontent.com/rajpurkar/SQuAD-explorer/master/dataset/dev-v1.1.json",
    sha256="95aa6a52d5d6a735563366753ca50492a658031da74f301ac5238b03966972c9",
    size=4_854_279,
    credit="SQuAD v1.1 is by Rajpurkar et al., with questions and answers by crowd workers, under CC BY-SA 4.0.",
)


class SquadOptions(Options):
    path: InputFile | None = None
    """A file in SQuAD v1.1's layout, or Hugging Face's flat one. Without it, the built-in sample, a smoke test."""
    limit: Count | None = None
    """Use this many questions, spread evenly over the file."""
    tokenizer: NameOrFolder | None = None
    """A checkpoint to take the tokenizer from, in place of the model's."""

    @field_validator("path", mode="wrap")
    @classmethod
    def _offer_the_download(cls, value: Any, as_file: ValidatorFunctionWrapHandler) -> Any:
        try:
            return as_file(value)
        except ValueError:
            if value != DEV_SET.filename or Path(value).exists():
                raise
            raise ValueError(f"{value} is missing or empty. `loadstone data squad` downloads it.") from None


class Squad(Dataset):
    """SQuAD v1.1 questions, featurised and scored as MLPerf does. A sample is one 384-token window."""

    Options = SquadOptions
    options: SquadOptions
    benchmark = "bert-99"
    download = DEV_SET
    metrics = (Metric("f1", better="higher"), Metric("exact_match", better="higher"))
    outputs = ("start_logits", "end_logits")
    json_outputs = True

    def open(self, model: Description) -> None:
        path, limit = self.options.path or SAMPLE, self.options.limit
        questions = spread(read_questions(path), limit, "questions", self.warn)
        self.generated = not self.options.path
        if self.generated:
            self.warn(
                "This is a smoke test on the built-in sample of model-written questions, not SQuAD. "
                "For real figures, run `loadstone data squad` and set dataset.path."
            )
        tokenizer = self._choose_tokenizer(model)
        self._questions, self._tokenizer = questions, tokenizer
        spelling = tokenizer.text if isinstance(tokenizer, Subwords) else tokenizer.model_dump()
        self._fingerprint = fingerprint([vars(question) for question in questions], spelling)
        self._features = cached_features(questions, tokenizer, self._fingerprint)

    def __len__(self) -> int:
        return len(self._features.question)

    def sample(self, index: int) -> Arrays:
        names = ("input_ids", "input_mask", "segment_ids")
        return {name: getattr(self._features, name)[index : index + 1] for name in names}

    def reply(self, index: int, outputs: Arrays) -> bytes:
        """Returns MLPerf's form: float32 start and end logits, interleaved by token."""
        if "start_logits" in outputs and "end_logits" in outputs:
            logits = np.stack([outputs["start_logits"], outputs["end_logits"]], axis=-1)
        elif len(outputs) == 1:
            (logits,) = outputs.values()
        else:
            raise InputError(f"SQuAD reads start_logits and end_logits, but the outputs are {list(outputs)}")
        tokens = np.count_nonzero(self._features.input_mask[index])
        if logits.shape[-1] != 2 or logits.ndim < 2 or not tokens <= logits.size // 2 <= SEQUENCE_LENGTH:
            raise InputError(
                f"SQuAD needs a start and an end logit for each of {tokens} to {SEQUENCE_LENGTH} tokens, "
                f"but they have the shape {list(logits.shape)}"
            )
        logits = as_numbers("logits", logits, "<f4")
        # Padding may hold anything, and a masked token minus infinity.
        if not np.isfinite(best := logits.reshape(-1)[: 2 * tokens].max()):
            raise InputError(f"SQuAD cannot choose an answer from logits of {best}")
        return logits.tobytes()

    def score(self, replies: Iterator[tuple[int, bytes]], folder: Path) -> dict[str, float]:
        answers = predict_answers(replies, self._questions, self._features, self._tokenizer)
        write_predictions(folder, answers)
        return score_answers(self._questions, answers)

    def fingerprint(self) -> str:
        return self._fingerprint

    def _choose_tokenizer(self, model: Description) -> WordPiece | Subwords:
        if name := self.options.tokenizer:
            checkpoint = Checkpoint(name)
            wordpiece = WordPiece.read_if_used(checkpoint)
            model = Description(name=name, tokenizer=wordpiece, tokenizer_json=checkpoint.tokenizer_json())
        if not (model.tokenizer or model.tokenizer_json):
            raise InputError(
                f"the model {model.name} brings no tokenizer, and SQuAD needs one. "
                "Set dataset.tokenizer to the checkpoint that the model was made from."
            )
        return model.tokenizer or Subwords(model)
