import gzip
import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics

import loadstone
from loadstone import InputError, Table
from loadstone_datasets.recommendation.base import auc, log_loss
from loadstone_datasets.recommendation.ids import draw_ids, zipf_ranks
from loadstone_datasets.recommendation.sizes import Sizes
from support.recommendation import DIN, DLRM, NCF, ROW, opened
from support.runs import ROOT

CRITEO_NAMES = ["Label", *(f"I{number}" for number in range(1, 14)), *(f"C{number}" for number in range(1, 27))]


@given(st.lists(st.tuples(st.integers(0, 10), st.booleans())))
def test_auc_and_log_loss_equal_scikit_learns(pairs):
    tenths, labels = np.array([(3, 0), (5, 1), *pairs], np.float32).T
    assert auc(tenths / 10, labels) == pytest.approx(metrics.roc_auc_score(labels, tenths / 10))
    assert log_loss(tenths / 10, labels) == pytest.approx(metrics.log_loss(labels, tenths / 10), rel=1e-5)


@pytest.mark.parametrize("exponent", [0.6, 1, 1.05, 2])
def test_zipf_follows_its_law(exponent):
    ranks = zipf_ranks(np.random.default_rng(0), np.full(50_000, 20), exponent)
    expected = stats.zipfian(exponent, 20).pmf(np.arange(1, 21)) * len(ranks)
    assert stats.chisquare(np.bincount(ranks)[1:], expected).pvalue > 0.001


@pytest.mark.parametrize("exponent", [None, 1.05])
def test_ids_are_fresh_for_each_item_and_within_their_tables(exponent):
    ids = draw_ids(np.random.default_rng(0), [Table(10**6, 8), Table(3)], (500, 9), exponent)
    assert len(np.unique(ids, axis=0)) == 500
    assert ids.min() >= 0 and ids.max() < 10**6 and set(ids[:, 8]) == {0, 1, 2}


def test_sizes_follow_their_laws():
    normal, lognormal = Sizes(law="normal", mean=256, deviation=32).draw(9999, 0), Sizes().draw(9999, 0)
    assert (normal.mean(), normal.std()) == pytest.approx((256, 32), rel=0.02)
    assert (np.log(lognormal).mean(), np.log(lognormal).std()) == pytest.approx((5.1, 0.2), rel=0.02)
    Path("sizes.csv").write_text("items\r\n5\r\n\r\n700\r\n", "utf-8-sig")
    assert set(Sizes(law="file", path="sizes.csv").draw(99, 0)) == {5, 700}
    Path("sizes.csv").write_text("5\n0\n")
    with pytest.raises(InputError, match=r"sizes\.csv:2: '0' is not a size"):
        Sizes(law="file", path="sizes.csv").draw(1, 0)


@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: f"Clicks, by day\n\n{text}".encode(),
        lambda text: gzip.compress(text.encode()),
        lambda text: text.replace("\n", "\r\n\r\n").encode("utf-16"),
    ],
)
def test_criteo_rows_become_samples_with_mlperfs_reply(save):
    data = opened(DLRM, save(f"{ROW}\n0{ROW[1:]}\n{ROW}\n"), kind="criteo", items=2)
    sample = data.sample(0)
    assert (len(data), sample["sparse"].shape) == (2, (2, 52))
    np.testing.assert_allclose(sample["dense"][0, :3], [np.log(4), 0, 0])
    assert data.reply(0, {"probability": np.array([[0.25], [0.5]])}) == np.array([0.25, 1, 0.5, 0], "<f4").tobytes()
    assert data.metrics == ("agreement",)


def test_movielens_holds_out_each_users_latest_film():
    ratings = "userId,movieId,rating,timestamp\n7,10,4.0,200\n7,30,3.5,100\n9,20,5,1\n9,40,1,2\n"
    data = opened(NCF, ratings, kind="movielens", negatives=20)
    films = data.sample(0)["item"].ravel()
    assert (films[0], set(films[1:]), data.labels(0).sum()) == (0, {1, 3}, 1)
    assert opened(NCF, ratings, kind="movielens", split="train").sample(0)["item"][0] == 2


