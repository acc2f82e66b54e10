"""Lists the scenarios, each with the traits that other code asks about in place of its name."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Scenario:
    name: str
    # Every sample is issued at the start. Throughput is then the score, and a latency is only a place in the queue.
    all_at_once: bool = False
    # A query is issued when the last one has been answered.
    closed_loop: bool = False
    # The load is chosen, and does not follow from the scenario alone.
    chosen_load: bool = False
    # A query holds several samples, and its latency is that of the slowest.
    grouped: bool = False
    # Our own driver issues the queries, and LoadGen takes no part.
    paced: bool = False
    # The config key whose value LoadGen sizes its schedule by.
    pace_key: str = ""

    def __str__(self) -> str:
        return self.name


OFFLINE = Scenario("Offline", all_at_once=True, pace_key="expected_qps")
SINGLE_STREAM = Scenario("SingleStream", closed_loop=True, pace_key="expected_latency")
MULTI_STREAM = Scenario("MultiStream", closed_loop=True, grouped=True, pace_key="expected_latency")
SERVER = Scenario("Server", chosen_load=True, pace_key="qps")
SWEEP = Scenario("Sweep", chosen_load=True, paced=True)

LOADGEN_SCENARIOS = (OFFLINE, SINGLE_STREAM, MULTI_STREAM, SERVER)
_BY_NAME = {scenario.name: scenario for scenario in (*LOADGEN_SCENARIOS, SWEEP)}


def scenario_named(name: str) -> Scenario:
    """Find the scenario of a saved result or log. One that this version does not know has no traits."""
    return _BY_NAME.get(name) or Scenario(name)
