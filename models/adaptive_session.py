"""An adaptive session from a saved model, as a server would run it: only text is kept between requests."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import probcdm as pc

Q = pd.DataFrame(np.tile(np.eye(3, dtype=int), (20, 1)), columns=["count", "add", "carry"]).add_prefix("Q", axis=0)


def main(students=2000):
    model = pc.LCDM(Q, hierarchy=[("count", "add"), ("add", "carry")])
    with tempfile.TemporaryDirectory() as folder:
        pc.fit(model, pc.simulate(model, students).responses).save(Path(folder, "model.nc"), students=False)
        test = pc.AdaptiveTest(pc.load(Path(folder, "model.nc")), length=12, certainty=0.95, exposure=0.4)
    stored = test.start().to_json()
    while (item := test.next_item(state := test.scorer.start(stored))) is not None:
        score = int(not Q.loc[item, "carry"])  # this student can count and add
        stored = state.answer(item, score).to_json()
        print(item, score)
    print(state.recommend())
    return state.mastery()


if __name__ == "__main__":
    print(main())
