"""A hierarchy of your own, drawn with networkx, against its reverse and against none."""

import networkx as nx
import numpy as np
import pandas as pd

import probcdm as pc

GRAPH = nx.DiGraph([("count", "add"), ("add", "subtract"), ("add", "multiply")])
Q = pd.DataFrame(np.tile(np.eye(4, dtype=int), (5, 1)), [f"item{j}" for j in range(20)], list(GRAPH))


def main(students=2000):
    data = pc.simulate(pc.LCDM(Q, hierarchy=pc.Hierarchy(GRAPH)), students).responses
    hierarchies = {"declared": pc.Hierarchy(GRAPH), "reversed": pc.Hierarchy(GRAPH.reverse()), "none": None}
    return pc.evaluation.compare({name: pc.fit(pc.LCDM(Q, hierarchy=h), data) for name, h in hierarchies.items()})


if __name__ == "__main__":
    print(main())
