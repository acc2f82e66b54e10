"""A node's address as people write it, which may be the whole URL of a route."""

import re
from typing import Any
from urllib.parse import unquote, urlsplit

_FORM = "Write host:port, [::1]:port or https://host:port."
_SCHEMES = {"http": "http", "https": "https", "grpc": "http", "grpcs": "https"}
_ROUTES = {
    "kserve-http": r"/v2/models/(?P<model>[^/]+)(/versions/(?P<version>[^/]+))?(/infer)?",
    "tfserving-rest": r"/v1/models/(?P<model>[^/:]+)(/(versions|labels)/(?P<version>[^/:]+))?(:predict)?",
    "vertex-rest": r"/v1/(?P<model>projects/[^:]+)(:predict|(?P<raw_predict>:rawPredict))?",
    "mlperf-json": r"/predict",
}


def node_url(text: str) -> str:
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
    return f"{_SCHEMES[parts.scheme]}://{parts.netloc.lower()}{parts.path.rstrip('/')}"


def without_routes(nodes: dict[str, Any]) -> dict[str, Any]:
    """The `nodes` section, with what a whole URL says moved to the keys for it."""
    urls = [nodes["urls"]] if isinstance(nodes.get("urls"), str) else nodes.get("urls")
    if not isinstance(urls, list) or not all(isinstance(url, str) for url in urls):
        return nodes
    split = [_split(url.strip(), str(nodes.get("protocol") or "").lower().replace("triton", "kserve")) for url in urls]
    if any(said != split[0][1] for _, said in split):
        raise ValueError("the URLs name different routes or models. Give each node's bare address.")
    for key in ("model", "version") if split else ():
        if nodes.get(key) is not None and str(nodes[key]) != split[0][1].get(key, str(nodes[key])):
            raise ValueError(
                f"the URL names the {key} '{split[0][1][key]}', but nodes.{key} is '{nodes[key]}'. Remove one."
            )
    return {**(split[0][1] if split else {}), **nodes, "urls": [url for url, _ in split]}


def _split(url: str, protocol: str) -> tuple[str, dict[str, Any]]:
    if protocol == "http":
        # Only after a well-formed port, since in `user:pass/word@host` the slash starts no path.
        whole = re.fullmatch(r"((?:\w+://)?+(?:\[[^/?]+\]|[^/?:]+)(?::\d*)?)(?=[/?])/?(.*)", url)
        return (whole[1], {"path": f"/{whole[2]}"}) if whole else (url, {})
    # Left whole, to be refused: a query would otherwise pass for part of a model's name.
    if "?" in url:
        return url, {}
    for name, route in _ROUTES.items():
        # `/predict` is too common a route to imply MLPerf's protocol.
        implied = protocol == name or (not protocol and name != "mlperf-json")
        if implied and (found := re.search(f"{route}/?$", url)):
            said = {key: key == "raw_predict" or unquote(value) for key, value in found.groupdict().items() if value}
            return url[: found.start()], {"protocol": name, **said}
    return url, {"protocol": "kserve-grpc"} if url.startswith("grpc") and not protocol else {}
