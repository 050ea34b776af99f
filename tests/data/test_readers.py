"""Responses as people save them: the same result as the clean file, or a message that names the cause."""

import io
import sys
import unicodedata

import numpy as np
import pandas as pd
import pytest

import probcdm as pc

WIDE = "student,class,Q1,Größe 2,007\nZoë,7A,1,0,\n007,7B,0,1,1\nRené,7A,,1,0\ns4,7B,1,1,1\n"
LOG = "student,item,score\nZoë,Q1,1\nZoë,Größe 2,0\n007,Q1,0\n007,Größe 2,1\n007,007,1\nRené,Größe 2,1\nRené,007,0\n"
LOG += "s4,Q1,1\ns4,Größe 2,1\ns4,007,1\n"
ITEMS, STUDENTS = pd.Index(["Q1", "Größe 2", "007"]), ["Zoë", "007", "René", "s4"]
SCORES = np.array([[1, 0, np.nan], [0, 1, 1], [np.nan, 1, 0], [1, 1, 1]])


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", **options):
        (tmp_path / "r.csv").write_bytes(text.encode(encoding))
        return pc.read_responses(tmp_path / "r.csv", **options)

    return read


def assert_clean(data):
    assert data.students.tolist() == STUDENTS
    np.testing.assert_array_equal(data.aligned(ITEMS).to_frame(), SCORES)


def cells(change, separator=",", header=lambda cell: cell):
    def vary(text):
        top, *rows = (line.split(",") for line in text.splitlines())
        return "\n".join(map(separator.join, [map(header, top), *(map(change, row) for row in rows)]))

    return vary


def recoded(codes, separator=","):
    return cells(lambda cell: codes.get(cell, cell), separator)


VARIANTS = {
    "clean": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "bars": lambda text: text.replace(",", "|"),
    "sep line": lambda text: "sep=;\n" + text.replace(",", ";"),
    "title": lambda text: "Fractions test, March\n\n" + text,
    "padded title": lambda text: "Fractions test,,\n,,\n" + text,
    "empty rows": lambda text: text.replace("\n", "\n\n", 2) + " \n,,\n",
    "trailing separator": lambda text: text.replace("\n", ",\n"),
    "spaces": cells(" {} ".format, header="{} ".format),
    "quotes": cells('"{}"'.format, header='"{}"'.format),
    "header case": cells(str, header=str.swapcase),
    "reversed columns": lambda text: "\n".join(",".join(line.split(",")[::-1]) for line in text.splitlines()),
    "points": recoded({"1": "1.0", "0": "0.0"}),
    "decimal commas": recoded({"1": "1,0", "0": "0,00"}, ";"),
    "exponents": recoded({"1": "1E+00", "0": "0.000000e+00"}),
    "booleans": recoded({"1": "TRUE", "0": "false"}),
    "marks for missing": recoded({"": "N/A"}),
    "decomposed accents": lambda text: text.replace("Größe", unicodedata.normalize("NFD", "Größe"), 1),
    "no-break space": lambda text: text.replace("Größe 2", "Größe\N{NO-BREAK SPACE}2", 1),
}