@pytest.mark.parametrize("separator", ["::", "\t", ";", "  ", '","'])
def test_movielens_ratings_with_other_separators(separator):
    rows = [separator.join(row.split()) for row in ["user film stars time", "7 10 4 200", "7 30 3.5 100", "9 20 5 1"]]
    ratings = "\n".join(f'"{row}"' if '"' in row else row for row in rows)
    assert opened(NCF, ratings, kind="movielens", split="train").sample(0)["item"][0] == 2


@pytest.mark.parametrize("form", ['"{},{},{},{}"', '{}, "{}", "{}", "{}"', "{}::{}::{}::{},,"])
def test_movielens_ratings_that_a_spreadsheet_saved_again(form):
    ratings = "\n".join(form.format(*row.split()) for row in ["7 10 4 200", "7 30 3.5 100", "9 20 5 1"])
    assert opened(NCF, ratings, kind="movielens", split="train").sample(0)["item"][0] == 2


def test_movielens_says_that_it_left_out_a_row_of_totals(caplog):
    opened(
        NCF, "user,movie,rating,timestamp\n" + "7,10,4,2\n" * 5 + "9,20,1,1\n,,21,11\n", kind="movielens", negatives=1
    )
    assert "taken for its totals" in caplog.text


def listed(sample):
    return {name: array.tolist() for name, array in sample.items()}


@settings(max_examples=10)
@given(st.permutations(range(41)), st.sampled_from(",;\t"), st.sampled_from(["", "Clicks, by day\n\n"]))
def test_criteos_columns_are_found_by_name(order, separator, title):
    cells = ["1", *map(str, range(13)), *(f"{number:08x}" for number in range(26))]
    clean = opened(DLRM, "\t".join(cells), kind="criteo")
    rows = [separator.join(row[position] for position in order) for row in ([*CRITEO_NAMES, "Id"], [*cells, "77"])]
    data = opened(DLRM, title + "\n".join(rows), kind="criteo")
    assert (listed(data.sample(0)), data.labels(0).tolist()) == (listed(clean.sample(0)), [1])


@pytest.mark.parametrize(
    ("model", "kind", "rows"),
    [
        (DLRM, "criteo", [CRITEO_NAMES, ROW.replace("3", "3.5", 1).split("\t")]),
        (DIN, "behaviour", [["items", "categories", "item", "category", "label"], ["4 5", "1 2", "6", "3", "0"]]),
    ],
)
def test_click_files_as_a_spreadsheet_saves_them(model, kind, rows, caplog):
    clean = listed(opened(model, "\n".join(map("\t".join, rows)), kind=kind, split="all").sample(0))
    header, row = (";".join(cells).replace(".", ",") for cells in rows)
    content = f"sep=;\nClicks, by day;;\nExported;2024-01-01\n;;\n{header}\n;;\n{row}\nTotal;;3\n"
    # Criteo's second reading is from the cache.
    for _ in range(2):
        caplog.clear()
        data = opened(model, content, kind=kind, split="all")
        assert (len(data), listed(data.sample(0))) == (1, clean)
        assert "taken for its totals" in caplog.text


@settings(max_examples=20)
@given(st.permutations(range(5)), st.sampled_from([",", ";", "\t", "::"]))
def test_movielens_columns_are_found_by_name(order, separator):
    rows = ["userId movieId rating timestamp tag", "7 10 4 200 a", "7 30 3.5 100 b", "9 20 5 1 c"]
    ratings = "\n".join(separator.join(row.split()[position] for position in order) for row in rows)
    assert opened(NCF, ratings, kind="movielens", split="train").sample(0)["item"][0] == 2


@pytest.mark.parametrize(
    "content",
    [
        "4 5,1 2,6,3,0\n7,1,8,2,1\n",
        "Clicks;;;;\n4 5;1 2;6.0;3.0;0.0\n7;1;8.0;2.0;1.0\n",
        "4 5\t1 2\t6\t3\t0\n7\t1\t8\t2\t1\n",
        '"4,5","1,2",6,3,0,\n,,,,,\n7,1,8,2,1,\n',
        "Label,item,category,items,categories\n0,6,3,4 5,1 2\n1,8,2,7,1\n",
    ],
)
def test_labelled_histories_with_other_separators(content):
    data = opened(DIN, content, kind="behaviour", split="all")
    assert listed(data.sample(0)) == {"history": [[[4, 1], [5, 2]]], "candidate": [[6, 3]]}
    assert (len(data), data.labels(0).tolist()) == (2, [False])


