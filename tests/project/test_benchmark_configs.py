"""The recommender benchmark calls the private config loader, and must keep up with it."""

import recommender


def test_the_recommender_benchmark_asks_for_offline_on_the_cpu():
    config = recommender._config(**{"engine.instances": 2})
    assert list(config["scenarios"]) == ["Offline"]
    assert (config["model"]["device"], config["engine"]["instances"]) == ("cpu", 2)
