"""Runs `serve` on a cluster: starts the nodes, logs their URLs and watches them."""

import logging
from contextlib import closing

from loadstone.config.schema import Config
from loadstone.sdk.errors import InputError


def serve_cluster(config: Config) -> None:
    assert config.cluster is not None
    if not config.serve.token:
        raise InputError(
            "nodes on a cluster are open to its network. Set serve.token, and the same in clients' nodes.token."
        )
    from loadstone.supervisor.cluster.ray_cluster import RayCluster

    log = logging.getLogger("loadstone")
    with closing(RayCluster(config.cluster, log.info)) as cluster:
        started, _ = cluster.start_nodes(config, config.serve.token)
        log.info("Ready at %s", " ".join(started.nodes.urls))
        cluster.watch_nodes()
