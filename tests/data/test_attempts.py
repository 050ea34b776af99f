"""Responses keep every attempt, with its order, time and occasion."""

import io
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest

import probcdm as pc

Q = pd.DataFrame({"a": [1, 1, 0, 1], "b": [0, 0, 1, 1]}, index=pd.Index(list("wxyz"), name="item"))


def table(text):
    return pd.read_csv(io.StringIO(text), dtype=str)


def practice(n=300):
    random = np.random.default_rng(0)
    log = pd.DataFrame({"student": random.integers(0, 12, n), "item": random.choice(list("zyxw"), n)})
    log["score"] = np.where(random.random(n) < 0.1, np.nan, random.integers(0, 2, n))
    log["timestamp"] = 1_700_000_000 + 60 * random.integers(0, 40, n)
    return log.set_axis([f"r{n}" for n in random.permutation(n)])


def listing(data):
    """Every attempt, by student and then in order."""
    log = data.log()
    frame = pd.DataFrame({"student": data.students[log.student], "item": data.items[log.item]}, index=log.row)
    frame = frame.assign(score=log.right.astype(float), timestamp=log.seconds, rank=log.rank)
    return frame.sort_values(["student", "rank"]).drop(columns="rank")


def expected(log):
    return log.dropna().sort_values(["student", "timestamp"], kind="stable").astype({"timestamp": float})


def test_attempts_follow_every_change_to_the_responses(tmp_path):
    log = practice()
    data = pc.read_responses(log)
    assert data.attempts.row.equals(log.dropna().index)
    assert data.attempts.explicit
    fit = pc.fit(pc.LCDM(Q), pc.read_responses(log, repeats="last"), "em", prior=False)
    fit.save(tmp_path / "fit.nc")
    kept = data.to_long()["item"].ne("x").to_numpy()
    for changed, rows in [
        (data, log),
        (pickle.loads(pickle.dumps(data.aligned(Q.index))), log),
        (pc.load(tmp_path / "fit.nc").data, log),
        (data.take(data.students % 2 == 0), log[log["student"] % 2 == 0]),
        (data.keep_answers(kept), log[log["item"] != "x"]),
        (data.carrying(["y"]), log[log["item"] != "y"]),
    ]:
        pd.testing.assert_frame_equal(listing(changed), expected(rows))
    twice = listing(data.with_design(counts=[2] + [0] * 11))
    assert twice.index.tolist() == 2 * expected(log[log["student"] == data.students[0]]).index.tolist()


@pytest.mark.parametrize(
    ("header", "cells", "order", "gaps", "explicit"),
    [
        ("seconds_taken", "9 3 5", [0, 1, 2], None, False),
        ("timestamp", "0 0 0", [0, 1, 2], [0, 0], False),
        ("order", "10 9 9", [2, 1, 0], None, True),
        ("order", "9 10 9", [0, 2, 1], None, True),
        ("order_id", "1700000009 1700000000 1700000003", [1, 2, 0], None, True),
        ("timestamp", "1700000009 1700000000 1700000003", [1, 2, 0], [3, 6], True),
        ("timestamp", "1700000009000 1700000000000 1700000003000", [1, 2, 0], [3, 6], True),
        ("date", "14/02/2024 12/02/2024 13/02/2024", [1, 2, 0], [86400, 86400], True),
        ("date,time", "2024-03-02,08:00 2024-03-01,09:00 2024-03-02,07:00", [1, 2, 0], [79200, 3600], True),
        ("attempt", "1 2 1", [0, 1, 2], None, False),
        ("timestamp,attempt", "5,2 5,1 4,1", [2, 1, 0], [1, 0], True),
    ],
)
def test_order_and_time(header, cells, order, gaps, explicit):
    rows = [f"s,{item},1,{cell}" for item, cell in zip("xxy", cells.split(), strict=True)]
    log = pc.read_responses(table("\n".join([f"student,item,score,{header}", *rows]))).attempts
    assert (np.argsort(log.rank).tolist(), log.explicit, log.doubt) == (order, explicit, None)
    assert (log.seconds is None) if gaps is None else np.diff(log.seconds[order]).tolist() == gaps


@pytest.mark.parametrize(
    ("header", "cells", "message"),
    [
        ("date", "02/03/2024 03/02/2024", "day or the month first"),
        ("date", "01/03/2024 02/03/2024", "day or the month first"),  # the order is the same, but not the gap
        ("time", "35 12", "how long it took"),
        ("timestamp,order", "5,2 6,1", "another order than 'timestamp'"),
        ("date", "2024-03-02 soon", "not a date"),
    ],
)
def test_a_doubtful_order_waits_for_a_model_that_needs_it(header, cells, message):
    rows = [f"s,{item},{item == 'x'},{cell}" for item, cell in zip("xy", cells.split(), strict=True)]
    data = pc.read_responses(table("\n".join([f"student,item,score,{header}", *rows])))
    assert message in data.attempts.doubt
    assert "repeats" not in data.attempts.doubt
    assert len(pc.fit(pc.LCDM(Q), data, "em", prior=False).mastery()) == 1


