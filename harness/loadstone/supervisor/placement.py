"""Starts whatever nodes and workers a command needs, here or on a cluster, and ends them however it ends."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from loadstone.config.schema import Config
from loadstone.machine.resources import available_memory, core_count, core_groups
from loadstone.machine.system import describe_gpus
from loadstone.supervisor.node_process import NodeProcess, node_config
from loadstone.supervisor.progress import Progress
from loadstone.supervisor.worker_group import Worker
from loadstone.supervisor.worker_process import WorkerProcess


@contextmanager
def placed(config: Config, progress: Progress, *, sweeping: bool) -> Iterator[tuple[Config, list[Worker]]]:
    """Gives the config with the started nodes' URLs, and the workers."""
    count, environment = config.sweep.workers if sweeping else 1, dict[str, str]()
    with ExitStack() as stack:
        workers: list[Worker] = []
        if cluster := config.cluster:
            from loadstone.supervisor.cluster.ray_cluster import RayCluster

            site = stack.enter_context(closing(RayCluster(cluster, progress.note)))
            if not config.nodes.urls:
                config, environment = site.start_nodes(config)
            if sweeping and cluster.place_workers:
                workers += site.start_workers(count, config, environment)
        elif config.nodes.local:
            config = config.with_nodes(urls=_start_local_nodes(config, config.nodes.local, progress, stack))
        while len(workers) < count:
            workers.append(stack.enter_context(closing(WorkerProcess(environment))))
        yield config, workers


def _start_local_nodes(config: Config, count: int, progress: Progress, stack: ExitStack) -> list[str]:
    progress.note(f"Starting {count} local node{'s' * (count > 1)}.")
    groups, gpus, nodes = core_groups(count), _gpus(config), []
    cores, memory = max(1, core_count() // count), available_memory() // count
    for number in range(count):
        environment = {"CUDA_VISIBLE_DEVICES": gpus[number % len(gpus)]} if gpus else {}
        own = node_config(config, f"local-{number + 1}", "127.0.0.1", config.nodes.token)
        nodes.append(
            stack.enter_context(
                closing(NodeProcess(own, cores, memory, groups[number] if groups else None, environment))
            )
        )
    return [node.url() for node in nodes]


def _gpus(config: Config) -> list[str]:
    """The GPUs to deal out, one to a node. None if the model asks for a particular one."""
    if config.model is None or ":" in str(config.model.written.get("device")):
        return []
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [gpu for gpu in visible.split(",") if gpu]
    return [gpu["uuid"] for gpu in describe_gpus()]
