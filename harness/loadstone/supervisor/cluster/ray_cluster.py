"""Starts nodes and workers on a Ray cluster, and removes them when the command ends."""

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
from loadstone.node.launch import Launch
from loadstone.sdk.errors import InputError, RunError
from loadstone.sdk.units import counted
from loadstone.supervisor.node_process import node_config
from loadstone.toolkit.extras import require

require("ray", "ray")

import ray  # noqa: E402
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy  # noqa: E402

from loadstone.supervisor.cluster.agent import Agent  # noqa: E402
from loadstone.supervisor.cluster.remote import RemoteAgent, RemoteWorker  # noqa: E402
from loadstone.supervisor.cluster.shipping import Shipping  # noqa: E402

_TOKEN = "LOADSTONE_NODE_TOKEN"
_CONNECT_SECONDS, _PLACING_SECONDS = 3, 10


class RayCluster:
    """Places one command's actors. They belong to this process, so Ray also removes them if it is killed."""

    def __init__(self, cluster: Cluster, note: Callable[[str], None]) -> None:
        self._cluster, self._note, self._shipping = cluster, note, Shipping(note)
        self._groups: list[Any] = []
        self._nodes: list[RemoteAgent] = []
        self._connected_here = not ray.is_initialized()
        if self._connected_here:
            _connect(cluster.address)

    def start_nodes(self, config: Config, token: Secret | None = None) -> tuple[Config, dict[str, str]]:
        """Start the nodes. Return the config that reaches them, and the environment that holds their token."""
        cluster = self._cluster
        self._nodes = self._place("node", cluster.nodes, cluster.cpus, cluster.gpus, spread=cluster.spread)
        environment = {_TOKEN: token.read() if token else secrets.token_urlsafe(32)}
        secret = Secret(env=_TOKEN)
        hide_gpus = {} if cluster.gpus else {"CUDA_VISIBLE_DEVICES": ""}
        loading = []
        for agent in self._nodes:
            own = node_config(config, agent.name, agent.host, secret)
            own = own.model_copy(update={"model": self._shipping.choice_on(agent, config.model), "dataset": None})
            launch = Launch(own, math.ceil(cluster.cpus))
            loading.append(agent.actor.start_node.remote(launch, environment | hide_gpus))
        urls = [agent.result(pending) for agent, pending in zip(self._nodes, loading, strict=True)]
        return config.with_nodes(urls=urls, token=secret), environment

    def start_workers(self, count: int, config: Config, environment: dict[str, str]) -> list[RemoteWorker]:
        nodes, environment, workers = config.nodes, dict(environment), []

        def move_to_environment(name: str, secret: Secret) -> Secret:
            environment[name] = environment.get(secret.env or "") or secret.read()
            return Secret(env=name)

        headers = {
            name: move_to_environment(f"LOADSTONE_HEADER_{number}", value) if isinstance(value, Secret) else value
            for number, (name, value) in enumerate(nodes.headers.items())
        }
        token = move_to_environment(_TOKEN, nodes.token) if nodes.token else None
        config = config.with_nodes(headers=headers, token=token, path=nodes.request_path())
        for agent in self._place("worker", count, min(1, self._cluster.cpus), 0, spread=True):
            for file in (nodes.tls.ca, nodes.tls.cert, nodes.tls.key, nodes.google_credentials):
                if isinstance(file, Path):
                    self._shipping.require(agent, file)
            # Our own nodes describe their model, so a worker needs none of its files.
            sections = {"dataset": config.dataset, "model": None if self._nodes else config.model}
            moved = {name: self._shipping.choice_on(agent, choice) for name, choice in sections.items()}
            agent.call("start_worker", environment)
            workers.append(RemoteWorker(agent, config.model_copy(update=moved)))
        return workers

    def watch_nodes(self) -> None:
        """Wait until a node is lost, and raise RunError for it."""
        while True:
            time.sleep(1)
            for agent in self._nodes:
                if ending := agent.call("node_ending"):
                    raise RunError(f"{agent.name} {ending}. See Ray's log on that host.")

    def close(self) -> None:
        with suppress(ray.exceptions.RayError):
            for group in self._groups:
                ray.util.remove_placement_group(group)
        if self._connected_here:
            ray.shutdown()

    def _place(self, role: str, count: int, cpus: float, gpus: float, *, spread: bool) -> list[RemoteAgent]:
        bundle = {"CPU": cpus} | ({"GPU": gpus} if gpus else {})
        wanted = counted(count, role)
        _check_capacity(wanted, count, bundle)
        group = ray.util.placement_group([bundle] * count, "SPREAD" if spread else "PACK")
        self._groups.append(group)
        if not group.wait(_PLACING_SECONDS):
            raise RunError(
                f"the cluster is too busy for {wanted} with {_amounts(bundle)} each: "
                f"{_amounts(ray.available_resources())} are free. Wait, or ask for less."
            )
        self._note(f"Starting {wanted} on the cluster.")
        actor_class, agents = ray.remote(Agent), []
        for number in range(count):
            strategy = PlacementGroupSchedulingStrategy(group, number)
            actor = actor_class.options(num_cpus=cpus, num_gpus=gpus, scheduling_strategy=strategy).remote()
            agents.append(RemoteAgent(actor, f"{role}-{number + 1}"))
        for agent in agents:
            agent.identify()
        return agents


def _check_capacity(wanted: str, count: int, bundle: dict[str, float]) -> None:
    """Refuse a cluster that could not hold this many bundles even when idle."""
    hosts = sorted((host for host in ray.nodes() if host["Alive"]), key=lambda host: host["NodeManagerAddress"])
    if sum(_bundles_that_fit(bundle, host["Resources"]) for host in hosts) < count:
        there = "; ".join(f"{host['NodeManagerAddress']} has {_amounts(host['Resources'])}" for host in hosts)
        raise InputError(
            f"the cluster is too small for {wanted} with {_amounts(bundle)} each: {there}. Ask for less, or add hosts."
        )


def _bundles_that_fit(bundle: dict[str, float], resources: dict[str, float]) -> int:
    # The margin keeps a division such as 0.3 / 0.1 from rounding down.
    return min(int(resources.get(kind, 0) / needed + 1e-9) for kind, needed in bundle.items())


def _amounts(resources: dict[str, float]) -> str:
    return " and ".join(f"{resources.get(kind, 0):g} {kind}s" for kind in ("CPU", "GPU"))


def _connect(address: str) -> None:
    remedy = "Start Ray there with `ray start --head`, or correct cluster.address."
    host, _, port = address.rpartition("//")[2].rpartition(":")
    if address != "auto" and not (host and port.isdecimal() and int(port) < 65536):
        raise InputError(f"cluster.address: '{address}' is not an address. Write host:port, or auto.")
    on_main_thread = threading.current_thread() is threading.main_thread()
    our_handler = signal.getsignal(signal.SIGTERM)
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
        if on_main_thread:
            signal.signal(signal.SIGTERM, our_handler)
