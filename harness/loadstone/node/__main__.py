"""Runs a node that the supervisor started, and sends back its URL or the reason why it cannot serve."""

import logging
import os
import sys
from multiprocessing.connection import Connection

from loadstone.node.launch import Launch
from loadstone.node.server import serve_node
from loadstone.sdk.errors import LoadstoneError
from loadstone.toolkit.processes import follow_parent


def main() -> None:
    follow_parent()
    logging.basicConfig(format="node: %(message)s")
    connection: Connection[str | LoadstoneError, Launch] = Connection(int(sys.argv[1]))
    launch = connection.recv()
    if launch.cpus:
        os.sched_setaffinity(0, launch.cpus)
    try:
        serve_node(launch.config, connection.send, launch.cores, launch.memory)
    except LoadstoneError as error:
        connection.send(error)


if __name__ == "__main__":
    main()
