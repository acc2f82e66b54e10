"""A damaged file of a result is named, and a damaged cache entry is built again."""

import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import loadstone
from loadstone import InputError
from loadstone.store.saved import read_records
from loadstone_datasets.imagenet.listing import Entry
from loadstone_datasets.imagenet.store import PixelStore
from loadstone_datasets.recommendation.criteo_rows import read_rows
from support.runs import FORMAT_1, saved_records

RECORDS = Path("out/SingleStream/performance/queries.npz")
DAMAGE = {
    "cut": lambda file: file.write_bytes(file.read_bytes()[: file.stat().st_size // 2]),
    "emptied": lambda file: file.write_bytes(b""),
    "overwritten": lambda file: file.write_bytes(file.read_bytes()[:60] + bytes(8 * [255]) + file.read_bytes()[68:]),
    "removed": Path.unlink,
}


@pytest.fixture
def saved():
    shutil.copytree(FORMAT_1, "out")


@pytest.fixture
def cache(monkeypatch):
    monkeypatch.setenv("LOADSTONE_CACHE", "cache")
    return Path("cache")


def assert_named(file, cause=""):
    for command in (lambda: loadstone.report("out", csv=True), lambda: loadstone.compare(FORMAT_1, "out")):
        with pytest.raises(InputError, match=f"{file} cannot be read.*{cause}"):
            command()


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("file", [RECORDS, RECORDS.with_name("result.json")], ids=lambda file: file.name)
def test_a_damaged_file_of_a_trial_is_named(saved, file, damage):
    DAMAGE[damage](file)
    assert_named(file)


@pytest.mark.parametrize("content", [b"", b"[]", b"null", b"\xff\x00"], ids=range(4))
@pytest.mark.parametrize("name", ["summary.json", "system.json", "config.yaml"])
def test_a_damaged_file_at_the_top_is_named(saved, name, content):
    Path("out", name).write_bytes(content)
    assert_named(name)


def test_a_folder_with_a_damaged_summary_is_replaced_only_when_asked(saved):
    Path("out/summary.json").write_text("{")
    with pytest.raises(InputError, match=r"summary\.json is damaged"):
        loadstone.compare(FORMAT_1, FORMAT_1, out="out")
    loadstone.compare(FORMAT_1, FORMAT_1, out="out", overwrite=True)
    assert not RECORDS.exists()


@pytest.mark.parametrize(
    "change",
    [None, lambda column: column[1:], lambda column: column.astype(str), lambda column: column[None], np.sum],
    ids=["missing", "short", "text", "two axes", "no axis"],
)
def test_each_malformed_column_is_named(saved, change):
    whole = saved_records("SingleStream")
    for name, column in whole.items():
        others = {other: whole[other] for other in whole if other != name}
        np.savez(RECORDS, **others, **({name: change(column)} if change else {}))
        assert_named(RECORDS, f"'{name}'")


def test_a_status_that_is_none_is_named(saved):
    np.savez(RECORDS, **saved_records("SingleStream") | {"status": np.full(64, 99)})
    assert_named(RECORDS, "'status'")


def test_records_with_bytes_overwritten_anywhere_are_refused_or_right(saved):
    whole, content, generator = saved_records("SingleStream"), RECORDS.read_bytes(), random.Random(0)
    refused = 0
    for start in range(0, len(content) - 8, 23):
        RECORDS.write_bytes(content[:start] + generator.randbytes(8) + content[start + 8 :])
        try:
            np.testing.assert_equal(read_records(RECORDS.parent), whole)
        except InputError:
            refused += 1
    assert refused > 100


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("victim", ["kind/*/deep/file", "kind/*.json"])
def test_a_damaged_cache_entry_is_built_again_once(cache, victim, damage):
    builds = []

    def build(folder):
        builds.append(folder)
        (folder / "deep").mkdir()
        (folder / "deep/file").write_bytes(bytes(range(200)))

    loadstone.cached("kind", 1, build)
    (file,) = cache.glob(victim)
    DAMAGE[damage](file)
    for _ in range(2):
        assert (loadstone.cached("kind", 1, build) / "deep/file").read_bytes() == bytes(range(200))
    assert len(builds) == 2


def test_criteo_rows_cut_at_a_whole_row_are_read_again(cache):
    Path("day").write_text("".join("\t".join(["1", *["2"] * 13, *["a"] * 26]) + "\n" for _ in range(50)))
    read_rows(Path("day"), "digest", "all", None, pytest.fail)
    (rows,) = cache.glob("criteo/*/rows")
    rows.write_bytes(rows.read_bytes()[:3140])
    assert len(read_rows(Path("day"), "digest", "all", None, pytest.fail)) == 50


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_image_is_decoded_again(cache, damage):
    Image.new("RGB", (300, 300), (1, 2, 3)).save("a.png")
    entries = [Entry(Path("a.png"), "a.png", 0, "")]
    PixelStore(entries, loadstone.ImageRecipe())
    (pixels,) = cache.glob("images/*/*")
    DAMAGE[damage](pixels)
    assert (PixelStore(entries, loadstone.ImageRecipe()).pixels(0) == (1, 2, 3)).all()
