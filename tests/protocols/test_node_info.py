"""A node's engine settings cross the wire, and reach results, as the same JSON."""

import json

import pytest

from loadstone.protocols.node_info import NodeInfo

LOADING = {"name": "n", "ready": False, "model": "m", "queue_limit": 1, "max_connections": 1, "system": {}}


@pytest.mark.parametrize(
    "engine",
    [
        {},
        {"instances": 2, "threads": 3, "max_batch": "sample", "max_wait_ms": 0.0},
        {"instances": 1, "threads": 1, "max_batch": 8, "max_wait_ms": 0.7, "offload_above": 0},
    ],
)
def test_the_engine_is_written_as_it_was_read(engine):
    info = NodeInfo.model_validate_json(json.dumps(LOADING | {"engine": engine}))
    assert json.dumps(json.loads(info.model_dump_json())["engine"]) == json.dumps(engine)
    assert info.engine.instances == engine["instances"] if engine else info.engine is None
