"""Finds the files of a Hugging Face checkpoint, in a folder or on the hub."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from loadstone.sdk.errors import InputError

# If the cache holds one of a file's stand-ins, the hub is not asked whether it has that file.
_STAND_INS = {
    "model.safetensors": ("model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json"),
    "model.safetensors.index.json": ("pytorch_model.bin", "pytorch_model.bin.index.json"),
    "pytorch_model.bin": ("pytorch_model.bin.index.json",),
    "tokenizer_config.json": ("tokenizer.json",),
    "tokenizer.json": ("vocab.txt",),
}


@dataclass(frozen=True)
class Checkpoint:
    name: str
    revision: str | None = None

    def file(self, filename: str) -> Path | None:
        """Returns the file, downloaded if need be, or None if the checkpoint has none of that name."""
        if Path(self.name).is_dir():
            path = Path(self.name, filename)
            return path if path.is_file() else None
        return self._from_hub(filename)

    def json(self, filename: str) -> dict[str, Any]:
        """Returns the file's content, or an empty dict if there is no such file."""
        path = self.file(filename)
        try:
            return dict(json.loads(path.read_bytes())) if path else {}
        except (ValueError, TypeError) as error:
            raise InputError(f"{path} is not a JSON object ({error}). Save the checkpoint again.") from error

    def json_list(self, filename: str) -> list[Any]:
        """Returns the file's content, or an empty list if there is no such file."""
        path = self.file(filename)
        try:
            return list(json.loads(path.read_bytes())) if path else []
        except (ValueError, TypeError) as error:
            raise InputError(f"{path} is not a JSON list ({error}). Save the checkpoint again.") from error

    def tokenizer_json(self) -> str | None:
        """Returns tokenizer.json as compact text for a Description, or None if there is no such file."""
        content = self.json("tokenizer.json")
        return json.dumps(content, separators=(",", ":")) if content else None

    def weights(self) -> list[Path]:
        for single in ("model.safetensors", "pytorch_model.bin"):
            if path := self.file(single):
                return [path]
            names = sorted(set(self.json(f"{single}.index.json").get("weight_map", {}).values()))
            shards = [shard for name in names if (shard := self.file(name))]
            if shards and len(shards) == len(names):
                return shards
        raise InputError(f"{self.name} has no complete weights. It needs model.safetensors or pytorch_model.bin.")

    def _from_hub(self, filename: str) -> Path | None:
        from huggingface_hub import constants, errors, hf_hub_download, try_to_load_from_cache

        def is_cached(name: str) -> bool:
            return isinstance(try_to_load_from_cache(self.name, name, revision=self.revision), str)

        try:
            # The cache comes first, so that a second run needs no network and gets the same files.
            known = try_to_load_from_cache(self.name, filename, revision=self.revision)
            if known is not None:
                return Path(known) if isinstance(known, str) else None
            if any(map(is_cached, _STAND_INS.get(filename, ()))):
                return None
            # Offline, the snapshot is all that there is.
            if constants.HF_HUB_OFFLINE and is_cached("config.json"):
                return None
            return Path(hf_hub_download(self.name, filename, revision=self.revision))
        except errors.RemoteEntryNotFoundError:
            return None
        except errors.GatedRepoError as error:
            raise InputError(
                f"'{self.name}' is a gated model. Accept its terms on its page at the Hugging Face hub, "
                "then log in with `hf auth login` or set HF_TOKEN."
            ) from error
        except (OSError, ValueError, errors.HfHubHTTPError) as error:
            # A mirror's 404 does not say what is missing. If the checkpoint's config is there, it is just this file.
            cause = error.__cause__
            not_found = isinstance(cause, errors.HfHubHTTPError) and cause.response.status_code == 404
            if not_found and filename != "config.json" and self.file("config.json"):
                return None
            raise InputError(
                f"'{self.name}' is not a folder, and the Hugging Face hub did not give its {filename} "
                f"({str(error).strip().splitlines()[0]}). Check the name, the revision and the network, "
                "or name a folder that holds the checkpoint."
            ) from error
