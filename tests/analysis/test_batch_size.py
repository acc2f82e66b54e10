"""The mean batch size is an average over batches, and not over samples."""

import numpy as np

from loadstone.analysis.server_times import mean_batch
from loadstone.trial.fault import UNKNOWN, Status
from loadstone.trial.messages import ServerTotals


def records(items, batches, failed=()):
    status = [Status.TIMEOUT if row in failed else Status.OK for row in range(len(items))]
    return {"items": np.array(items), "batch": np.array(batches), "status": np.array(status)}


def test_samples_that_shared_a_batch_count_it_once():
    # One batch of 1 + 1 + 2 items, and one of a lone item.
    assert mean_batch(records([1, 1, 2, 1, 1], [4, 4, 4, 1, UNKNOWN], failed=[4]), None) == 2.5


def test_a_servers_own_count_is_used_and_nothing_is_made_up_without_one():
    unknown = records([1, 1], [UNKNOWN, UNKNOWN])
    assert mean_batch(unknown, ServerTotals(12, 0, 0, items=12, batches=3)) == 4
    assert mean_batch(unknown, ServerTotals(12, 0, 0)) is None