@pytest.mark.parametrize("text", [WIDE, LOG], ids=["wide", "log"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_reads_as_the_clean_file(read, text, variant):
    assert_clean(read(VARIANTS[variant](text)))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings(read, encoding):
    assert_clean(read(WIDE.replace(",", ";"), encoding))


def test_chinese_windows_text(read):
    data = read("学生,第一题,第二题\n学生甲,1,0\n学生乙,0,1\n学生丙,1,1\n", "gb18030")
    assert data.students.tolist() == ["学生甲", "学生乙", "学生丙"]


def frame():
    return pd.read_csv(io.StringIO(WIDE), dtype={"student": str})


def test_other_formats(tmp_path):
    import pyreadstat

    table = frame()
    table.to_parquet(tmp_path / "r.parquet")
    with pd.ExcelWriter(tmp_path / "r.xlsx") as book:
        pd.DataFrame({"Read me": ["Scores are 0 or 1."]}).to_excel(book, sheet_name="Notes", index=False)
        table.to_excel(book, sheet_name="Scores", index=False, startrow=2, startcol=1)
    for source in (tmp_path / "r.parquet", tmp_path / "r.xlsx", table, table.set_index("student")):
        assert_clean(pc.read_responses(source))
    coded = table.set_axis(["student", "class", "a", "b", "c"], axis=1).fillna(9)
    pyreadstat.write_sav(coded, tmp_path / "r.sav", missing_ranges={"a": [9], "c": [9]})
    for source in (
        tmp_path / "r.sav",
        SCORES,
        SCORES.tolist(),
        np.ma.masked_equal(np.nan_to_num(SCORES, nan=1e9), 1e9),
    ):
        np.testing.assert_array_equal(pc.read_responses(source).to_frame(), SCORES)


def test_a_workbook_with_two_tables_needs_a_sheet_and_an_error_cell_is_not_a_blank(tmp_path):
    with pd.ExcelWriter(tmp_path / "r.xlsx") as book:
        frame().to_excel(book, sheet_name="March", index=False)
        frame().astype(object).fillna("#REF!").to_excel(book, sheet_name="May", index=False)
    with pytest.raises(pc.DataError, match=r"'March', 'May'.*--sheet"):
        pc.read_responses(tmp_path / "r.xlsx")
    assert_clean(pc.read_responses(tmp_path / "r.xlsx", sheet="march"))
    with pytest.raises(pc.DataError, match="row 4, column 'Q1': the score '#REF!'"):
        pc.read_responses(tmp_path / "r.xlsx", sheet="May")


@pytest.mark.parametrize("name", ["r.xlsx", "r.parquet", "r.sav", "r.xls"])
def test_a_damaged_file(tmp_path, name):
    (tmp_path / name).write_bytes(b"not what its name says")
    with pytest.raises(pc.DataError, match="cannot be read"):
        pc.read_responses(tmp_path / name)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("student,Q1\n", "no rows"),
        (WIDE.replace("s4,7B,1", "s4,7B,2"), r"row 5, column 'Q1': the score '2'.*--missing 2"),
        (WIDE.replace("s4,7B,1", "s4,7B,0.5"), r"row 5, column 'Q1': the score '0.5'.*max_score="),
        (LOG.replace("s4,Q1,1", "s4,Q1,-1"), r"row 9, column 'score'.*--missing -1"),
        (WIDE.replace("s4", "Zoë"), r"row 5, column 'student': student 'Zoë' is also in row 2"),
        (WIDE.replace("Größe 2", "Q1"), "more than one column named 'Q1'"),
        (WIDE.replace("René,7A,,", "René,7A,"), "row 4: 4 cells, but the header"),
        (WIDE.replace("René", ""), "row 4, column 'student': the student is empty"),
        (WIDE + "Points possible,,1,1,1\n", "row 6.*'Points possible' is a summary"),
        (WIDE.replace("Größe 2", ""), "no header"),
        (WIDE.replace("Größe 2", "Grosse 2"), r"Is 'Grosse 2' meant to be 'Größe 2'\?.*--extra"),
        (LOG.replace("s4,Q1", "s4,q1"), r"Is 'q1' meant to be 'Q1'\?"),
        (LOG.replace("student", "who"), "--student"),
        ('student,Q1,note\na,1,fine\nb,0,"late\nc,1,fine\nd,0,fine\n', "row 3, column 'note': a quote opens"),
        ("student,Q1,007\na,1,A\nb,0,C\nc,1,B\n", "row 2, column '007': the score 'A'"),
    ],
)
def test_a_fault_names_its_place_and_remedy(read, text, message):
    with pytest.raises(pc.DataError, match=message):
        read(text).aligned(ITEMS)


def test_further_codes_for_missing(read):
    assert_clean(read(WIDE.replace("1,0,\n", "1,0,9.0\n").replace(",,", ",-1,"), missing=[9, "-1"]))


def test_log_headers_are_recognised_or_named(read):
    assert_clean(read(LOG.replace("student,item,score", "User ID,exer_id,Correct")))
    assert_clean(read(LOG.replace("student,item,score", "who,what,how"), student="who", item="what", score="how"))


def test_a_count_with_many_zeros_is_carried_unless_it_may_be_an_item():
    table = pd.DataFrame({"Q1": [0, 1] * 15, "absences": [0, 1, 2] * 10}, [f"s{i}" for i in range(30)])
    data = pc.read_responses(table)
    assert data.aligned(ITEMS).carried["absences"].tolist() == table["absences"].tolist()
    for name in ("absences", "absence"):
        with pytest.raises(pc.DataError, match="column 'absences': the score '2'"):
            data.aligned(pd.Index(["Q1", name]))
    assert list(data.aligned(pd.Index(["Q1", "absence"]), ["absences"]).carried) == ["absences"]
    with pytest.raises(pc.DataError, match="column 'Q2': the score '2'"):
        pc.read_responses(table.rename(columns={"absences": "Q2"}))


def test_extra_columns(read):
    text = 'id,Q1,bilingual,note\na,1,0,"late,\nagain"\nb,0,1,\n'
    with pytest.raises(pc.DataError, match="'bilingual', which the Q-matrix lacks"):
        read(text).aligned(ITEMS)
    for data in (read(text, extra="Bilingual").aligned(ITEMS), read(text).aligned(ITEMS, ["bilingual"])):
        assert data.carried.to_dict("list") == {"bilingual": ["0", "1"], "note": ["late,\nagain", ""]}
    log = read("student,item,score,class,seconds\na,x,1,7A,5\na,y,0,7A,9\nb,x,1,7B,4\n")
    assert log.carried.to_dict("list") == {"class": ["7A", "7B"]}


