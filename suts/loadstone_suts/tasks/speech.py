"""Defines the `speech` task, which turns a sound file into text."""

import io
import wave
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loadstone import Arrays, Description, InputError, Resources, Signature, Sound, Tensor, require, span
from loadstone_suts.runtimes.network import Decoding, Forward, Head, Network, Probes
from loadstone_suts.tasks.agreement import poor_correlation
from loadstone_suts.tasks.base import Task, TaskOptions
from loadstone_suts.tasks.processors import read_processor, read_tokenizer

_WHISPER = Head("speech decoder", "AutoModelForSpeechSeq2Seq", ("WhisperForConditionalGeneration",), "")
_CTC = Head("speech head", "AutoModelForCTC", ("ForCTC",), "", unused=("masked_spec_embed",))
# Whisper's window. A CTC model has none, but its memory grows with the square of the length.
_WHISPER_SECONDS, _CTC_SECONDS = 30, 60
# A CTC model's convolutions need about this much.
_LEAST_SECONDS = 0.1
# MLPerf's limit. Decoding can loop.
_MOST_TOKENS = 200
_WHISPER_BATCH = 8


class SpeechOptions(TaskOptions):
    language: str = "en"
    """For a multilingual Whisper, the code of the language that is spoken."""


class Speech(Task):
    """Whisper, or a CTC model such as wav2vec2. It takes a sound file at any rate, and decodes greedily."""

    Options = SpeechOptions
    options: SpeechOptions
    has_int8 = False
    head = replace(_CTC, architectures=_WHISPER.architectures + _CTC.architectures, suggestion="openai/whisper-tiny")

    def describe(self) -> Description:
        outputs = {"transcript": Tensor(dtype="bytes"), "tokens": Tensor(dtype="int32")}
        signature = Signature(inputs={"audio": Tensor(dtype="bytes")}, outputs=outputs, spare_outputs=("tokens",))
        return Description(name=self.options.name, signature=signature, task="speech", longest=self._longest)

    def resources(self) -> Resources:
        require("audio", "soundfile", "soxr")
        resources = super().resources()
        if not self._is_whisper:
            # Padding would change its answers.
            return replace(resources, best_batch=1)
        # Decoding reads every weight for each token, which a batch shares out.
        return replace(resources, best_batch=max(_WHISPER_BATCH, resources.best_batch or 1))

    def network(self) -> Network:
        return Network(
            cache_name="speech",
            checkpoint=self.checkpoint,
            head=_WHISPER if self._is_whisper else _CTC,
            outputs=("last_hidden_state" if self._is_whisper else "logits",),
            free_axes={0: "batch"} if self._is_whisper else {0: "batch", 1: "time"},
            probes=self._probes,
            disagreement=poor_correlation,
            decoding=self._decoding if self._is_whisper else None,
        )

    def output_settings(self) -> list[object]:
        return [self.options.precision, self._decoding.prompt if self._is_whisper else None]

    def predictor(self, forward: Forward) -> Forward:
        tokenizer, rate = self._tokenizer, self._extractor.sampling_rate

        def predict(batch: Arrays) -> Arrays:
            with span("decode"):
                sounds = [Sound(encoded).waveform(rate, most_seconds=self._longest) for encoded in batch["audio"]]
                features = [self._features([sound]) for sound in sounds]
            if self._is_whisper:
                joined = {name: np.concatenate([each[name] for each in features]) for name in features[0]}
                ids = [row[row >= 0].tolist() for row in forward(joined)["tokens"]]
            else:
                ids = [forward(each)["logits"][0].argmax(axis=1).tolist() for each in features]
            # A CTC tokenizer needs its blanks, which keep doubled letters apart.
            texts = [tokenizer.decode(row, skip_special_tokens=self._is_whisper).strip().encode() for row in ids]
            return {"transcript": np.array(texts, object), "tokens": np.array(list(map(len, ids)), np.int32)}

        return predict

    def length(self, sample: Arrays) -> int:
        return sum(map(len, sample["audio"]))

    def check(self, sample: Arrays) -> None:
        for encoded in sample["audio"]:
            Sound(encoded).identify()

    def example(self) -> Arrays:
        file = io.BytesIO()
        with wave.open(file, "wb") as sound:
            sound.setparams((1, 2, 16_000, 0, "NONE", ""))
            sound.writeframes(bytes(32_000))
        return {"audio": np.array([file.getvalue()], object)}

    def _features(self, sounds: Sequence[NDArray[np.float32]]) -> Arrays:
        rate, name = self._extractor.sampling_rate, self._extractor.model_input_names[0]
        padded = [np.pad(sound, (0, max(0, int(_LEAST_SECONDS * rate) - len(sound)))) for sound in sounds]
        return {name: np.asarray(self._extractor(padded, sampling_rate=rate, return_tensors="np")[name], np.float32)}

    def _probes(self) -> Probes:
        rate = self._extractor.sampling_rate
        # Gliding tones over a little noise, which is nearer to speech than noise alone is.
        seconds = np.arange(3 * rate) / rate
        tones = np.sin(2 * np.pi * np.outer([150, 220, 330], seconds + 0.2 * seconds**2)) * np.sin(9 * seconds)
        sounds = (0.2 * tones + np.random.default_rng(0).normal(0, 0.01, tones.shape)).astype(np.float32)
        return Probes(to_export=self._features(list(sounds[:2, : 2 * rate])), to_check=self._features([sounds[2]]))

    @cached_property
    def _is_whisper(self) -> bool:
        return self.config.get("model_type") == "whisper"

    @property
    def _longest(self) -> int:
        return _WHISPER_SECONDS if self._is_whisper else _CTC_SECONDS

    @cached_property
    def _extractor(self) -> Any:
        return read_processor(self.checkpoint, "AutoFeatureExtractor")

    @cached_property
    def _tokenizer(self) -> Any:
        return read_tokenizer(self.checkpoint)

    @cached_property
    def _decoding(self) -> Decoding:
        settings = {**self.config, **self.checkpoint.json("generation_config.json")}
        vocabulary, language = self._tokenizer.get_vocab(), self.options.language.lower()
        prompt = ["<|startoftranscript|>", f"<|{language}|>", "<|transcribe|>", "<|notimestamps|>"]
        if not settings.get("is_multilingual", True):
            if language != "en":
                raise InputError(f"model.language is {language}, but {self.options.name} has only English. Remove it.")
            prompt = [prompt[0], prompt[-1]]
        if not vocabulary.keys() >= set(prompt):
            raise InputError(
                f"model.language: {self.options.name} does not know '{language}'. Write a code, such as en or de."
            )
        return Decoding(
            prompt=tuple(vocabulary[token] for token in prompt),
            end=self._tokenizer.eos_token_id,
            most_tokens=_MOST_TOKENS,
            never=tuple(settings.get("suppress_tokens") or ()),
            never_first=tuple(settings.get("begin_suppress_tokens") or ()),
        )
