"""Makes a config of a hub name or a checkpoint's folder, whose files say what kind of model it is."""

import re
from pathlib import Path

from loadstone.config.document import Document
from loadstone.sdk.checkpoint import Checkpoint
from loadstone.sdk.errors import InputError

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
# A name that ends so is a mistyped path, which the hub is not to hear of.
_FILE_SUFFIXES = (".yaml", ".yml", ".json", ".onnx", ".pt", ".pt2")
# For each way that an architecture's name may end, the kind that runs it. The first that fits wins.
_KINDS = {
    "ForSequenceClassification": "text-classifier",
    "ForTokenClassification": "token-classifier",
    "ForQuestionAnswering": "bert",
    "ForImageClassification": "image",
    "ForImageClassificationWithTeacher": "image",
    "ForObjectDetection": "detector",
    "WhisperForConditionalGeneration": "speech",
    "ForCTC": "speech",
    "ForCausalLM": "llm",
    "LMHeadModel": "llm",
    "ForMaskedLM": "embedder",
    "ForPreTraining": "embedder",
    "Model": "embedder",
}


def names_checkpoint(source: str) -> bool:
    path = Path(source).expanduser()
    if path.is_dir():
        return (path / "config.json").is_file()
    return bool(_HUB_NAME.fullmatch(source)) and not source.lower().endswith(_FILE_SUFFIXES) and not path.exists()


def checkpoint_document(source: str, *, kind: object, revision: object) -> Document:
    """`kind` and `revision` are what the flags say of the model, or None."""
    path = Path(source).expanduser()
    name = str(path.absolute()) if path.is_dir() else source
    kind = kind or _kind_of(Checkpoint(name, str(revision) if revision else None))
    return Document(source, {"model": {"kind": kind, "name": name}})


def _kind_of(checkpoint: Checkpoint) -> str:
    config = checkpoint.json("config.json")
    if "pretrained_cfg" in config:
        # Only timm writes that.
        return "image"
    architecture = str((config.get("architectures") or [""])[0])
    kind = next((kind for ending, kind in _KINDS.items() if architecture.endswith(ending)), None)
    if kind == "text-classifier" and (len(config.get("id2label") or ()) or config.get("num_labels")) == 1:
        return "reranker"
    if kind in ("llm", None) and checkpoint.file("modules.json"):
        return "embedder"
    if kind == "embedder" and "vocab_size" not in config:
        kind = None
    if kind is None:
        found = f"is a {architecture}, which no built-in kind runs" if architecture else "names no architecture"
        raise InputError(
            f"{checkpoint.name} {found}. If one of {', '.join(sorted({*_KINDS.values(), 'reranker'}))} suits it, "
            "add --set model.kind=KIND. Otherwise export it to ONNX, or write a plugin."
        )
    return kind
