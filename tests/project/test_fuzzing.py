"""A seeded, short run of what `scripts/fuzz` does at length."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.fuzz_targets import TARGETS
from support.mangling import EDITS, mangled


@pytest.mark.parametrize("name", TARGETS)
def test_the_first_inputs(name):
    target, seeds = TARGETS[name]
    for seed in seeds():
        target(seed)


@pytest.mark.parametrize("name", TARGETS)
@settings(max_examples=200)
@given(st.integers(0, 100), EDITS)
def test_mangled_inputs(name, choice, edits):
    target, seeds = TARGETS[name]
    first = seeds()
    target(mangled(first[choice % len(first)], edits))
