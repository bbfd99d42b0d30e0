"""Pairwise F1 and records a second of the EntityResolver, and splink's rate beside it.

    python benchmarks/entities.py quality --data DIR
    python benchmarks/entities.py splink --data DIR

DIR holds er/NAME.csv files. Rows with one `entity_id` match; `source`, if there, is given as the source.
"""

import argparse
import csv
import logging
import time
from pathlib import Path

import numpy as np
from entities_people import pairwise_f1, people
from report import figures, heading, row

from openknn import EntityResolver


def load(path: Path, seed: int) -> tuple[list[dict], list, list]:
    """Shuffled records without their ids, the true entities, and the sources."""
    with path.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    rows = [rows[at] for at in np.random.default_rng(seed).permutation(len(rows))]
    hidden = {"record_id", "entity_id", "source", "Source"}
    records = [{name: value for name, value in each.items() if name not in hidden} for each in rows]
    return records, [each["entity_id"] for each in rows], [each.get("source") for each in rows]


def ours(records: list[dict], truth: list, sources: list) -> tuple[float, float]:
    """F1, and records a second."""
    resolver, start = EntityResolver(), time.perf_counter()
    for record, source in zip(records, sources, strict=True):
        resolver.add(record, source)
    rate = len(records) / (time.perf_counter() - start)
    return pairwise_f1(truth, [resolver.entity(record) for record in range(len(records))]), rate


def report(path: Path, n_shuffles: int) -> None:
    shuffles = [load(path, seed) for seed in range(n_shuffles)]
    f1, (records, truth, sources) = [ours(*shuffle)[0] for shuffle in shuffles], shuffles[0]
    without = f"{ours(records, truth, [None] * len(truth))[0]:.3f}" if any(sources) else "-"
    row(path.stem, f"{len(records):,}", f"{f1[0]:.3f}", f"{min(f1):.3f} to {max(f1):.3f}", without)


def splink_on_febrl(records: list[dict], truth: list, sources: list) -> tuple[float, float, float]:
    """F1, records a second from training to clusters, and the same once trained. One thread."""
    import duckdb
    import pandas as pd
    import splink.comparison_library as cl
    from splink import DuckDBAPI, Linker, SettingsCreator, block_on

    logging.disable(logging.WARNING)
    table = pd.DataFrame(records).replace("", None).assign(unique_id=range(len(records)), side=sources)
    database = DuckDBAPI(duckdb.connect(config={"threads": 1}))
    settings = SettingsCreator(
        link_type="link_only",
        comparisons=[
            *map(cl.NameComparison, ["given_name", "surname"]),
            *(
                cl.DamerauLevenshteinAtThresholds(c, [1, 2])
                for c in ["date_of_birth", "soc_sec_id", "postcode"]
            ),
            *(cl.JaroWinklerAtThresholds(c, [0.9, 0.7]) for c in ["address_1", "address_2", "suburb"]),
            *(
                cl.ExactMatch(c).configure(term_frequency_adjustments=True)
                for c in ["street_number", "state"]
            ),
        ],
        blocking_rules_to_generate_predictions=[
            *map(block_on, ["soc_sec_id", "given_name", "surname", "date_of_birth", "postcode"])
        ],
    )
    start = time.perf_counter()
    sides = [database.register(side, dataset_display_name=name) for name, side in table.groupby("side")]
    linker = Linker(sides, settings)
    sure = [block_on("soc_sec_id"), block_on("given_name", "surname", "date_of_birth")]
    linker.training.estimate_probability_two_random_records_match(sure, recall=0.9)
    linker.training.estimate_u_using_random_sampling(max_pairs=1e6, seed=0)
    for column in ("date_of_birth", "postcode"):
        linker.training.estimate_parameters_using_expectation_maximisation(block_on(column))
    trained = time.perf_counter()
    pairs = linker.inference.predict(threshold_match_probability=0.5)
    clusters = linker.clustering.cluster_pairwise_predictions_at_threshold(pairs, 0.5).as_pandas_dataframe()
    end = time.perf_counter()
    f1 = pairwise_f1(truth, clusters.sort_values("unique_id")["cluster_id"].tolist())
    return f1, len(records) / (end - start), len(records) / (end - trained)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task", choices=["quality", "splink"])
    parser.add_argument("--data", type=Path, default=Path("data"))
    parser.add_argument("--shuffles", type=int, default=5)
    arguments = parser.parse_args()
    ours(*people(300))  # compiles
    if arguments.task == "quality":
        heading("File", "Records", "F1", "Range", "Without `source=`")
        for path in sorted((arguments.data / "er").glob("*.csv")):
            report(path, arguments.shuffles)
    else:
        febrl = load(arguments.data / "er" / "febrl4.csv", 0)
        (f1, rate), (peer_f1, *peer_rates) = ours(*febrl), splink_on_febrl(*febrl)
        ratios = [f"{rate / peer_rate:.1f}x" for peer_rate in peer_rates]
        heading("File", "F1", "splink's", "Records a second", "Against splink", "Once splink is trained")
        row("febrl4", *figures([f1, peer_f1], ".3f"), f"{round(rate, -2):,.0f}", *ratios)


if __name__ == "__main__":
    main()