@pytest.mark.parametrize("repeats", ["first", "last", "best"])
@pytest.mark.parametrize("timed", [False, True])
def test_repeats_equal_a_group_by(repeats, timed):
    random = np.random.default_rng(0)
    log = pd.DataFrame(random.integers(0, [30, 8, 2, 50], (600, 4)), columns=["student", "item", "score", "timestamp"])
    with pytest.warns(pc.DataWarning, match=f"{log.duplicated(['student', 'item']).sum()} repeated answers"):
        data = pc.read_responses(log, repeats=repeats, order=None if timed else "rows")
    ordered = log.sort_values("timestamp", kind="stable") if timed else log
    expected = ordered.groupby(["student", "item"])["score"].agg(repeats.replace("best", "max"))
    assert data.to_long().set_index(["student", "item"])["score"].to_dict() == expected.to_dict()
    with pytest.raises(pc.DataError, match="answered this item before"):
        pc.read_responses(log, repeats="error")


def attempts(header, later, earlier, other):
    return f"student,item,score,{header}\na,x,1,{later}\na,x,0,{earlier}\nb,x,1,{other}\n"


@pytest.mark.parametrize(
    "times",
    [
        ("date", "2024-03-02", "2024-02-03", "2024-01-01"),
        ("date", "02/03/2024", "03/02/2024", "25/01/2024"),
        ("date", "3/2/24 9:05", "2/3/24 10:15", "1/25/24 8:00"),
        ("date", "02.03.2024", "01.03.2024", "01.01.2024"),
        ("date", "2 Mar 2024", "3 Feb 2024", "1 Jan 2024"),
        ("date,time", "2024-03-02,08:00", "2024-02-03,09:00", "2024-01-01,10:00"),
        ("date,time", "2024-03-02,10:00", "2024-03-02,09:00", "2024-01-01,10:00"),
        ("attempt", "10", "9", "1"),
        ("time", "1700000100", "1700000000", "1700000000"),
    ],
)
def test_the_first_attempt_is_the_earliest(read, times):
    assert read(attempts(*times)).to_frame().loc["a", "x"] == 0


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (("date", "02/03/2024", "03/02/2024", "01/01/2024"), "day or the month first"),
        (("date", "25/03/2024", "03/25/2024", "01/01/2024"), "some dates put the day first"),
        (("time", "35", "12", "20"), "how long it took.*--order time"),
        (("date", "2024-03-02", "", "2024-01-01"), "row 3, column 'date'"),
    ],
)
def test_an_order_that_is_in_doubt_is_not_guessed(read, times, message):
    with pytest.raises(pc.DataError, match=message):
        read(attempts(*times))
    assert read(attempts(*times), order="rows").to_frame().loc["a", "x"] == 1


def test_weights_with_commas(read):
    assert read("id;w;Q1\na;1,5;1\nb;1,250;0\n", weights="w").weights.tolist() == [1.5, 1.25]
    with pytest.raises(pc.DataError, match="decimals or thousands"):
        read("id;w;Q1\na;900;1\nb;1,250;0\n", weights="w")


def test_a_sparse_log_stays_sparse():
    ids = np.arange(50_000)
    marks = pc.read_responses(pd.DataFrame({"student": ids, "item": ids, "score": ids % 2})).marks
    assert marks.shape == (50_000, 50_000)
    assert marks.data.nbytes + marks.indices.nbytes + marks.indptr.nbytes < 500_000


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16"])
@pytest.mark.parametrize("name", ["Renée", "Müller", "François", "Raúl", "Zoë", "José", "Søren", "André"])
def test_one_accented_name_in_a_class_is_kept(tmp_path, name, encoding):
    rows = [f"{who},{n % 2},1" for n, who in enumerate([*(f"Pupil {n}" for n in range(24)), name])]
    (tmp_path / "class.csv").write_bytes("\r\n".join(["name,Q1,Q2", *rows]).encode(encoding))
    assert pc.read_responses(tmp_path / "class.csv").students[-1] == name


@pytest.mark.parametrize("text", [WIDE, LOG], ids=["wide", "log"])
def test_a_long_read_shows_a_bar_only_where_someone_watches(read, text, capsys, monkeypatch):
    monkeypatch.setattr("probcdm.progress.DELAY", 0)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    for terminal in (True, False):
        monkeypatch.setattr(sys.stderr, "isatty", lambda terminal=terminal: terminal)
        read(text)
        assert ("Reading" in capsys.readouterr().err) == terminal
