"""A log gives the same answers in the same order however it was exported, or else says why it cannot."""

import numpy as np
import pandas as pd
import pytest
from advice import offers

import probcdm as pc

Q = pd.DataFrame(np.eye(3, dtype=int).repeat(4, axis=0)).add_prefix("a").rename_axis("item")


def practice(students=30, answers=30):
    """In the order of answering, with each column that could show that."""
    random, n = np.random.default_rng(0), students * answers
    log = pd.DataFrame({"student": np.arange(n) // answers, "item": random.integers(0, 12, n)})
    turn = np.arange(n) % answers
    seconds = 1_705_309_200 + 8 * turn + 86_400 * (turn // 10)
    time = pd.Series(pd.to_datetime(seconds, unit="s"))
    columns = {"timestamp": time.dt.floor("min"), "date": time.dt.strftime("%Y-%m-%d"), "datetime": time}
    columns |= dict.fromkeys(["timecreated", "ts", "created", "submitted", "Zeitpunkt"], seconds)
    columns |= dict.fromkeys(["sequence", "seq", "trial", "step", "position"], turn + 1)
    columns |= {"log_id": np.arange(n), "attempt": log.groupby(["student", "item"]).cumcount() + 1}
    columns["opportunity"] = log.groupby(["student", log["item"] // 4]).cumcount() + 1
    return log.assign(score=random.integers(0, 2, n)), pd.DataFrame(columns)


LOG, COLUMNS = practice()
ROWS = {"as given": LOG.index, "newest first": LOG.index[::-1], "shuffled": LOG.sample(frac=1, random_state=0).index}


def exported(headers, rows="as given"):
    return LOG.join(COLUMNS[headers.split()]).loc[ROWS[rows]]


def assert_in_order(frame, **options):
    data = pc.read_responses(frame, **options)
    log = data.attempts
    assert log.doubt is None
    assert log.row[np.lexsort((log.rank, data.students[log.student]))].tolist() == LOG.index.tolist()
    assert data.to_long().set_index(["student", "item"])["score"].to_dict() == (
        LOG.groupby(["student", "item"])["score"].first().to_dict()
    )
    return log


@pytest.mark.parametrize("rows", ["as given", "newest first"])
@pytest.mark.parametrize("headers", ["timestamp", "date", "log_id", "attempt", "opportunity", "date attempt"])
def test_ties_run_as_the_file_does(headers, rows):
    assert_in_order(exported(headers, rows))
    assert_in_order(exported(headers, rows), order=headers.split()[0] if headers != "opportunity" else None)


@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize(
    "headers", ["date log_id", "date ts", "timecreated", "submitted", "sequence", "seq", "trial", "step", "position"]
)
def test_other_columns_give_the_order(headers, rows):
    log = assert_in_order(exported(headers, rows))
    assert log.explicit
    if headers in ("date ts", "timecreated"):
        assert np.array_equal(log.seconds, COLUMNS["ts"][ROWS[rows]])


def test_what_only_looks_like_an_order_is_not_one():
    random = np.random.default_rng(0)
    assert_in_order(LOG.assign(position=LOG["item"], step=LOG["item"] % 4, created=1_600_000_000 + 999 * LOG["item"]))
    assert_in_order(exported("date").assign(log_id=random.permutation(len(LOG))))
    assert_in_order(exported("date", "newest first").assign(id=range(len(LOG))))  # it numbers the export's rows
    late = LOG.assign(date=["2024-01-15"] * (len(LOG) - 1) + ["2024-01-14"])
    assert (np.diff(pc.read_responses(late).attempts.rank[:-1]) > 0).all()


def test_a_sort_by_date_that_left_each_day_as_it_was():
    for headers in ("date log_id", "date opportunity"):
        assert_in_order(exported(headers).sort_values("date", ascending=False, kind="stable"))


@pytest.mark.filterwarnings("ignore:.*repeated answers")
@pytest.mark.parametrize("headers", ["date", "opportunity", "attempt", "log_id", "Zeitpunkt"])
def test_shuffled_rows_that_nothing_settles_stop_only_tracing(headers):
    frame = exported(headers, "shuffled")
    with pytest.raises(pc.DataError, match=headers) as asked:
        pc.fit(pc.Tracing(Q), frame)
    offered = [value for _, value, _ in offers(asked.value)]
    assert (headers in offered) == (headers not in ("opportunity", "attempt"))
    assert all(pc.read_responses(frame, order=value).attempts.doubt is None for value in offered)
    if headers in ("log_id", "Zeitpunkt"):
        assert_in_order(frame, order=headers)
    if headers == "attempt":
        assert pc.read_responses(frame, order=headers).attempts.doubt
    assert pc.read_responses(pc.read_responses(frame), repeats="last").n_answers


@pytest.mark.filterwarnings("ignore:.*repeated answers")
@pytest.mark.parametrize("header", ["ts", "seq"])
def test_a_gap_in_an_unusual_column_stops_only_tracing(header):
    frame = exported(header, "shuffled")
    data = pc.read_responses(frame.assign(**{header: frame[header].mask(frame.index % 50 == 7)}))
    assert "not a date or a number" in data.attempts.doubt
    assert pc.read_responses(data, repeats="last").n_answers


@pytest.mark.parametrize("zones", [("EST", "EST"), ("AEST", "AEST"), ("WIB", "WIB"), ("EST", "EDT")])
def test_times_with_the_name_of_their_zone(zones):
    times = [f"2024-03-10 03:10:00 {zones[1]}", f"2024-03-10 01:50:00 {zones[0]}"]
    log = pc.read_responses(pd.DataFrame({"student": "s", "item": [1, 2], "score": 1, "timestamp": times})).attempts
    assert log.seconds[0] - log.seconds[1] == (4800 if zones[0] == zones[1] else 1200)


@pytest.mark.parametrize(
    ("headers", "copied"), [("datetime", 3), ("ts", 90), ("log_id", 3), ("date log_id", 3), ("", 900), ("date", 900)]
)
def test_copies_of_rows_are_dropped(headers, copied):
    frame = exported(headers)
    with pytest.warns(pc.DataWarning, match=f"{copied} rows that are copies"):
        assert_in_order(pd.concat([frame, frame[:copied]], ignore_index=True))


@pytest.mark.parametrize("headers", ["", "date"])
def test_a_test_that_was_exported_twice_is_no_practice(headers):
    once = exported(headers).drop_duplicates(["student", "item"])
    twice = pd.concat([once, once[:200]]).sample(frac=1, random_state=0)
    with pytest.warns(pc.DataWarning, match="200 rows that are copies"):
        data = pc.read_responses(twice.assign(id=range(len(twice))))
    assert data.n_repeats == 0 and isinstance(pc.default_model(Q, data), pc.LCDM)


def test_real_repeats_are_kept():
    session = pd.to_datetime(COLUMNS["date"]) + pd.to_timedelta(LOG["student"], unit="s")
    once = LOG.drop_duplicates(["student", "item"])
    for frame in (
        *map(exported, ["", "date", "timestamp", "opportunity"]),
        LOG.assign(start_time=session),
        LOG.assign(score=1),
        pd.concat([once, once[:20]]),
    ):
        assert len(pc.read_responses(frame).attempts) == len(frame)


def test_the_remedy_for_a_log_of_right_answers_works():
    with pytest.raises(pc.DataError, match="only right answers") as asked:
        pc.fit(pc.Tracing(Q), LOG.assign(score=1))
    ((name, value, _),) = offers(asked.value)
    pc.read_responses(LOG.assign(score=1), **{name: value}).aligned(Q.index).require_scored()


def test_a_student_who_changed_class_is_named():
    frame = LOG.assign(room=np.where(LOG.index == 100, "b", "a"))
    with pytest.raises(pc.DataError, match=r"student '3' has both 'a' and 'b'.*one value"):
        pc.read_responses(frame, groups="room")


def sittings(labels, **columns):
    frame = pd.DataFrame({"student": "s", "when": labels, "item": 0, "score": 1, **columns})
    return pc.read_responses(frame, occasion="when")


@pytest.mark.parametrize(
    "labels",
    [
        "09.2023|01.2024",
        "9/2023|11/2023|1/2024",
        "92023|12024",
        "2023.9|2023.10|2023.11",
        "2023.25|2023.5|2024",
        "1.9|1.10",
        "Term 3 2023|Term 1 2024|Term 2 2024",
        "Q4 2023|Q1 2024",
        "pre 2023|post 2023|pre 2024",
        "pre|post1|post2",
    ],
)
def test_occasions_go_by_their_year_first(labels):
    labels = labels.split("|")
    for given in (labels, labels[::-1]):
        data = sittings(given)
        assert (data.occasions.tolist(), data.notes) == (labels, ())


@pytest.mark.filterwarnings("ignore::probcdm.DataWarning")
def test_a_guessed_order_of_occasions_must_agree_with_the_rest():
    rounds, dates = ["pre1", "post1", "pre2", "post2"], ["2024-01-10", "2024-02-10", "2024-03-10", "2024-04-10"]
    for data in (sittings(rounds), sittings(rounds[::-1], date=dates[::-1])):
        assert data.over_time().occasions.tolist() == rounds
    for data in (
        sittings(["pre1", "pre2", "post1", "post2"]),
        sittings(["S2-23", "S1-24"]),
        sittings([2023.9, 2023.10, 2023.11]),
        sittings(["red", "blue"], date=dates[1::-1]),
        sittings(["Week 36", "Week 10"], date=dates[:2]),
    ):
        with pytest.raises(pc.DataError, match="Number them"):
            pc.fit(pc.Transition(Q), data)
        assert pc.read_responses(data, repeats="last").at_one_time().n_answers == 1


@pytest.mark.parametrize("stray", ["7b", ""])
def test_a_column_that_one_cell_keeps_from_being_carried_is_noted(stray):
    frame = LOG.assign(name="Pupil " + LOG["student"].astype(str), room=np.where(LOG.index == 100, stray, "7a"))
    with pytest.warns(pc.DataWarning, match="'room' is not carried"):
        data = pc.read_responses(frame)
    (note,) = data.notes
    assert list(data.carried) == ["name"]
    assert "for 1 student." in note and "3" not in note and "7" not in note


def test_columns_about_the_answers_are_left_out_without_a_note():
    once = LOG.index == 100
    about_answers = {"topic": "t" + LOG["item"].astype(str), "hints": 2 * once, "remark": np.where(once, "late", "")}
    frame = LOG.assign(**about_answers, date=np.where(LOG.index > 890, "2024-01-16", "2024-01-15"))
    assert pc.read_responses(frame).notes == ()
    nearly_all_once = LOG.groupby("student").head(1).assign(item=0)
    assert (
        pc.read_responses(pd.concat([nearly_all_once, LOG[:1].assign(item=1)]).assign(ms=range(500, 531))).notes == ()
    )
