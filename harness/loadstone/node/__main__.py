"""A node started by `nodes.local`. It gets its config from the supervisor, and answers with its URL."""

import logging
import os
import sys
from multiprocessing.connection import Connection
from typing import Any

from loadstone.node.server import serve_node
from loadstone.sdk.errors import LoadstoneError
from loadstone.toolkit.processes import follow_parent


def main() -> None:
    follow_parent()
    logging.basicConfig(format="node: %(message)s")
    connection: Connection[Any, Any] = Connection(int(sys.argv[1]))
    config, cores, memory, cpus = connection.recv()
    if cpus:
        os.sched_setaffinity(0, cpus)
    try:
        serve_node(config, connection.send, cores, memory)
    except LoadstoneError as error:
        connection.send(error)


if __name__ == "__main__":
    main()
