"""Starts whatever nodes and workers a command needs, here or on a cluster, and ends them however it ends."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import NamedTuple

from loadstone.config.choice import Choice
from loadstone.config.schema import Config
from loadstone.machine.resources import available_memory, core_count, core_groups
from loadstone.machine.system import describe_gpus
from loadstone.node.launch import Launch
from loadstone.sdk.units import counted
from loadstone.supervisor.managed.discreet_worker import DiscreetWorker
from loadstone.supervisor.managed.server import ServerProcess
from loadstone.supervisor.node_process import NodeProcess, node_config
from loadstone.supervisor.progress import Progress
from loadstone.supervisor.worker_group import Worker
from loadstone.supervisor.worker_process import WorkerProcess


class Placement(NamedTuple):
    # With the URLs of whatever was started.
    config: Config
    workers: list[Worker]
    server: ServerProcess | None


@contextmanager
def placed(config: Config, progress: Progress, *, sweeping: bool) -> Iterator[Placement]:
    count = config.sweep.workers if sweeping else 1
    environment: dict[str, str] = {}
    server = None
    with ExitStack() as stack:
        workers: list[Worker] = []
        if cluster := config.cluster:
            from loadstone.supervisor.cluster.ray_cluster import RayCluster

            ray_cluster = stack.enter_context(closing(RayCluster(cluster, progress.note)))
            if not config.nodes.urls:
                config, environment = ray_cluster.start_nodes(config)
            if sweeping and cluster.place_workers:
                workers += ray_cluster.start_workers(count, config, environment)
        elif config.nodes.local:
            config = config.with_nodes(urls=_start_local_nodes(config, config.nodes.local, progress, stack))
        elif config.nodes.command:
            server = stack.enter_context(closing(ServerProcess(config.nodes, progress)))
            config = config.with_nodes(urls=[server.await_ready(telemetry=config.telemetry)])
        kind = DiscreetWorker if server else WorkerProcess
        while len(workers) < count:
            workers.append(stack.enter_context(closing(kind(environment))))
        yield Placement(config, workers, server)


def _start_local_nodes(config: Config, count: int, progress: Progress, stack: ExitStack) -> list[str]:
    progress.note(f"Starting {counted(count, 'local node')}.")
    groups, gpus, nodes = core_groups(count), _gpus_to_deal(config.model), []
    cores, memory = max(1, core_count() // count), available_memory(count)
    for number in range(count):
        environment = {"CUDA_VISIBLE_DEVICES": gpus[number % len(gpus)]} if gpus else {}
        own = node_config(config, f"local-{number + 1}", "127.0.0.1", config.nodes.token)
        launch = Launch(own, cores, memory, groups[number] if groups else None)
        nodes.append(stack.enter_context(closing(NodeProcess(launch, environment))))
    return [node.url() for node in nodes]


def _gpus_to_deal(model: Choice | None) -> list[str]:
    """List the GPUs to deal out, one to a node. There are none if the model asks for a particular one."""
    if model is None or ":" in str(model.written.get("device")):
        return []
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [gpu for gpu in visible.split(",") if gpu]
    return [gpu["uuid"] for gpu in describe_gpus()]
