"""Score a Parquet file of any size with Ray Data. Each worker loads the saved model, and changes nothing.

    python examples/score_parquet_with_ray.py MODEL INPUT.parquet OUTPUT_FOLDER

The vectors are in a list column "vector". The output has the other columns and the verdicts, and its rows
may come in another order. Without arguments, it makes up a small model and a small file.
"""

# needs: ray
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import ray

from openknn import Recognizer


class Scorer:
    def __init__(self, model_file):
        self.model = Recognizer.load(model_file)
        # A batch in which nothing is known must still get a label column of the labels' type.
        self.label_type = pa.array(list(self.model.classes)).type

    def __call__(self, batch):
        verdicts = self.model.recognize_many(np.stack(batch["vector"].to_numpy()))
        return (
            batch.drop_columns("vector")
            .append_column("status", pa.array(verdicts.status.astype(str)))
            .append_column("label", pa.array(verdicts.label, self.label_type))
            .append_column("p_value", pa.array(verdicts.p_value))
        )


def score(model_file, source, target):
    """All three paths must mean the same on every node."""
    scored = ray.data.read_parquet(source).map_batches(
        Scorer,
        fn_constructor_args=[model_file],
        batch_format="pyarrow",
        batch_size=8_192,
        compute=ray.data.ActorPoolStrategy(min_size=1),
    )
    scored.write_parquet(target, mode=ray.data.SaveMode.ERROR)


def made_up(folder):
    """Eight kinds of thing, of which the model knows six."""
    rng = np.random.default_rng(0)
    kinds = np.arange(21_000) % 8
    X = (3 * rng.normal(size=(8, 32))[kinds] + rng.normal(size=(len(kinds), 32))).astype("f4")
    model, taught = Recognizer(), np.flatnonzero(kinds[:1_000] < 6)
    model.learn_many(X[taught], [f"kind {kind}" for kind in kinds[taught]])
    model.save(folder / "model")
    pq.write_table(pa.table({"row": np.arange(20_000), "vector": list(X[1_000:])}), folder / "rows.parquet")
    return folder / "model", folder / "rows.parquet", folder / "verdicts"


if __name__ == "__main__":
    if len(sys.argv) not in (1, 4):
        sys.exit(__doc__)
    ray.init(include_dashboard=False)  # joins the cluster that RAY_ADDRESS names, or starts one here
    with tempfile.TemporaryDirectory() as scratch:
        paths = [str(Path(path).resolve()) for path in sys.argv[1:] or made_up(Path(scratch))]
        score(*paths)
        counts = pq.read_table(paths[2], columns=["status"]).group_by("status").aggregate([([], "count_all")])
        for status, count in zip(*counts.to_pydict().values(), strict=True):
            print(f"{status:6} {count:,}")