def test_commas_may_also_part_a_users_items():
    assert opened(DIN, "1,5,4,3,1\n2,7,8,9,6\n", kind="behaviour").sample(1)["history"].tolist() == [[[8, 0], [9, 0]]]


def test_a_history_ends_before_its_candidate():
    Path("data_item2attributes.json").write_text('{"3": [1, 4]}')
    data = opened(DIN, "1 5 4 3 9\n2 7 8\n", kind="behaviour", negatives=30)
    assert data.sample(0)["history"].tolist() == [[[4, 0], [3, 4]]]
    assert data.sample(0)["candidate"][0, 0] == 9 and set(data.sample(0)["candidate"][1:, 0]) == {7, 8}
    assert data.sample(1)["history"].tolist() == [[[7, 0], [-1, -1]]]


@pytest.mark.parametrize(
    ("model", "kind", "content", "fault"),
    [
        (DLRM, "criteo", f"{ROW}\n{ROW[:-1]}\n", "data:2: the row has 39 fields"),
        (DLRM, "criteo", f"#DIV/0!{ROW[1:]}\n{ROW}", "data:1: the label is '#DIV/0!'"),
        (DLRM, "criteo", ROW.replace("3", "x", 1), "data:1: 'x' in field 2"),
        (DLRM, "criteo", gzip.compress(ROW.encode())[:-9], "not a whole gzip file"),
        (NCF, "criteo", ROW, "describes no such tables"),
        (NCF, "movielens", "1,2,3,4\n1,two,3,4\n", "data:2: '2' is 'two', which is not a number"),
        (NCF, "movielens", "1,2,3,4\nuser2,2,3,4\n", "data:2: '1' is 'user2'"),
        (NCF, "movielens", "1,2,978300760,4\n", "data:1: the third cell is no rating"),
        (NCF, "movielens", "user,rating,film,when\n1,2,3,4\n", "data:2: cannot read the columns"),
        (DLRM, "criteo", ",".join(["Id", *CRITEO_NAMES[1:]]), "data:1: the header has no `label`"),
        (DLRM, "criteo", ROW.replace("3", "1.732", 1), "data:1: the point in '1.732' may stand between thousands"),
        (DIN, "behaviour", "user,item,rating\n1,2,3\n", "data:1: cannot read"),
        (DIN, "behaviour", "1 2,1 1,3,1\n", "data:1: cannot read"),
        (NCF, "movielens", "1,2,3,4\n2,2,3,4\n3,2,3,4\n", "Raise model.users"),
        (DIN, "behaviour", "1 5 4\n2 7\n", "data:2: the history is empty"),
        (DIN, "behaviour", "1 2;1 1;20;1;0\n", "data:1: the id 20 is outside"),
    ],
    ids=range(16),
)
def test_a_malformed_file_is_named_with_its_line(model, kind, content, fault):
    with pytest.raises(InputError, match=fault):
        opened(model, content, kind=kind)


@pytest.mark.full
@pytest.mark.parametrize(
    ("kind", "data", "floor"),
    [
        ("dlrm", "criteo/kaggle-train-sample.tsv", 73),
        ("wide-deep", "criteo/kaggle-train-sample.tsv", 72),
        ("mt-wide-deep", "criteo/kaggle-train-sample.tsv", 72),
        ("ncf", "movielens/ml-latest-small", 70),
        ("din", "amazon/Beauty.txt", 60),
        ("dien", "amazon/Beauty.txt", 60),
    ],
)
def test_a_trained_model_scores_on_held_out_rows(real_data, kind, data, floor):
    config = runpy.run_path(str(ROOT / "scripts/train.py"))["train"](kind, real_data / data, Path("trained"))
    (result,) = loadstone.run(config, mode="accuracy", out="out").results
    log = json.loads(Path("out/Offline/accuracy/mlperf_log_accuracy.json").read_text())
    scores, labels = np.frombuffer(bytes.fromhex("".join(entry["data"] for entry in log)), "<f4").reshape(-1, 2).T
    assert result.accuracy["auc"] == pytest.approx(100 * metrics.roc_auc_score(labels, scores))
    assert result.accuracy["auc"] >= floor
