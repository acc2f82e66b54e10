"""Reads a node's address as people write it, which may be the whole URL of a route."""

import re
from collections.abc import Mapping
from urllib.parse import unquote, urlsplit

_FORM = "Write host:port, [::1]:port or https://host:port."
_SCHEMES = ("http", "https", "grpc", "grpcs")
TLS_SCHEMES = ("https", "grpcs")
# Each group is named after the key of `nodes` that it sets.
_ROUTES = {
    "kserve-http": r"/v2/models/(?P<model>[^/]+)(/versions/(?P<version>[^/]+))?(/infer)?",
    "tfserving-rest": r"/v1/models/(?P<model>[^/:]+)(/(versions|labels)/(?P<version>[^/:]+))?(:predict)?",
    "vertex-rest": r"/(v1|(?P<api_version>v1beta1))/(?P<model>projects/[^:]+)(:predict|(?P<raw_predict>:rawPredict))?",
    "mlperf-json": r"/predict",
}
# Each comes after `/v1`, on most servers.
_OPENAI_ROUTES = {
    "openai-chat": "/chat/completions",
    "openai-completions": "/completions",
    "openai-embeddings": "/embeddings",
    "openai-transcriptions": "/audio/transcriptions",
}
# These take bodies of the model's own form: the other methods of TF Serving and KServe, TorchServe, and SageMaker.
_PLAIN_ROUTE = re.compile(r"(/v1/models/[^:]+:(classify|regress|explain)|/predictions/[^/]+(/[^/]+)?|/invocations)/?$")
# Keys that only the protocol `http` has.
_PLAIN_KEYS = ("method", "body_format", "body")


def node_url(text: str) -> str:
    """Checks an address, and gives it as a URL in one standard spelling."""
    if "@" in text or "?" in text:
        raise ValueError(
            "a node's URL may hold neither credentials nor a query. Use nodes.token, nodes.headers or nodes.path."
        )
    try:
        parts = urlsplit(text.strip() if "://" in text else f"http://{text.strip()}")
        usable = parts.hostname and parts.port != 0 and re.fullmatch(r"[!-~]+", parts.netloc + parts.path)
    except ValueError:
        usable = False
    if not usable or parts.scheme not in _SCHEMES:
        raise ValueError(f"'{text}' is not a node's address. {_FORM}")
    return f"{parts.scheme}://{parts.netloc.lower()}{parts.path.rstrip('/')}"


def without_routes(section: Mapping[str, object]) -> dict[str, object]:
    """Gives the `nodes` section with each URL cut to its address, and what its route implied moved to other keys."""
    urls = section.get("urls")
    if isinstance(urls, str):
        urls = [urls]
    if not isinstance(urls, list) or not urls or not all(isinstance(url, str) for url in urls):
        return dict(section)
    protocol = str(section.get("protocol") or "").lower().replace("triton", "kserve")
    if (
        not protocol
        and not section.keys() & {"method", "body_format"}
        and (implied_protocol := _openai_protocol(urls[0]))
    ):
        return without_routes({**section, "protocol": implied_protocol})
    if not protocol and any(key in section for key in _PLAIN_KEYS):
        return without_routes({**section, "protocol": "http"})
    if plain_route := _PLAIN_ROUTE.search(urls[0].strip().partition("?")[0]):
        if protocol == "tfserving-rest" and plain_route[2]:
            raise ValueError(f"tfserving-rest speaks only `:predict`. For `:{plain_route[2]}`, use --protocol http.")
        # With a model's name, the route is the prefix of a KServe server, as behind a gateway.
        if not protocol and (plain_route[2] or not section.get("model")):
            return without_routes({**section, "protocol": "http"})
    routes = [_split_route(url.strip(), protocol) for url in urls]
    _, implied = routes[0]
    if any(keys != implied for _, keys in routes):
        raise ValueError("the URLs name different routes or models. Give each node's bare address.")
    for key in ("model", "version"):
        if key in implied and section.get(key) is not None and str(section[key]) != implied[key]:
            raise ValueError(
                f"the URL names the {key} '{implied[key]}', but nodes.{key} is '{section[key]}'. Remove one."
            )
    return {**implied, **section, "urls": [address for address, _ in routes]}


def _openai_protocol(url: str) -> str | None:
    path = url.strip().partition("?")[0].rstrip("/")
    # Only chat's route is too particular to be a team's own.
    if path.endswith(_OPENAI_ROUTES["openai-chat"]):
        return "openai-chat"
    return next((name for name, route in _OPENAI_ROUTES.items() if path.endswith(f"/v1{route}")), None)


def _split_openai_route(url: str, protocol: str) -> tuple[str, dict[str, str | bool]]:
    whole, route = url.rstrip("/"), _OPENAI_ROUTES[protocol]
    if (named := _openai_protocol(url)) and named != protocol:
        raise ValueError(f"the URL is a route of {named}, but nodes.protocol is {protocol}. Remove one.")
    if whole.endswith(("/v1", f"/v1{route}")):
        return whole.rpartition("/v1")[0], {}
    # Any other root, or a query, stays as it was written.
    return _split_route(url, "http") if whole.partition("?")[0].endswith(route) else (url, {})


def _split_route(url: str, protocol: str) -> tuple[str, dict[str, str | bool]]:
    """Gives the URL's address, and the keys of `nodes` that the rest of it implies."""
    if protocol in _OPENAI_ROUTES:
        return _split_openai_route(url, protocol)
    if protocol == "http":
        # Only after a well-formed port, since in `user:pass/word@host` the slash starts no path.
        whole = re.fullmatch(r"((?:\w+://)?+(?:\[[^/?]+\]|[^/?:]+)(?::\d*)?)(?=[/?])/?(.*)", url)
        return (whole[1], {"path": f"/{whole[2]}"}) if whole else (url, {})
    # Left whole, to be refused: a query would otherwise pass for part of a model's name.
    if "?" in url:
        return url, {}
    for name, route in _ROUTES.items():
        # `/predict` is too common a route to imply MLPerf's protocol.
        possible = protocol == name or (not protocol and name != "mlperf-json")
        if possible and (found := re.search(f"{route}/?$", url)):
            implied: dict[str, str | bool] = {"protocol": name}
            for key, value in found.groupdict().items():
                if value:
                    implied[key] = True if key == "raw_predict" else unquote(value)
            return url[: found.start()], implied
    if url.startswith("grpc") and not protocol:
        return url, {"protocol": "kserve-grpc"}
    return url, {}