def test_a_wide_table_is_a_log_in_the_order_of_its_columns():
    data = pc.read_responses(table("student,y,x\na,1,0\nb,,1"))
    assert data.attempts is None
    assert not data.log().explicit
    assert listing(data)[["student", "item", "score"]].to_numpy().tolist() == [
        ["a", "y", 1],
        ["a", "x", 0],
        ["b", "x", 1],
    ]


def test_a_static_model_refuses_many_repeats_unless_told():
    log = practice()
    with warnings.catch_warnings(action="error"):
        data = pc.read_responses(log)
    with pytest.raises(pc.DataError, match=r"pc\.Tracing.*repeats='first'"):
        pc.fit(pc.LCDM(Q), data)
    fit = pc.fit(pc.LCDM(Q), pc.read_responses(data, repeats="last"), "em", prior=False)
    last = expected(log).groupby(["student", "item"])["score"].last()
    assert fit.data.to_long().set_index(["student", "item"])["score"].to_dict() == last.to_dict()
    with pytest.raises(pc.DataError, match=r"pc\.Tracing"):
        fit.mastery(log)
    once = log.dropna().drop_duplicates(["student", "item"])
    with pytest.warns(pc.DataWarning, match="2 repeated answers; kept the first"):
        few = pc.fit(pc.LCDM(Q), pd.concat([once, once[:2]]), "em", prior=False)
    assert "2 repeated answers" in few.summary()
    assert few.data.over_time().notes == ()


@pytest.mark.parametrize(
    ("labels", "noted"),
    [
        ("9|10|11.5", False),
        ("T1|T2|T10", False),
        ("Pre-test|Post-test|Follow-up", False),
        ("before|after", False),
        ("30/11/2023|02/01/2024", False),
        ("Sep 2023|Jan 2024", False),
        ("fall|winter|spring", True),
        ("Spring 2023|Fall 2023|Spring 2024", True),
    ],
)
def test_occasions_take_their_natural_order(labels, noted):
    labels = labels.split("|")
    data = pc.read_responses(pd.DataFrame({"student": "s", "when": labels[::-1], "x": 1, "y": 0}), occasion="when")
    assert (data.occasions.tolist(), bool(data.notes)) == (labels, noted)
    assert data.attempts.occasion[::2].tolist() == list(range(len(labels)))[::-1]


def test_occasions_without_a_natural_order():
    frame = pd.DataFrame({"student": "s", "when": ["red", "blue"], "x": 1, "y": 0})
    with pytest.warns(pc.DataWarning, match="'red', 'blue', as they first appear"):
        pc.read_responses(frame, occasion="when")
    frame["when"] = pd.Categorical(frame["when"], ["blue", "red"], ordered=True)
    assert pc.read_responses(frame, occasion="when").occasions.tolist() == ["blue", "red"]


def test_a_wide_table_and_a_log_of_occasions_agree():
    wide = table("wave,name,class,x,y\n1,Ann,7A,1,1\n0,Ann,7A,0,\n0,Bo,7B,1,0\n1,Bo,7B,0,1")
    log = wide.rename(columns={"name": "student"}).melt(
        ["student", "wave", "class"], var_name="item", value_name="score"
    )
    for source in (wide, log):
        data = pc.read_responses(source, occasion="wave", groups="class")
        found = data.attempts
        cells = zip(data.students[found.student], data.items[found.item], found.occasion, strict=True)
        assert {cell for cell, right in zip(cells, found.right, strict=True) if not right} == {
            ("Ann", "x", 0),
            ("Bo", "y", 0),
            ("Bo", "x", 1),
        }
        assert (len(found), data.groups.tolist()) == (7, ["7A", "7B"])
        assert data.to_frame().to_numpy().tolist() == [[0, 1], [1, 0]]
        assert pc.read_responses(source, occasion="wave", repeats="last").to_frame().to_numpy().tolist() == [
            [1, 1],
            [0, 1],
        ]
        with pytest.raises(pc.DataError, match=r"Fit pc\.Transition"):
            pc.fit(pc.LCDM(Q), data)
    for source in (wide[["name", "wave", "x", "y"]], log):
        with pytest.raises(pc.DataError, match="--occasion wave"):
            pc.read_responses(source)
    with pytest.raises(pc.DataError, match="another row for the occasion '1'"):
        pc.read_responses(pd.concat([wide, wide[:1]], ignore_index=True), occasion="wave")
