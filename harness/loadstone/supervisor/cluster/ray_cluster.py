"""One command's hold on a cluster."""

import logging
import math
import secrets
import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from loadstone.config.cluster import Cluster
from loadstone.config.network import Secret
from loadstone.config.schema import Config
from loadstone.sdk.errors import InputError, RunError
from loadstone.supervisor.node_process import node_config
from loadstone.toolkit.extras import require

require("ray", "ray")

import ray  # noqa: E402
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy  # noqa: E402

from loadstone.supervisor.cluster.agent import Agent  # noqa: E402
from loadstone.supervisor.cluster.remote import Remote, RemoteWorker  # noqa: E402
from loadstone.supervisor.cluster.shipping import Shipping  # noqa: E402

_TOKEN = "LOADSTONE_NODE_TOKEN"
_CONNECT_SECONDS, _PLACING_SECONDS = 3, 10


class RayCluster:
    """Its actors belong to this process, so Ray also removes them if it is killed."""

    def __init__(self, cluster: Cluster, note: Callable[[str], None]) -> None:
        self._cluster, self._note, self._shipping = cluster, note, Shipping(note)
        self._groups: list[Any] = []
        self._nodes: list[Remote] = []
        self._ours = not ray.is_initialized()
        if self._ours:
            _connect(cluster.address)

    def start_nodes(self, config: Config, token: Secret | None = None) -> tuple[Config, dict[str, str]]:
        """The config that reaches them, and the environment that holds their token."""
        cluster = self._cluster
        self._nodes = self._place("node", cluster.nodes, cluster.cpus, cluster.gpus, spread=cluster.spread)
        environment, secret = {_TOKEN: token.read() if token else secrets.token_urlsafe(32)}, Secret(env=_TOKEN)
        hidden = {} if cluster.gpus else {"CUDA_VISIBLE_DEVICES": ""}
        loading = []
        for remote in self._nodes:
            own = node_config(config, remote.name, remote.host, secret)
            own = own.model_copy(update={"model": self._shipping.choice_on(remote, config.model), "dataset": None})
            loading.append(remote.actor.start_node.remote(own, math.ceil(cluster.cpus), environment | hidden))
        urls = [remote.result(pending) for remote, pending in zip(self._nodes, loading, strict=True)]
        return config.with_nodes(urls=urls, token=secret), environment

    def start_workers(self, count: int, config: Config, environment: dict[str, str]) -> list[RemoteWorker]:
        nodes, environment, workers = config.nodes, dict(environment), []

        def carried(name: str, secret: Secret) -> Secret:
            environment[name] = environment.get(secret.env or "") or secret.read()
            return Secret(env=name)

        headers = {
            name: carried(f"LOADSTONE_HEADER_{number}", value) if isinstance(value, Secret) else value
            for number, (name, value) in enumerate(nodes.headers.items())
        }
        token = nodes.token and carried(_TOKEN, nodes.token)
        config = config.with_nodes(headers=headers, token=token, path=nodes.request_path())
        for remote in self._place("worker", count, min(1, self._cluster.cpus), 0, spread=True):
            for file in (nodes.tls.ca, nodes.tls.cert, nodes.tls.key, nodes.google_credentials):
                if isinstance(file, Path):
                    self._shipping.require(remote, file)
            # Our own nodes describe their model, so a worker needs none of its files.
            sections = {"dataset": config.dataset, "model": None if self._nodes else config.model}
            moved = {name: self._shipping.choice_on(remote, choice) for name, choice in sections.items()}
            remote.call("start_worker", environment)
            workers.append(RemoteWorker(remote, config.model_copy(update=moved)))
        return workers

    def watch_nodes(self) -> None:
        """Until one is lost, which is raised."""
        while True:
            time.sleep(1)
            for remote in self._nodes:
                if ending := remote.call("node_ending"):
                    raise RunError(f"{remote.name} {ending}. See Ray's log on that host.")

    def close(self) -> None:
        with suppress(ray.exceptions.RayError):
            for group in self._groups:
                ray.util.remove_placement_group(group)
        if self._ours:
            ray.shutdown()

    def _place(self, role: str, count: int, cpus: float, gpus: float, *, spread: bool) -> list[Remote]:
        bundle = {"CPU": cpus} | ({"GPU": gpus} if gpus else {})
        hosts = [(host["NodeManagerAddress"], host["Resources"]) for host in ray.nodes() if host["Alive"]]
        asked = f"{count} {role}{'s' * (count > 1)} with {_amounts(bundle)} each"
        if sum(min(int(has.get(kind, 0) / need + 1e-9) for kind, need in bundle.items()) for _, has in hosts) < count:
            there = "; ".join(
                f"{address} has {_amounts(has)}" for address, has in sorted(hosts, key=lambda host: host[0])
            )
            raise InputError(f"the cluster is too small for {asked}: {there}. Ask for less, or add hosts.")
        self._groups.append(group := ray.util.placement_group([bundle] * count, "SPREAD" if spread else "PACK"))
        if not group.wait(_PLACING_SECONDS):
            raise RunError(
                f"the cluster is too busy for {asked}: {_amounts(ray.available_resources())} are free. Wait, "
                f"or ask for less."
            )
        self._note(f"Starting {count} {role}{'s' * (count > 1)} on the cluster.")
        kind, remotes = ray.remote(Agent), []
        for number in range(count):
            where = PlacementGroupSchedulingStrategy(group, number)
            remotes.append(
                Remote(
                    kind.options(num_cpus=cpus, num_gpus=gpus, scheduling_strategy=where).remote(),
                    f"{role}-{number + 1}",
                )
            )
        for remote in remotes:
            remote.meet()
        return remotes


def _amounts(resources: dict[str, float]) -> str:
    return " and ".join(f"{resources.get(kind, 0):g} {kind}s" for kind in ("CPU", "GPU"))


def _connect(address: str) -> None:
    remedy = "Start Ray there with `ray start --head`, or correct cluster.address."
    host, _, port = address.rpartition("//")[2].rpartition(":")
    if address != "auto" and not (host and port.isdecimal() and int(port) < 65536):
        raise InputError(f"cluster.address: '{address}' is not an address. Write host:port, or auto.")
    main = threading.current_thread() is threading.main_thread()
    ours = signal.getsignal(signal.SIGTERM)
    try:
        # Ray itself would retry for minutes.
        if address != "auto":
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        cause = getattr(error, "strerror", None) or str(error).strip().splitlines()[0]
        raise RunError(f"the Ray cluster at {address} cannot be reached ({cause}). {remedy}") from None
    finally:
        # Ray's own handler would exit without saving the partial result.
        if main:
            signal.signal(signal.SIGTERM, ours)
