"""Speaks TF Serving's REST API, as the protocol `tfserving-rest`."""

from collections.abc import Mapping
from urllib.parse import quote

from loadstone.protocols import instances
from loadstone.protocols.json_values import ask_json, parse_reply, to_json
from loadstone.protocols.tf_tensors import read_signature, refuse_failed_load, types_of_any_rank
from loadstone.sdk.errors import InputError, suggest
from loadstone.sdk.protocol import JSON_HEADERS, Ask, Protocol, Request, ServerOptions
from loadstone.sdk.signature import Arrays, Signature


class TfServingRest(Protocol):
    """TF Serving's REST API, in rows or columns, and KServe v1."""

    def __init__(self, options: ServerOptions) -> None:
        super().__init__(options)
        self._base = f"/v1/models/{quote(options.model or '', safe='')}"
        if version := options.version:
            self._base += f"/{'versions' if version.isdecimal() else 'labels'}/{quote(version, safe='')}"
        self._fields = {} if options.signature == "serving_default" else {"signature_name": options.signature}
        self._served = Signature()

    def ready(self, ask: Ask) -> bool:
        model = self.options.model
        status, body = ask("GET", self._base) if model else (404, b"")
        if status == 404:
            known = [str(name) for name in ask_json(ask, "/v1/models").get("models", ())]
            if not model:
                listed = f" It has {', '.join(known)}." if known else ""
                raise InputError(f"tfserving-rest needs the model's name. Add --model NAME.{listed}")
            if known and model not in known:
                raise InputError(f"it has no model '{model}'. {suggest(model, known)}")
            if b"Could not find" in body or b"Servable not found" in body:
                raise InputError(f"it has no such model as {self._base}. Check --model and nodes.version.")
        state = ask_json(ask, self._base)
        versions = state.get("model_version_status") or [{"state": "AVAILABLE"}]
        if all(entry.get("state") == "END" for entry in versions):
            refuse_failed_load(model, [entry.get("status", {}).get("error_message", "") for entry in versions])
        return (
            status != 503
            and state.get("ready") not in (False, "False")
            and any(entry.get("state") == "AVAILABLE" for entry in versions)
        )

    def signature(self, ask: Ask, described: Signature) -> Signature:
        metadata = ask_json(ask, f"{self._base}/metadata").get("metadata", {})
        signatures = metadata.get("signature_def", {}).get("signature_def")
        self._served = read_signature(signatures, self.options.signature) if signatures else described
        if signatures:
            self.takes_files = "bytes" in types_of_any_rank(signatures[self.options.signature]).values()
        return self._served.with_outputs(self.options.outputs)

    def ready_made(self, body: bytes) -> Request:
        return f"{self._base}:predict", JSON_HEADERS, body

    def encode(self, sample: Arrays) -> Request:
        # Rows need a batch axis.
        if self.options.layout == "columns" or not self._served.batched:
            payload = {"inputs": {name: instances.nested(array) for name, array in sample.items()}}
        else:
            payload = {"instances": instances.to_rows(sample, named=self.options.layout == "named-rows")}
        return self.ready_made(to_json({**self._fields, **payload}, list(sample.values())))

    def decode(self, headers: Mapping[bytes, bytes], body: bytes) -> Arrays:
        reply, declared = parse_reply(body), self._served.outputs
        if "predictions" in reply:
            outputs = instances.from_rows(reply["predictions"], declared)
        elif "outputs" in reply:
            outputs = instances.from_columns(reply["outputs"], declared)
        else:
            raise InputError(f"the body has neither `predictions` nor `outputs`; it starts {body[:80]!r}.")
        return instances.wanted_outputs(outputs, self.options.outputs)
