"""One data set, written in many layouts with decoy columns and rows, reads as itself or is refused."""

import numpy as np
import pandas as pd
import pytest
from advice import READERS, content, offers

import probcdm as pc

STUDENTS, ITEMS = [f"S{n}" for n in range(1, 8)], [f"Q{n}" for n in range(1, 7)]
SEEDS = 80
SKILLS = ["add", "carry", "borrow", "divide"]


class Dice:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def one(self, *choices):
        return choices[self.random.integers(len(choices))]

    def some(self, choices, chance=0.15):
        return {name: own for name, own in choices.items() if self.random.random() < chance}

    def bits(self, *shape):
        return self.random.integers(0, 2, shape)

    def beside(self, table, decoys):
        """With some of the decoy columns, each in any place."""
        for name, cells in self.some(decoys).items():
            if name not in table:
                table.insert(int(self.random.integers(table.shape[1] + 1)), name, cells)
        return table

    def spelling(self):
        return self.one(("0", "1"), ("0.0", "1.0"), ("FALSE", "TRUE"), ("0 / 1", "1 / 1"), ("incorrect", "correct"))


def times(n):
    return pd.date_range("2026-03-02 09:00", periods=n, freq="min").astype(str)


def wide(dice):
    scores, words = dice.bits(len(STUDENTS), len(ITEMS)), np.array(dice.spelling())
    who, n = dice.one("student", "Student ID", "user_id", "pupil"), len(STUDENTS)
    table = pd.DataFrame(words[scores], columns=ITEMS)
    table.insert(0, who, STUDENTS)
    decoys = {"No": range(1, n + 1), "id": range(n), "Timestamp": times(n), "class": "7A", "female": dice.bits(n)}
    table = dice.beside(table, decoys | {"score": scores.sum(1), "weight": dice.random.random(n), "note": "a, b\nc"})
    rows = {"Max mark": words[[1] * 6], "Key": words[dice.bits(6)], "Class average": scores.mean(0).round(2)}
    rows |= {"Total": scores.sum(0), "Schnitt": scores.mean(0).round(3), "Punkte": words[[1] * 6]}
    for label, cells in list(dice.some(rows, 0.12).items())[: dice.one(1, 1, 2)]:
        row = pd.DataFrame([[label, *map(str, cells)]], columns=[who, *ITEMS])
        table = pd.concat([table.astype(str), row][:: dice.one(1, -1)], ignore_index=True)[table.columns].fillna("")
    return table, {(s, i): scores[a, b] for a, s in enumerate(STUDENTS) for b, i in enumerate(ITEMS)}


def log(dice):
    pairs = pd.MultiIndex.from_product([STUDENTS, ITEMS]).to_frame(index=False).sample(30, random_state=dice.random)
    scores, words = dice.bits(30), np.array(dice.spelling())
    clean = dict(zip(pairs.itertuples(index=False, name=None), scores, strict=True))
    again = dice.one(0, 4)  # later attempts, with the other score
    pairs, scores, n = pd.concat([pairs, pairs[:again]]), np.append(scores, 1 - scores[:again]), 30 + again
    names = dice.one("student", "username", "stu_id:token", "User ID", "who"), dice.one("item", "question", "exer_id")
    table = pairs.set_axis(names, axis=1).reset_index(drop=True)
    table[dice.one("score", "correct", "result", "Is correct")] = words[scores]
    decoys = {"id": range(n), "response": np.array(["TRUE", "FALSE"])[dice.bits(n)], "hint": dice.bits(n)}
    decoys |= {"time": dice.random.integers(5, 90, n), "outcome": dice.bits(n), "skill": "add"}
    decoys |= {"user": dice.bits(n) + 50} if names[0] != "who" else {}
    decoys |= {"task": dice.bits(n) + 70}
    table = dice.beside(table, decoys)
    if dice.one(True, False):
        table[dice.one("timestamp", "date", "handed in")] = times(n)
        table = table.sample(frac=1, random_state=dice.random)
    return table, clean


