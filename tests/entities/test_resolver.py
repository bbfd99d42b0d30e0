import datetime
import pickle
import uuid
from concurrent.futures import ThreadPoolExecutor

import msgspec
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.entities_people import pairwise_f1, people
from openknn import EntityResolver
from openknn.entities import Move
from openknn.errors import DamagedFileError, InputError, LimitError, NotFoundError

OTHERS = ["Blue Door Books, 7 Mill Lane", "Harbour Fish Market, 90 Quay Road"]


def resolve(records, sources=None):
    resolver = EntityResolver()
    for record, source in zip(records, sources or [None] * len(records), strict=True):
        resolver.add(record, source)
    return resolver, [resolver.entity(record) for record in range(len(records))]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Jonathan Smith, 12 Baker Street", "Jonathon Smith, 12 Bakr Street"),
        ("Microsoft", "Microsofft"),
        ("Boston", "Bostn"),
        ("San Diego", "San Deigo"),
        ("محمد عبد الله", "مُحَمَّد عبد الله"),
        ("Smith, John", "john SMITH"),
        ("José Ñúñez-Großmann", "JOSE NUNEZ GROSSMANN"),
        ("Иван Петров, Москва", "Ivan Petrov, Moskva"),
        ("Αθήνα Παπαδοπούλου", "ΑΘΗΝΑ ΠΑΠΑΔΟΠΟΥΛΟΥ"),
        ("北京大学第一医院", "北京大学 第一医院"),
        ("北京市朝阳区建国路88号 王小明", "王小明建国路88号北京市朝阳区"),
        ("株式会社トヨタ自動車", "トヨタ自動車株式会社"),
        ("さくらインターネットサービス", "インターネットサービスさくら"),
        ("บริษัทสยามซีเมนต์กรุงเทพ", "กรุงเทพบริษัทสยามซีเมนต์"),
        ("삼성전자주식회사", "주식회사삼성전자"),
        ("北京大学", "Beijing Daxue"),
        ("NewYork", "New York"),
        ("Gist-Brocades N.V.", "Gist Brocades NV"),
        ("Barnes &amp; Noble", "Barnes & Noble"),
        ({"name": "Ada King", "town": "Ockham", "phone": "5550123"}, {"town": "Ockham", "name": "Ada King"}),
        ({"first": "Ada", "last": "King", "zip": 60609.0}, {"first": "King", "last": "Ada", "zip": "60609"}),
        ({"name": "Ada King", "born": datetime.date(1815, 12, 10), "fax": np.nan}, "Ada King 1815-12-10"),
        ({"authors": ["A. King", "C. Babbage"], "note": None}, {"by": "C Babbage, A King"}),
    ],
)
def test_two_spellings_are_one_entity(first, second):
    resolver = EntityResolver()
    assert all(result.is_new for result in resolver.add_many([first, *OTHERS]))
    result = resolver.add(second)
    assert (result.record, result.entity, result.is_new) == (3, 0, False)
    assert [(match.record, match.score) for match in result.matches] == [(0, result.score)]
    assert result.score >= resolver.threshold


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("John Smith", "Mary Smith"),
        ("王伟", "汪薇"),
        ("12 Mill Lane", "47 Mill Lane"),
        ("", ""),
        ({"a": None}, {"a": " - "}),
        ({}, {}),
    ],
)
def test_different_or_empty_records_stay_apart(first, second):
    assert resolve([first, second])[1] == [0, 1]


@pytest.mark.parametrize("sourced", [False, True])
def test_generated_people_are_resolved(sourced):
    records, truth, sources = people(1500, copies=3)
    assert pairwise_f1(truth, resolve(records, sources if sourced else None)[1]) > 0.99


@pytest.mark.parametrize("sources", [None, ["a", "b"] * 300])
def test_a_file_without_duplicates_gets_none(sources):
    assert len(set(resolve(people(600, copies=1)[0], sources)[1])) == 600


