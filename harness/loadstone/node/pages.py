"""Serves a node's untimed routes with Flask."""

from importlib.metadata import version
from time import perf_counter_ns
from typing import NamedTuple

from flask import Flask, Response, abort, render_template, request
from flask.typing import ResponseReturnValue
from prometheus_client import CollectorRegistry, generate_latest
from werkzeug.exceptions import HTTPException

from loadstone.machine.sampler import Sampler
from loadstone.node.metrics import Metrics
from loadstone.node.request_parser import ReplyHeaders
from loadstone.protocols.kserve_codec import tensor_metadata
from loadstone.protocols.node_info import INFO_PATH, TELEMETRY_PATH, NodeInfo

_LIVE, _READY = "/v2/health/live", "/v2/health/ready"
# These need no token, because orchestrators' probes carry none.
OPEN_PATHS = (_LIVE, _READY)


class Page(NamedTuple):
    status: int
    headers: ReplyHeaders
    body: bytes


class Pages:
    def __init__(self, info: NodeInfo, metrics: Metrics) -> None:
        # Replaced whole as the node becomes ready and when it drains.
        self.info = info
        self.sampler: Sampler | None = None
        self._metrics = metrics
        self._registry = CollectorRegistry()
        self._registry.register(metrics)
        self._app = app = Flask(__name__, static_folder=None, template_folder=".")
        self._health: dict[tuple[str, bool], Page] = {}
        app.url_map.strict_slashes = False
        app.before_request(_refuse_what_flask_forgives)
        app.register_error_handler(HTTPException, lambda error: ({"error": error.description}, error.code))
        app.add_url_rule("/", view_func=self._status)
        app.add_url_rule("/metrics", view_func=self._prometheus)
        app.add_url_rule(INFO_PATH, view_func=self._node_info)
        for path in (TELEMETRY_PATH, f"{TELEMETRY_PATH}/<int:began>/<int:ended>"):
            app.add_url_rule(path, view_func=self._telemetry)
        app.add_url_rule("/getname/", view_func=self._name, methods=["GET", "POST"])
        app.add_url_rule("/v1/models", view_func=self._openai_models)
        app.add_url_rule("/v2", view_func=self._server_metadata)
        app.add_url_rule(_LIVE, "live", lambda: {"live": True})
        app.add_url_rule(_READY, view_func=self._ready)
        for model in ("/v2/models/<model>", "/v2/models/<model>/versions/1"):
            app.add_url_rule(model, view_func=self._model_metadata)
            app.add_url_rule(f"{model}/ready", view_func=self._ready)
            app.add_url_rule(f"{model}/infer", view_func=self._other_model, methods=["POST"])

    def health(self, path: str) -> Page:
        """Render one of OPEN_PATHS, cheaply enough for the event loop."""
        if (key := (path, self.info.ready)) not in self._health:
            self._health[key] = self.render("GET", path)
        return self._health[key]

    def render(self, method: str, path: str) -> Page:
        # Given as the URL, the path would be split and unquoted a second time, and could become another.
        exact = {"PATH_INFO": path.encode().decode("latin-1")}
        # The connection leaves out a HEAD's body itself, and needs it for the length.
        with self._app.test_request_context(method="GET" if method == "HEAD" else method, environ_overrides=exact):
            page = self._app.full_dispatch_request()
        headers = tuple((name, value) for name, value in page.headers if name != "Content-Length")
        return Page(page.status_code, headers, page.get_data())

    def _status(self) -> ResponseReturnValue:
        page = render_template("status.html", info=self.info, metrics=self._metrics)
        return page, {"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'"}

    def _prometheus(self) -> ResponseReturnValue:
        return Response(generate_latest(self._registry), content_type="text/plain; version=0.0.4; charset=utf-8")

    def _node_info(self) -> ResponseReturnValue:
        return Response(self.info.model_dump_json(), mimetype="application/json")

    def _telemetry(self, began: int = 5000, ended: int = 0) -> ResponseReturnValue:
        """Sum up the readings between two times, given in milliseconds before now."""
        if self.sampler is None:
            abort(503, "there is no telemetry: the model is still loading, or it is turned off.")
        now = perf_counter_ns()
        return self.sampler.summary(now - began * 10**6, now - ended * 10**6).model_dump()

    def _name(self) -> ResponseReturnValue:
        return {"name": f"Loadstone (Network SUT) node {self.info.name}"}

    def _openai_models(self) -> ResponseReturnValue:
        if not self.info.generates:
            abort(404, "this node serves no language model.")
        if not self.info.ready:
            abort(503, "the model is still loading, or the node is stopping.")
        return {
            "object": "list",
            "data": [{"id": self.info.model, "object": "model", "created": 0, "owned_by": "loadstone"}],
        }

    def _server_metadata(self) -> ResponseReturnValue:
        return {"name": "loadstone", "version": version("loadstone"), "extensions": ["binary_tensor_data"]}

    def _ready(self, model: str | None = None) -> ResponseReturnValue:
        info = self._info_for(model)
        return {"name": info.model, "ready": info.ready}, 200 if info.ready else 503

    def _other_model(self, model: str) -> ResponseReturnValue:
        """Refuse an inference, since the front takes all that this node can answer."""
        if self.info.generates:
            abort(404, "this node serves a language model, on /v1/chat/completions and /v1/completions.")
        self._info_for(model)
        abort(404)

    def _model_metadata(self, model: str) -> ResponseReturnValue:
        description = self._info_for(model).description
        if description is None:
            abort(503, "the model is still loading.")
        return {
            "name": model,
            "versions": ["1"],
            "platform": "loadstone",
            "inputs": tensor_metadata(description.signature.inputs),
            "outputs": tensor_metadata(description.signature.outputs),
        }

    def _info_for(self, model: str | None) -> NodeInfo:
        if model not in (None, self.info.model):
            abort(404, f"this node serves the model '{self.info.model}', not '{model}'.")
        return self.info


def _refuse_what_flask_forgives() -> None:
    path = request.environ["PATH_INFO"]
    if not path.startswith("/") or "//" in path:
        abort(404)
    if request.method == "OPTIONS" and request.url_rule:
        abort(405)