def qmatrix(dice):
    needs = [[k] for k in SKILLS] + [list(dice.random.choice(SKILLS, 2, replace=False)) for _ in range(2)]
    q = pd.DataFrame([[int(k in own) for k in SKILLS] for own in needs], pd.Index(ITEMS, name="item"), SKILLS)
    table = dice.one(
        q.reset_index(),
        q.replace({1: "x", 0: ""}).reset_index(),
        q.T.rename_axis(dice.one("attribute", "skill")).reset_index(),
        q.reset_index().melt("item", var_name="skill"),
        pd.DataFrame({"item": ITEMS, "skill": needs}).explode("skill"),
        pd.DataFrame({"item": ITEMS, "skills": list(map(dice.one(";", "/", "|", " + ").join, needs))}),
        pd.DataFrame(
            [[*own, ""][:2] for own in needs], pd.Index(ITEMS, name="item"), ["skill", dice.one("skill 2", "also")]
        ).reset_index(),
    ).reset_index(drop=True)
    if "item" in table:
        decoys = {"Marks": 1, "Punkte": 1, "text": table["item"] + " asks", "Points": dice.bits(len(table)) + 1}
        table = dice.beside(table, decoys | {"id": range(len(table))})
    return table, {(item, k): q.loc[item, k] for item in ITEMS for k in SKILLS}


def hierarchy(dice):
    pairs = [(a, b) for n, a in enumerate(SKILLS) for b in SKILLS[n + 1 :]]
    holds = dice.random.permutation([1, 1, 1, 1, 0, 0])
    edges = [pair for pair, own in zip(pairs, holds, strict=True) if own]
    parents = [dict(enumerate(a for a, b in edges if b == k)) for k in SKILLS]
    parents = pd.DataFrame(parents, pd.Index(SKILLS, name="skill"))
    table = dice.one(
        pd.DataFrame(edges, columns=dice.one(["parent", "child"], ["from", "to"], ["basis", "goal"])),
        pd.DataFrame(edges, columns=["prerequisite", "dependent"]).iloc[:, ::-1],
        pd.DataFrame(pairs, columns=["source", "target"]).assign(**{dice.one("edge", "kept"): holds}),
        parents.rename(columns=lambda n: f"prerequisite {n + 1}").reset_index(),
        parents.rename(columns=lambda n: ["prerequisite", "and", "and also"][n]).reset_index(),
    )
    return dice.beside(table, {"id": range(len(table)), "note": "checked", "weight": 0.5}), set(edges)


def write(dice, table, folder):
    kind = dice.one("csv", "csv", "csv", "txt", "xlsx", "jsonl", "parquet")
    path, table = folder / f"table.{kind}", table.fillna("").astype(str)
    if kind == "xlsx":
        table.to_excel(path, index=False, startrow=dice.one(0, 2))
    elif kind == "jsonl":
        table.to_json(path, orient="records", lines=True)
    elif kind == "parquet":
        table.to_parquet(path, index=False)
    elif kind == "txt":
        path.write_text(table.to_string(index=False))
    else:
        text = table.to_csv(sep=dice.one(*",;\t|"), index=dice.one(False, False, True), quoting=dice.one(0, 1))
        path.write_text(dice.one("", "", "Year 7, März\n\n") + text, dice.one("utf-8", "utf-8-sig", "utf-16", "cp1252"))
    return path


def read(kind, path, **options):
    found = READERS[kind](path, **options)
    return content(found.aligned(pd.Index(ITEMS)) if kind == "responses" else found)


@pytest.mark.parametrize("layout", [wide, log, qmatrix, hierarchy])
def test_the_clean_result_or_a_refusal(layout, tmp_path):
    kind, outcomes = {wide: "responses", log: "responses"}.get(layout, layout.__name__), []
    for seed in range(SEEDS):
        dice = Dice(seed)
        table, clean = layout(dice)
        try:
            assert read(kind, write(dice, table, tmp_path)) == clean, f"seed {seed}\n{table}"
            outcomes.append("read")
        except pc.DataError as error:
            outcomes.append("asked" if offers(error) else "refused")
    assert outcomes.count("read") > SEEDS / 5 and outcomes.count("asked") > SEEDS / 10