@pytest.mark.parametrize("size", [30, 100, 400])
def test_two_lists_of_different_people_are_not_paired_off(size):
    names = [f"{row['given_name']} {row['surname']} {row['town']}" for row in people(size, copies=1)[0]]
    assert len(set(resolve(names, ["a", "b"] * (size // 2))[1])) >= 0.99 * size


def test_a_field_that_never_agrees_loses_its_weight():
    records, truth, _ = people(600)
    resolver, found = resolve([record | {"tag": str(900_000 + 7 * n)} for n, record in enumerate(records)])
    assert resolver.weights["tag"] < 0.2 < 0.7 < resolver.weights["surname"]
    assert pairwise_f1(truth, found) > 0.99


@pytest.mark.parametrize(
    "stamp",
    [
        lambda n: {"id": n},
        lambda n: {"Record No": f"rec-{n:06}"},
        lambda n: {"ref": uuid.uuid5(uuid.NAMESPACE_OID, str(n))},
        lambda n: {"seen": datetime.datetime(2024, 1, 1) + datetime.timedelta(seconds=977.123 * n)},
        lambda n: {"seen": f"2024-05-01T12:{n:02}:11Z" if n else None, "t": 1714560000.125 + 77 * n},
        lambda n: {"link": f"https://example.org/rows/{7919**3 * (n + 1)}"},
    ],
)
def test_row_ids_and_time_stamps_hide_no_match(stamp):
    names = ["Acme", "John Smith", "Mary Brown", "ACME", "Jon Smith", "Peter Brown", "Brown, Mary"] * 4
    resolver, found = resolve([{"name": name} | stamp(n) for n, name in enumerate(names)])
    assert found == [0, 1, 2, 0, 1, 3, 2] * 4
    assert EntityResolver.from_state(resolver.state()).add({"name": "acme"} | stamp(50)).entity == 0


def test_an_id_that_duplicates_share_is_evidence():
    rows = [("4471902", "Bob Smith"), ("8830155", "Ann Smith"), ("4471902", "Robert Smith")]
    assert resolve([{"tax_id": id, "name": name} for id, name in rows])[1] == [0, 1, 0]
    records, truth, _ = people(300)
    resolver, _ = resolve([row | {"id": 5 * person} for row, person in zip(records, truth, strict=True)])
    assert resolver.weights["id"] > 0.9


@pytest.mark.parametrize("names", [["margaret hamilton"], ["acme corporation", "globex industries"]])
def test_a_file_of_nothing_but_typos_of_few_names(rng, names):
    truth = rng.integers(len(names), size=60).tolist()
    places = rng.choice([0, 1, 2, 3, 5, 7, 9, 10, 11, 12, 13, 14, 15], size=60).tolist()  # of letters
    typed = [names[name][:at] + names[name][at + 1 :] for name, at in zip(truth, places, strict=True)]
    assert pairwise_f1(truth, resolve(typed)[1]) > 0.9


def test_many_copies_do_not_make_an_entitys_words_look_common():
    resolver, _ = resolve(["Northwind Traders Limited"] * 400 + OTHERS)
    assert resolver.add("Northwind Tradres Limited").entity == 0


@pytest.mark.parametrize(
    "shared", ["customer", "Northwind Traders, regional sales office, active account, paid by invoice"]
)
def test_text_that_every_record_has_joins_none_of_them(shared):
    names = [row["given_name"] + row["surname"] for row in people(150, copies=1)[0]]
    assert len(set(resolve([{"name": name, "note": shared} for name in names])[1])) == 150
    assert len(set(resolve([f"{shared} {number}" for number in range(100, 250)])[1])) == 150


def test_a_record_joins_two_entities_and_its_removal_parts_them():
    resolver, _ = resolve(["alpha bravo charlie delta", "charlie delta golf hotel"])
    result = resolver.add("alpha bravo charlie delta golf hotel")
    assert (result.entity, result.merged, result.moved) == (0, (1,), (Move(1, 1, 0),))
    assert {match.record for match in result.matches} == {0, 1}
    with pytest.raises(NotFoundError, match="no entity 1"):
        resolver.members(1)
    assert resolver.remove(2) == [Move(1, 0, 2)]
    assert resolver.entities() == {0: [0], 2: [1]}
    with pytest.raises(NotFoundError, match="no record 2"):
        resolver.entity(2)


def test_a_chain_of_small_steps_does_not_snowball():
    words = [record["surname"] + record["town"] for record in people(70, copies=1)[0]]
    resolver = EntityResolver(threshold=0.6)
    resolver.add_many([" ".join(words[start : start + 6]) for start in range(60)])
    assert 2 <= max(map(len, resolver.entities().values())) <= 10


def test_a_better_match_displaces_a_worse_one_which_finds_its_own_partner():
    resolver = EntityResolver()
    resolver.add("Canon PowerShot digital camera SD1100 silver", "shop")
    assert resolver.add("Canon PowerShot digital camera SD1100 blue", "maker").entity == 0
    result = resolver.add("Canon PowerShot SD1100 digital camera, silver", "maker")
    assert (result.entity, result.displaced, result.moved) == (0, (1,), (Move(1, 0, 1),))
    result = resolver.add("Canon PowerShot SD1100 digital camera, blue", "shop")
    assert (result.entity, result.displaced) == (1, ())


def test_confirm_and_deny_outrank_scores_and_each_other():
    resolver, _ = resolve(["Ada King of Ockham", "Ada King, Ockham", "Countess of Lovelace"])
    assert resolver.confirm(0, 2) == [Move(2, 1, 0)]
    assert resolver.deny(0, 1) == [Move(1, 0, 2)]
    assert resolver.add("ada king ockham").entity == 2  # it resembles both, and does not rejoin them
    with pytest.raises(InputError, match="0 and 1 were denied"):
        resolver.confirm(2, 1)
    resolver.confirm(0, 1)
    assert resolver.entities() == {0: [0, 1, 2, 3]}
    with pytest.raises(InputError, match="by way of others"):
        resolver.deny(1, 2)
    resolver.remove(0)
    assert resolver.entities() == {0: [1, 2, 3]}


def test_a_confirmed_match_is_not_displaced():
    resolver, _ = resolve(["red oak table", "oak table"], ["a", "b"])
    resolver.confirm(0, 1)
    assert resolver.add("red oak table", "b").is_new
    with pytest.raises(InputError, match="one source"):
        resolver.confirm(0, 2)


texts = st.lists(st.sampled_from(["red", "oak", "table", "chair", "pine", "x9"]), max_size=4).map(" ".join)
ids = st.integers(0, 12)
adds = st.tuples(
    st.just("add"),
    texts,
    st.sampled_from([None, "a", "b", "c"]),
    st.sampled_from([None, None, None, "x", "y"]),
)
calls = st.one_of(
    adds,
    adds.map(tuple),
    st.tuples(st.sampled_from(["confirm", "deny"]), ids, ids),
    st.tuples(st.just("remove"), ids),
)


@given(st.lists(adds, min_size=12, max_size=12), st.lists(calls, min_size=20, max_size=60))
def test_any_calls_keep_the_promises(opening, calls):
    """The reported moves are all the moves; no entity breaks a rule; a restored copy acts alike."""
    resolver, entities, sources, verdicts, refs = EntityResolver(), {}, {}, {}, {}
    for verb, *arguments in opening + calls:
        twin = EntityResolver.from_state(resolver.state())
        try:
            result = getattr(resolver, verb)(*arguments)
        except (InputError, NotFoundError):
            assert resolver.entities() == twin.entities()
            continue
        assert getattr(twin, verb)(*arguments) == result
        if verb == "add":
            if result.ref:
                entities.pop(refs.get(result.ref), None)
                refs[result.ref] = result.record
            entities[result.record], sources[result.record] = result.entity, arguments[1]
        elif verb == "remove":
            del entities[arguments[0]]
        else:
            verdicts[frozenset(arguments)] = verb == "confirm"
        for move in result.moved if verb == "add" else result:
            assert entities[move.record] == move.old
            entities[move.record] = move.new
        groups = resolver.entities()
        assert entities == {record: entity for entity, group in groups.items() for record in group}
        for group in groups.values():
            named = [sources[record] for record in group if sources[record]]
            assert len(named) == len(set(named))
        for pair, same in verdicts.items():
            if pair <= entities.keys():
                assert (len({entities[record] for record in pair}) == 1) == same


def test_a_loaded_resolver_goes_on_as_the_saved_one(tmp_path):
    records, _, sources = people(500)
    resolver, _ = resolve(records[:300], sources[:300])
    resolver.remove(5)
    resolver.save(tmp_path / "people")
    twins = [EntityResolver.load(tmp_path / "people"), pickle.loads(pickle.dumps(resolver))]
    for record, source in zip(records[300:], sources[300:], strict=True):
        resolver.search(record | {"new field": "reading changes nothing"}, "new source")
        result = resolver.add(record, source)
        assert [twin.add(record, source) for twin in twins] == [result, result]
    assert msgspec.json.decode(msgspec.json.encode(result), type=type(result)) == result


def test_results_carry_refs_and_calls_take_them():
    resolver = EntityResolver()
    resolver.add_many([*OTHERS, "Ada King, Ockham"], refs=["books", None, "ada"])
    result = resolver.add("King, Ada (Ockham)", ref="king")
    assert (result.ref, [match.ref for match in result.matches]) == ("king", ["ada"])
    assert resolver.deny("ada", "king") == [Move(3, 2, 3, "king")]
    twin = EntityResolver.from_state(resolver.state())
    assert ([twin.ref(record) for record in range(4)], twin.entity("king")) == (
        ["books", None, "ada", "king"],
        3,
    )
    resolver.remove("books")
    assert "books" not in str(resolver.state()["refs"])


def test_a_ref_that_comes_again_replaces_its_record_unless_nothing_changed():
    resolver = EntityResolver()
    resolver.add_many([*OTHERS, OTHERS[0].upper()], refs=["a", "b", "c"])
    before = pickle.dumps(resolver)
    again = resolver.add(OTHERS[0], ref="a")
    assert (again.record, again.entity, [match.ref for match in again.matches]) == (0, 0, ["c"])
    assert pickle.dumps(resolver) == before
    assert resolver.add(OTHERS[1], ref="c").record == 3
    assert resolver.entities() == {0: [0], 1: [1, 3]}


def test_only_the_chosen_fields_are_compared_or_kept():
    resolver = EntityResolver(fields=["name"])
    rows = [("Acme", "copper wire"), ("Ink", "copper wire"), ("ACME", {"nested": "hose"})]
    assert [resolver.add({"name": name, "item": item}).entity for name, item in rows] == [0, 1, 0]
    assert b"copper" not in pickle.dumps(resolver)
    assert pickle.loads(pickle.dumps(resolver)).options == {"threshold": None, "fields": ["name"]}


def test_threads_may_share_a_resolver():
    resolver, (records, truth, _) = EntityResolver(), people(1000)
    with ThreadPoolExecutor(4) as pool:
        ids = [result.record for result in pool.map(resolver.add, records)]
    assert sorted(ids) == list(range(1000))
    assert pairwise_f1(truth, [resolver.entity(id) for id in ids]) > 0.99


def test_a_removed_record_is_gone_from_the_file_and_from_memory(tmp_path):
    resolver, _ = resolve([f"confidential{number} " * 200 for number in range(40)] + OTHERS)
    for record in range(40):
        resolver.remove(record)
    resolver.save(tmp_path / "left")
    assert b"confid" not in (tmp_path / "left").read_bytes()
    assert resolver._index.starts[42] < 65_536
    assert (len(resolver), resolver.search("confidential7"), resolver.add(OTHERS[0]).is_new) == (2, [], False)


@pytest.mark.parametrize(
    ("column", "value"),
    [("parent", 7), ("novelty", 3), ("lengths", 1), ("calls", 9), ("entity", 5), ("text", 31)],
)
def test_an_altered_state_is_refused(column, value):
    state = resolve(OTHERS)[0].state()
    state["index"][column][0] = value
    with pytest.raises(DamagedFileError):
        EntityResolver.from_state(state)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda resolver: resolver.add(7), InputError, "string or a dict"),
        (lambda resolver: resolver.add({"a": {"b": 1}}), InputError, "field 'a'"),
        (lambda resolver: resolver.add({1: "b"}), InputError, "field's name"),
        (lambda resolver: resolver.add({"a": "b"}, source=["x"]), InputError, "source's name"),
        (lambda resolver: resolver.add("x" * 100_001), LimitError, "100,001 characters"),
        (lambda resolver: resolver.add({str(n): "x" for n in range(300)}), LimitError, "field names"),
        (lambda resolver: resolver.add_many([{"a": "b"}, None]), InputError, "row 1"),
        (lambda resolver: resolver.add_many("one"), InputError, "list of records"),
        (lambda resolver: resolver.add_many(pd.DataFrame({"a": ["b"]})), InputError, "got a frame"),
        (lambda resolver: resolver.entity(0.5), InputError, "integer that add returned"),
        (lambda resolver: resolver.entity("Ada"), NotFoundError, "no record has the ref 'Ada'"),
        (lambda resolver: resolver.add("Ada", ref=7), InputError, "ref 7 is not text"),
        (lambda resolver: resolver.add_many(["a", "b"], refs=["r", "r"]), InputError, "2 rows have the ref"),
        (lambda resolver: resolver.add_many(["a", "b"], refs=["r"]), InputError, "2 rows but 1 refs"),
        (lambda resolver: EntityResolver(fields="name"), InputError, "list of one or more names"),
        (
            lambda resolver: EntityResolver(fields=["nam"]).add({"name": "Ada"}),
            InputError,
            "none of the fields",
        ),
        (lambda resolver: resolver.remove(2), NotFoundError, "no record 2"),
        (lambda resolver: resolver.deny(0, 0), InputError, "itself"),
        (lambda resolver: EntityResolver(threshold=80), InputError, "at most 1"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(call, error, message):
    resolver, _ = resolve(OTHERS)
    before = pickle.dumps(resolver)
    with pytest.raises(error, match=message):
        call(resolver)
    assert pickle.dumps(resolver) == before


def test_a_batch_must_be_a_collection():
    with pytest.raises(InputError, match="expected a list of records, got None"):
        EntityResolver().add_many(None)
