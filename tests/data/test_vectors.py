"""Feature vectors and signals, from arrays, .npz files and tables."""

import numpy as np
import pytest
from sklearn.preprocessing import StandardScaler

from fewshot_jax.data import from_features, load_dataset
from fewshot_jax.data.episodes import Episodes
from fewshot_jax.data.leaks import Seen, unseen
from fewshot_jax.data.loading import reader_for
from fewshot_jax.data.sampling import Fixed, Variable
from fewshot_jax.targets import Reals
from tests.data.samples import refused

GROUPS, LABELS = np.divmod(np.random.default_rng(0).permutation(9 * 3 * 6) // 6, 3)
# A row's first two features give its group and its label away, so that a test can read them back.
INPUTS = np.column_stack([GROUPS, LABELS, np.arange(len(GROUPS)) / 4])


def identities(dataset, inputs):
    return np.rint(dataset.encoding.to_units(inputs)[..., :2]).astype(int)


def table(
    path, header=("patient", "label", "a", "b", "c"), delimiter=",", number=str, encoding="utf-8", before=""
):
    rows = [
        [f"p{group}", f"class {label}", *map(number, row.tolist())]
        for group, label, row in zip(GROUPS, LABELS, INPUTS, strict=True)
    ]
    path.write_text(before + "".join(delimiter.join(row) + "\n" for row in [header, *rows]), encoding)
    return path


def test_features_are_standardised_on_the_training_split_alone():
    dataset = from_features(INPUTS, 3 * GROUPS + LABELS)
    trained = np.isin(3 * GROUPS + LABELS, np.int32(dataset.class_names("train")))
    peer = StandardScaler().fit(INPUTS[trained])
    np.testing.assert_allclose([dataset.encoding.mean, dataset.encoding.scale], [peer.mean_, peer.scale_])
    assert repr(dataset) == "Dataset('arrays': 17 train / 5 val / 5 test classes; rows of 3)"


@pytest.mark.parametrize("shape", [Fixed(2, 2, 3), Variable(2, 3, 9, 2)])
def test_an_episode_stays_within_one_group_and_splits_share_none(shape):
    dataset, met = from_features(INPUTS, LABELS, groups=GROUPS), []
    for split in dataset.splits:
        tasks = Episodes(dataset, split, shape).tasks(0, 0, 60)
        for index in range(60):
            task = tasks.map_inputs(np.asarray)
            parts = [
                (part.inputs[index], part.targets[index], part.mask) for part in (task.support, task.query)
            ]
            found = [
                np.column_stack([identities(dataset, x), y])[... if mask is None else mask[index]]
                for x, y, mask in parts
            ]
            groups, labels, targets = np.concatenate(found).T
            assert len(set(groups)) == 1
            assert len(set(labels)) == len(set(targets)) == len(set(zip(labels, targets, strict=True)))
            met.append((groups[0], split))
    assert sorted(group for group, _ in set(met)) == list(range(9))


def test_a_group_does_without_its_rare_classes_and_says_so(log):
    kept = (LABELS < 2) | (np.arange(len(LABELS)) % 9 == 0)
    dataset = from_features(INPUTS[kept], LABELS[kept], groups=GROUPS[kept])
    queries = Episodes(dataset, "train", Fixed(2, 2, 3)).tasks(0, 0, 30).query.inputs
    assert set(identities(dataset, queries)[..., 1].ravel()) == {0, 1}
    assert "have under 5 examples and are left out" in log()
    with refused("need 3 classes, but the train split of arrays offers 2 in one group"):
        Episodes(dataset, "train", Fixed(3, 2, 3))


def test_a_group_that_a_run_has_seen_is_left_out_whatever_its_labels():
    first = from_features(INPUTS, LABELS, groups=GROUPS)
    later = from_features(INPUTS, LABELS + 10, groups=GROUPS, splits=["test"] * len(GROUPS))
    assert set(unseen(later, "test", Seen.of([first])).groups("test")) == set(first.groups("test"))


def test_signals_are_the_same_with_their_channels_first_or_last():
    signals = np.random.default_rng(0).normal([0, 50], [1, 9], (len(LABELS), 32, 2))
    last, first = (from_features(each, LABELS, groups=GROUPS) for each in (signals, signals.swapaxes(1, 2)))
    np.testing.assert_allclose(first.split("train").inputs, stored := last.split("train").inputs, atol=1e-6)
    np.testing.assert_allclose([stored.mean((0, 1)), stored.std((0, 1))], [[0, 0], [1, 1]], atol=1e-4)


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"delimiter": ";", "number": lambda x: str(x).replace(".", ","), "encoding": "utf-8-sig"},
        {"delimiter": "\t", "encoding": "utf-16", "before": "Ward 3\n\n"},
        {"header": ("Subject ID", "Class", "a", "value", "c")},
    ],
)
def test_a_table_gives_what_its_arrays_give(tmp_path, form):
    arrays = {
        "inputs": INPUTS,
        "labels": [f"class {each}" for each in LABELS],
        "groups": [f"p{each}" for each in GROUPS],
    }
    np.savez(tmp_path / "rows.npz", **arrays)
    found = {
        load_dataset(path).fingerprint
        for path in (table(tmp_path / "rows.csv", **form), tmp_path / "rows.npz")
    }
    assert found == {from_features(**arrays).fingerprint}


