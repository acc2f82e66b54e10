"""The tasks on text, sound and image files give on a GPU what they give on a CPU.

Under `--full` each case also runs with a CPU on both sides, so that it cannot go stale while no GPU is at hand.
"""

import io
import json
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from loadstone_suts.tasks.detector import Detector
from loadstone_suts.tasks.embedder import Embedder
from loadstone_suts.tasks.reranker import Reranker
from loadstone_suts.tasks.speech import Speech
from loadstone_suts.tasks.text_classifier import TextClassifier
from loadstone_suts.tasks.token_classifier import TokenClassifier
from support.runs import needs_gpu
from support.tiny_checkpoints import TEXTS, opened, text_checkpoint

pytestmark = pytest.mark.parametrize(
    "device", [pytest.param("cpu", marks=pytest.mark.full), pytest.param("cuda", marks=needs_gpu)]
)
SIZES = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
TEXT = np.array([text.encode() for text in TEXTS], object)


def assert_agrees(task, batch, device):
    expected, actual = (opened(task, "model", each, runtime="torch")(batch) for each in ("cpu", device))
    for name, array in expected.items():
        if array.dtype.kind == "f":
            np.testing.assert_allclose(actual[name], array, rtol=1e-3, atol=1e-3)
        else:
            np.testing.assert_array_equal(actual[name], array)


def save(network_class, config, *processors):
    torch.manual_seed(0)
    for part in (network_class(config), *processors):
        part.save_pretrained("model")


def sound():
    import soundfile

    soundfile.write(file := io.BytesIO(), np.sin(np.arange(16_000) ** 1.2 / 50), 16_000, format="WAV")
    return {"audio": np.array([file.getvalue()] * 2, object)}


@pytest.mark.parametrize(
    ("task", "head", "labels", "inputs"),
    [
        (TextClassifier, "ForSequenceClassification", 3, ["text"]),
        (Reranker, "ForSequenceClassification", 1, ["text", "text_pair"]),
        (TokenClassifier, "ForTokenClassification", 3, ["text"]),
        (Embedder, "Model", 2, ["text"]),
    ],
)
def test_text(task, head, labels, inputs, device):
    text_checkpoint("model", "Bert", head, num_labels=labels)
    assert_agrees(task, dict.fromkeys(inputs, TEXT), device)


def test_detection(device):
    config = transformers.YolosConfig(image_size=[64, 64], num_detection_tokens=5, num_labels=4, **SIZES)
    processor = transformers.YolosImageProcessorPil(size={"shortest_edge": 64, "longest_edge": 96})
    save(transformers.YolosForObjectDetection, config, processor)
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (60, 80, 3), np.uint8)).save(file := io.BytesIO(), "PNG")
    assert_agrees(Detector, {"image": np.array([file.getvalue()], object)}, device)


def test_ctc_speech(device):
    Path("vocab.json").write_text(
        json.dumps({letter: place for place, letter in enumerate(["<pad>", "<unk>", *"|ABC"])})
    )
    config = transformers.Wav2Vec2Config(vocab_size=6, conv_dim=[8] * 7, initializer_range=0.4, **SIZES)
    processors = transformers.Wav2Vec2CTCTokenizer("vocab.json"), transformers.Wav2Vec2FeatureExtractor()
    save(transformers.Wav2Vec2ForCTC, config, *processors)
    assert_agrees(Speech, sound(), device)


def test_whisper(device):
    tokenizer = transformers.WhisperTokenizer().train_new_from_iterator(TEXTS, 300, show_progress=False)
    tokenizer.add_tokens(["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"], special_tokens=True)
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    config = transformers.WhisperConfig(
        vocab_size=len(tokenizer),
        d_model=16,
        init_std=0.4,
        begin_suppress_tokens=None,
        **{f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()},
        **dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"], 0),
    )
    save(transformers.WhisperForConditionalGeneration, config, tokenizer, transformers.WhisperFeatureExtractor())
    assert_agrees(Speech, sound(), device)
