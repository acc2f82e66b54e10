"""Hostile and mangled inputs are refused quickly, in little memory, and never with a traceback."""

import gzip
import os
import resource
import struct
import zlib
from contextlib import nullcontext, suppress
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
import soundfile
from hypothesis import given, settings

from loadstone import InputError
from loadstone.config.loading import Flags, load_run_config
from loadstone.config.user_conf import read_user_conf
from loadstone.procedures.traces import read_trace
from support.mangling import EDITS, mangled
from support.recommendation import DIN, DLRM, NCF, ROW, opened
from support.runs import cli, synthetic, write_config
from support.tfrecords import masked_crc


def png_header(side):
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0), b"IDAT"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )


def aliases():
    return "\n".join(
        ["a0: &a0 [1, 1]", *(f"a{level}: &a{level} [{f'*a{level - 1}, ' * 9}1]" for level in range(1, 20))]
    ).encode()


HOSTILE = {
    "aliases": (None, aliases, "100,000 values"),
    "config size": (None, lambda: b"#" * 2_000_000, "over 1 MiB"),
    "nesting": ({"kind": "jsonl"}, lambda: b'{"x": ' + b"[" * 100_000, "too deep"),
    "line": ({"kind": "jsonl"}, lambda: gzip.compress(b"1" * (1 << 20)) * 4000, "over 256 MiB"),
    "image": ({"kind": "imagenet", "preprocess": "mlperf-pytorch"}, lambda: png_header(60_000), "cannot be decoded"),
    "record": (
        {"kind": "tfrecord"},
        lambda: (length := struct.pack("<Q", 2**40)) + masked_crc(length),
        "a record may have",
    ),
}


def cap():
    resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))


@pytest.mark.parametrize("name", HOSTILE)
def test_an_input_past_its_limit_is_refused_under_a_cap(name, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    dataset, content, words = HOSTILE[name]
    Path("input").write_bytes(content())
    done = cli(
        "run", write_config(synthetic(dataset={**dataset, "path": "input"})) if dataset else "input", preexec_fn=cap
    )
    assert done.returncode == 2 and words in done.stderr


def sparse(head):
    def write(path):
        path.write_bytes(head * 100)
        os.truncate(path, 3 << 30)

    return write


def packed(line):
    return lambda path: path.write_bytes(gzip.compress(line * ((1 << 20) // len(line))) * 4000)


def parquet_of_one_long_value(path):
    column = pyarrow.DictionaryArray.from_arrays(np.zeros(100_000, "i4"), ["a" * 100_000])
    pyarrow.parquet.write_table(pyarrow.table({"text": column}), path, store_schema=False)


def silence(seconds, rate):
    def write(path):
        soundfile.write("silence.flac", np.zeros(seconds * rate, "i2"), rate)
        path.write_text("audio\nsilence.flac\n")

    return write


TRACE = b'{"timestamp": 0, "input_length": 9, "output_length": 9}\n'
LLM = "--set=model=synthetic-llm"
HALF_OF_MEMORY = "input has 3.22 GB and is read whole, but only 2.15 GB of memory is free"
TOO_LARGE = {
    "table": ([], sparse(b"1,2\n"), HALF_OF_MEMORY),
    "packed table": ([], packed(b"1,2\n"), "input does not fit in memory"),
    "parquet": ([], parquet_of_one_long_value, "input does not fit in memory"),
    "prompts": ([LLM, "--set=dataset.kind=prompts"], sparse(b"a prompt\n"), HALF_OF_MEMORY),
    "packed prompts": ([LLM, "--set=dataset.kind=prompts"], packed(b"a" * 99_999 + b"\n"), "does not fit in memory"),
    "trace": ([LLM, "--set=dataset.kind=prompts"], sparse(TRACE), HALF_OF_MEMORY),
    "arrivals": (["--timestamps=input"], sparse(b"1.5\n"), HALF_OF_MEMORY),
    "instances": (["--set=dataset.kind=coco"], sparse(b"{"), HALF_OF_MEMORY),
    "long sound": (["--set=dataset.sample_rate=10"], silence(25 * 3600, 10), "over 24 hours"),
    "large sound": (["--set=dataset.sample_rate=16000"], silence(6 * 3600, 10), "1 GiB"),
}


@pytest.mark.parametrize("name", TOO_LARGE)
def test_data_that_is_too_large_is_refused_under_a_cap(name, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    flags, write, words = TOO_LARGE[name]
    write(Path("input"))
    config = {"model": "synthetic"} | ({} if name == "arrivals" else {"dataset": {"kind": "table", "path": "input"}})
    done = cli("sweep", write_config(config), "--requests=2", *flags, preexec_fn=cap)
    assert done.returncode == 2 and words in done.stderr, done.stderr


def first_sample(model, kind):
    return lambda file: opened(model, kind=kind, path=file).sample(0)


READERS = {
    "config": (
        lambda file: load_run_config(file, Flags()),
        "model: {kind: synthetic, latency: 1ms}\nnodes: {urls: [a:1]}\nsweep: {qps: '1,9'}\n",
    ),
    "user.conf": (lambda file: read_user_conf(file, "bert", ["Server"]), "*.Server.target_qps = 5\n# note\n"),
    "timestamps": (read_trace, "time\n1767225601.5\n2026-01-01T00:00:00Z\n"),
    "jsonl": (first_sample("synthetic", "jsonl"), '{"x": [[1, 2.5]], "s": {"b64": "YQ=="}, "label": 1}\n'),
    "input data": (first_sample("synthetic", "jsonl"), '{"data": [\n{"x": {"content": [1, 2], "shape": [2]}}]}'),
    "csv": (first_sample("synthetic", "table"), 'Title\nx;s;v;label\n1,5;"a\nb";[1];0\n2;c;[2];1\n'),
    "json table": (first_sample("synthetic", "table"), '{"x": [1, 2.5], "s": "a", "label": 1}\n' * 2),
    "criteo": (first_sample(DLRM, "criteo"), ROW),
    "movielens": (first_sample(NCF, "movielens"), "1,2,3.5,4\n1,3,3,5\n"),
    "behaviour": (first_sample(DIN, "behaviour"), "1 2;1 1;3;1;0\n1 5 4 3\n"),
}


@pytest.mark.parametrize("name", READERS)
@settings(max_examples=60)
@given(EDITS)
def test_a_mangled_file_is_read_or_refused(name, edits):
    read, text = READERS[name]
    Path("mangled").write_bytes(mangled(text.encode(), edits))
    with suppress(InputError) if edits else nullcontext():
        assert read(Path("mangled")) is not None
