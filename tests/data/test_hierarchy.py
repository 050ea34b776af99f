"""The prerequisite graph: reading, converting and drawing it."""

from xml.etree import ElementTree

import networkx as nx
import pandas as pd
import pytest

import probcdm as pc
from probcdm.data.layout import layered

EDGES = [("count", "add up"), ("add up", "007")]
TEXT = "parent,child\ncount,add up\nadd up,007\n"


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "h.csv").write_text(text, encoding="utf-8")
        return pc.read_hierarchy(tmp_path / "h.csv", **options)

    return read


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        TEXT + "count,add up\n",
        TEXT + "count,add\N{NO-BREAK SPACE}up\n",
        "Course:;Maths\n\n" + TEXT.replace(",", " ; ").replace("parent", "PARENT"),
        "child,parent\nadd up,count\n007,add up\n",
        "skill,prerequisite\ncount,\nadd up,count\n007,add up\n",
        ",count,add up,007\ncount,0,1,0\nadd up,0,0,1\n007,0,0,0\n",
    ],
)
def test_a_variant_reads_as_the_clean_file(read, text):
    assert read(text).edges == EDGES


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (TEXT.removeprefix("parent,child\n"), "header parent,child"),
        (TEXT + "007,count\n", "count -> add up -> 007 -> count"),
        (TEXT + "007,007\n", "007 -> 007"),
        (TEXT + "007,\n", "row 4, column 'child'"),
        ("parent,child\n,count\n,007\n", "row 2, column 'parent'"),
    ],
)
def test_a_fault_names_its_place(read, text, message):
    with pytest.raises(pc.DataError, match=message):
        read(text)


def test_columns_can_be_named(read):
    assert read(TEXT.replace("parent,child", "a,b"), parent="a", child="b").edges == EDGES


def test_attributes_match_by_name():
    hierarchy = pc.Hierarchy(EDGES)
    assert hierarchy.indices(pd.Index(["007", "other", "ADD UP", "count"])).tolist() == [[3, 2], [2, 0]]
    with pytest.raises(pc.DataError, match=r"edge count -> add up.*meant to be 'counts'"):
        hierarchy.indices(pd.Index(["007", "add up", "counts"]))


def test_round_trips():
    hierarchy = pc.Hierarchy(EDGES)
    assert list(hierarchy.to_networkx().edges) == EDGES
    assert pc.Hierarchy.from_pgmpy(hierarchy.to_pgmpy()) == hierarchy == pc.read_hierarchy(hierarchy.to_networkx())


def test_the_layout_runs_left_to_right_without_overlap():
    graph = nx.DiGraph([(a, b) for a, b in nx.gnm_random_graph(200, 260, seed=0).edges if a < b])
    graph.add_nodes_from(range(200, 210))
    places = layered(graph)
    assert set(places) == set(graph)
    assert all(places[parent][0] < places[child][0] for parent, child in graph.edges)
    gaps = pd.DataFrame(places.values()).sort_values(1).groupby(0)[1].diff().dropna()
    assert gaps.min() > 0.999


def test_a_notebook_gets_a_picture_in_which_names_stay_text():
    picture = ElementTree.fromstring(pc.Hierarchy([("<script>", "a & b")])._repr_svg_())
    assert [text.text for text in picture.findall(".//{*}text")] == ["<script>", "a & b"]
    chain = ElementTree.fromstring(pc.Hierarchy([(k, k + 1) for k in range(99)])._repr_svg_())
    assert len(chain.findall(".//{*}title")) == 100
