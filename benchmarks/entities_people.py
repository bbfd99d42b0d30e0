"""Generated records of people, with the slips that clerks make, for any number of records."""

import random
import string
from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import accumulate

_SYLLABLES = [a + b + c for a in "bcdfghjklmnprstvwz" for b in "aeiou" for c in ("", "", "n", "r", "l", "s")]
_ROADS = ["street", "road", "avenue", "place", "crescent", "lane", "close", "circuit"]


def people(size: int, *, copies: int = 2, seed: int = 0) -> tuple[list[dict[str, str]], list[int], list[str]]:
    """`size` shuffled records, the person behind each, and its source. Each source holds a person once.

    Names and places follow Zipf's law, so that a large file has many namesakes and neighbours.
    """
    rng = random.Random(seed)
    count = -(-size // copies)

    def draw(vocabulary: int) -> list[str]:
        words = ["".join(rng.choices(_SYLLABLES, k=rng.randint(2, 3))) for _ in range(vocabulary)]
        return rng.choices(
            words, cum_weights=list(accumulate(1 / (rank + 10) for rank in range(vocabulary))), k=count
        )

    def digits(low: int, high: int) -> list[str]:
        return [str(rng.randrange(low, high)) for _ in range(count)]

    columns = {
        "given_name": draw(2_000),
        "surname": draw(20_000),
        "number": digits(1, 300),
        "street": [f"{name} {rng.choice(_ROADS)}" for name in draw(10_000)],
        "building": draw(5_000),
        "town": draw(3_000),
        "postcode": digits(1000, 8000),
        "state": [name[:3] for name in draw(8)],
        "born": [f"{year}{rng.randint(1, 12):02}{rng.randint(1, 28):02}" for year in digits(1920, 2010)],
        "licence": digits(10**6, 10**7),
    }
    rows = [(person, copy) for person in range(count) for copy in range(copies)][:size]
    rng.shuffle(rows)
    records = [{name: values[person] for name, values in columns.items()} for person, _ in rows]
    for record, (_, copy) in zip(records, rows, strict=True):
        for name in rng.sample(list(columns), rng.randint(1, 4) if copy else 0):
            record[name] = _slip(record[name], rng.choice(columns[name]), rng)
    return records, [person for person, _ in rows], [f"list {copy}" for _, copy in rows]


def _slip(value: str, other: str, rng: random.Random) -> str:
    place = rng.randrange(len(value))
    head, tail = value[:place], value[place:]
    stray = rng.choice(string.digits if value.isdigit() else string.ascii_lowercase)
    typos = [head + tail[1:], head + stray + tail, head + stray + tail[1:], head + tail[1::-1] + tail[2:]]
    return rng.choice([*typos, f"{head} {tail}", "", other])


def pairwise_f1(truth: Sequence[Hashable], found: Sequence[Hashable]) -> float:
    """F1 over the pairs of records that share an entity."""

    def pairs(labels) -> int:
        return sum(size * (size - 1) for size in Counter(labels).values())

    return 2 * pairs(zip(truth, found, strict=True)) / (pairs(truth) + pairs(found))
