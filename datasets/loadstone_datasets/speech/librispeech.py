"""Defines the `librispeech` plugin."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, TypeAdapter

from loadstone import Arrays, Count, Dataset, Description, InputError, InputPath, Options, fingerprint, read_lines
from loadstone_datasets.inspection import heard_seconds
from loadstone_datasets.json_documents import read_document
from loadstone_datasets.speech.word_errors import MlperfTranscripts
from loadstone_datasets.spread import spread

_SUFFIXES = (".flac", ".wav")
# MLPerf leaves longer entries out of a manifest before it numbers them.
_LONGEST_ENTRY = 30


class Utterance(NamedTuple):
    file: Path
    transcript: str


class _File(BaseModel):
    fname: str
    speed: float = 1


class _Entry(BaseModel):
    transcript: str
    original_duration: float
    files: list[_File]


class LibriSpeechOptions(Options):
    path: InputPath
    """A folder in LibriSpeech's layout, with `.trans.txt` files at any depth; or MLPerf's JSON manifest."""
    folder: InputPath | None = None
    """Where a manifest's file names start from, if not from its own folder."""
    limit: Count | None = None
    """Use this many utterances, spread evenly over the set."""


class LibriSpeech(Dataset):
    """Read English speech, scored by MLPerf's word error rate. A sample is one utterance's file."""

    Options = LibriSpeechOptions
    options: LibriSpeechOptions
    benchmark = "whisper"
    metrics = MlperfTranscripts.metrics
    outputs = MlperfTranscripts.outputs
    json_outputs = True
    resident = 2048

    def open(self, model: Description) -> None:
        path = self.options.path
        found = self._read_folder(path) if path.is_dir() else self._read_manifest(path)
        self._utterances = spread(found, self.options.limit, "utterances", self.warn)
        self._scorer = MlperfTranscripts([utterance.transcript for utterance in self._utterances], self.warn)
        self.audio_seconds = heard_seconds(model, len(self), self._read, self.locate, self.warn)

    def __len__(self) -> int:
        return len(self._utterances)

    def sample(self, index: int) -> Arrays:
        return {"audio": np.array([self._read(index)], object)}

    def locate(self, index: int) -> str:
        return str(self._utterances[index].file)

    def reply(self, index: int, outputs: Arrays) -> bytes:
        return self._scorer.reply(index, outputs)

    def score(self, replies: Iterator[tuple[int, bytes]], folder: Path) -> dict[str, float]:
        return self._scorer.score(replies)

    def fingerprint(self) -> str:
        return fingerprint(self._utterances)

    def _read(self, index: int) -> bytes:
        return self._utterances[index].file.read_bytes()

    def _read_folder(self, path: Path) -> list[Utterance]:
        files = [
            Path(folder, name)
            for folder, _, names in os.walk(path, followlinks=True)
            for name in names
            if not name.startswith(".")
        ]
        utterances = [each for file in files if file.name.endswith(".trans.txt") for each in _read_chapter(file)]
        if not utterances:
            raise InputError(
                f"{path} holds no `.trans.txt` files with a line for each sound. Name a folder in LibriSpeech's "
                "layout, or a table with the columns `audio` and `transcript`."
            )
        listed = {utterance.file.with_suffix("") for utterance in utterances}
        if unlisted := [file for file in files if file.suffix in _SUFFIXES and file.with_suffix("") not in listed]:
            self.warn(f"{len(unlisted):,} sound(s) have no transcript and were left out, such as {min(unlisted)}.")
        return sorted(utterances, key=lambda utterance: str(utterance.file))

    def _read_manifest(self, path: Path) -> list[Utterance]:
        entries = read_document(path, TypeAdapter(list[_Entry]), "MLPerf's manifest")
        utterances, folder = [], self.options.folder or path.parent
        for number, entry in enumerate(entries, 1):
            names = [file.fname for file in entry.files if file.speed == 1]
            if not names or not (folder / names[0]).is_file():
                raise InputError(
                    f"{path}: entry {number} names {names[:1]}, which is no file in {folder}. "
                    "Set dataset.folder to where the names start from."
                )
            if entry.original_duration <= _LONGEST_ENTRY:
                utterances.append(Utterance(folder / names[0], entry.transcript))
        if dropped := len(entries) - len(utterances):
            self.warn(f"{dropped:,} entries of over {_LONGEST_ENTRY} s were left out, as MLPerf leaves them out.")
        return utterances


def _read_chapter(path: Path) -> Iterator[Utterance]:
    for number, line in read_lines(path):
        name, *transcript = line.split(maxsplit=1)
        sounds = (path.parent / f"{name}{suffix}" for suffix in _SUFFIXES)
        if not (file := next(filter(os.path.isfile, sounds), None)):
            raise InputError(f"{path}:{number}: there is no {name[:80]}.flac beside it. Add it, or remove the line.")
        yield Utterance(file, " ".join(transcript))