def test_row_numbers_and_text_are_no_features(tmp_path, log):
    rows = "".join(f"{n},{n},{n},2026-01-{n + 1},{n % 7},{n // 2}\n" for n in range(40))
    (tmp_path / "rows.csv").write_text(",id,sampleId,remark,width,target\n" + rows)
    assert load_dataset(tmp_path / "rows.csv").encoding.names == ("width",)
    assert "not features: 'id', 'sampleId', 'remark'" in log()


def test_another_tables_columns_are_matched_by_name(tmp_path):
    first = load_dataset(table(tmp_path / "first.csv"))
    swapped = load_dataset(
        table(tmp_path / "swapped.csv", ("patient", "label", "b", "a", "c")), first.encoding
    )
    ours, theirs = (identities(first, each.split("val").inputs) for each in (first, swapped))
    np.testing.assert_array_equal(ours, theirs[:, ::-1])
    with refused("no column of numbers headed 'c'"):
        load_dataset(table(tmp_path / "other.csv", ("patient", "label", "a", "b", "d")), first.encoding)


def test_a_table_of_real_targets_is_for_regression(tmp_path):
    (tmp_path / "rows.csv").write_text(
        "device,x,target\n" + "".join(f"{n % 8},{n},{n / 3}\n" for n in range(80))
    )
    assert isinstance(load_dataset(tmp_path / "rows.csv").target, Reals)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("label,x\na,1\nb,2\nc,n/a\n", "line 4 has 'n/a' under 'x'"),
        ("label,x\na,1\nb,\n", "line 3 has '' under 'x'"),
        ("label,x\na,1\n,2\n", "line 3 has no label"),
        ("label,x,x\na,1,2\n", "two columns named 'x'"),
        ("label,x\nCat,1\ncat,2\n", "spell them alike"),
        ("patient,device,label,x\n1,1,a,1\n", "head the one to use `group`"),
        ("patient,target,x\n1,1,1\n", "head classes `label`, and amounts `value`"),
        ("label\tx\na\t950\nb\t1,200\n", "may mark decimals or thousands"),
        ("label;x;y\na;1.250,5;1\nb;2 100,5;1\n", "line 2 has '1.250,5' under 'x'"),
        ("patient,label,x\nP01,a,1\np01,b,2\n", "spell them alike"),
        ("target,x\n0.5,1\n", "a `group` column"),
    ],
)
def test_a_bad_table_is_refused(tmp_path, text, message):
    (tmp_path / "rows.csv").write_text(text)
    with refused(message):
        load_dataset(tmp_path / "rows.csv")


def test_whole_floats_and_integers_name_the_same_classes():
    first, later = (from_features(INPUTS, (3 * GROUPS + LABELS).astype(kind)) for kind in (int, float))
    assert first.fingerprint == later.fingerprint


def test_rows_to_label_may_have_an_empty_label_column(tmp_path):
    reader = reader_for(load_dataset(table(tmp_path / "rows.csv")).encoding)
    (tmp_path / "new.csv").write_text("c,label,b,a\n3,,2,1\n")
    assert np.array(reader.unlabelled(tmp_path / "new.csv").items).tolist() == [[1, 2, 3]]


def test_copies_of_a_signal_never_meet_in_an_episode_or_a_test():
    signals = np.random.default_rng(0).normal(size=(len(LABELS), 16, 1))
    once = from_features(signals, LABELS, groups=GROUPS)
    twice = from_features(np.tile(signals, (2, 1, 1)), np.tile(LABELS, 2), groups=np.tile(GROUPS, 2))
    assert twice.fingerprint == once.fingerprint
    renamed = from_features(signals, LABELS, groups=GROUPS + 100, splits=["test"] * len(GROUPS))
    left = unseen(renamed, "test", Seen.of([once])).groups("test")
    assert {int(group) - 100 for group in left} == set(map(int, once.groups("test")))
