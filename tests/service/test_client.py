"""A Client against a local twin."""

import asyncio
import inspect
import os
import pickle
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import zmq

from openknn import AsyncClient, Client, EntityResolver, Recognizer, Tracker, Verdict, Verdicts
from openknn.errors import ForbiddenError, InputError, LimitError, NoReplyError, NotFoundError, OpenKNNError
from openknn.metric import Weighted, lca
from openknn.service.operations import KINDS, METHODS, PROPERTIES, model_class


def comparable(result):
    """`repr` tells 1 from "1" and from True, and takes NaN for equal to itself."""
    if isinstance(result, Verdicts):
        return [comparable(verdict) for verdict in result]
    return repr(result.as_dict() if isinstance(result, Verdict) else result)


def assert_same(steps, local, remote):
    for step in steps:
        assert comparable(step(remote)) == comparable(step(local)), inspect.getsource(step)


def test_every_verb_answers_as_a_local_model_does(client, blobs):
    X, y = blobs
    learned = lca(X)
    strangers = X[::3] - 6 * np.eye(6)[0] + 8 * np.eye(6)[4]
    steps = [
        lambda m: (m.width, m.classes, len(m), m.options),
        lambda m: m.recognize(X[0]),
        lambda m: m.learn_many(X[:100], y[:100], weights=np.linspace(1, 2, 100)),
        lambda m: m.learn(X[100].tolist(), np.int64(1), weight=np.float32(2)),
        lambda m: m.enroll("bo", X[:5] - 9),
        lambda m: m.recognize(X[101].astype("f8") + 1e-9),
        lambda m: m.recognize_many(X[::-2]),
        lambda m: m.recognize_many(X[:4], distinct=True),
        lambda m: m.recognize_many(X[:4], among=list(m.classes)[:1]),
        lambda m: m.recognize_as_one(X[:9:3], among=list(m.classes)[:1]),
        lambda m: m.recognize_many([]),
        lambda m: m.observe(X[102]),
        lambda m: m.observe_many(strangers),
        lambda m: m.groups(),
        lambda m: m.name(m.groups()[0].id, "cy"),
        lambda m: m.retract(),
        lambda m: m.deny(X[103] + 1, label=1),
        lambda m: m.remove(np.int64(3)),
        lambda m: m.relabel(4, "ada"),
        lambda m: m.suspects(),
        lambda m: m.rename("bo", 7),
        lambda m: m.tune(),
        lambda m: m.forget(7),
        lambda m: m.set_metric(Weighted(np.arange(1, 7))),
        lambda m: m.recognize_many(X),
        lambda m: m.set_metric(learned),
        lambda m: m.recognize(X[0]),
        lambda m: m.set_metric("cosine"),
        lambda m: (m.novelty_threshold, m.held_out_novelty([1, 2]), m.nearest_group(X[0] + 50)),
        lambda m: m.prune(keep=0.5),
        lambda m: m.recognize_many(X),
        lambda m: (m.width, m.classes, len(m), m.rates, m.options),
    ]
    assert_same(steps, Recognizer(), client)


def test_columns_are_matched_by_name_as_a_local_model_does(client, blobs):
    pd = pytest.importorskip("pandas")
    X, y = blobs
    frame = pd.DataFrame(X, columns=list("abcdef"))
    untidy = frame[list("fedcba")].rename(columns=str.upper).assign(note="text", day=pd.Timestamp(0))
    steps = [
        lambda m: m.learn_many(frame, y),
        lambda m: m.columns,
        lambda m: m.recognize_many(frame[list("fedcba")]),
        lambda m: m.recognize_many(untidy),
        lambda m: m.observe_many(untidy[:3].to_dict("records")),
        lambda m: m.recognize(untidy.iloc[1]),
        lambda m: m.learn(dict(zip("fedcba", X[0], strict=True)), "bo"),
        lambda m: m.recognize_many(pd.Series(list(X[:3]))),
    ]
    assert_same(steps, Recognizer(), client)
    with pytest.raises(InputError, match="needs the columns"):
        client.recognize({"z": 1})
    with pytest.raises(InputError, match="give the model an `encoder`"):
        client.recognize_many(["some text"])
    with pytest.raises(ForbiddenError, match="cannot choose an encoder"):
        client.create(encoder="any")


def test_other_kinds_of_model_answer_as_local_ones_do(server, name):
    people = [
        {"name": who, "born": np.int64(1815 + i // 2)} for i, who in enumerate(["Ada L", "Ada L.", "Bo"])
    ]
    resolving = [
        lambda m: m.add_many(people),
        lambda m: m.add({"name": "Cy", "born": float("nan")}, source="list"),
        lambda m: (m.search("ada"), m.confirm(0, 1), m.deny(2, 3), m.members(m.entity(0)), m.remove(2)),
        lambda m: (m.entities(), m.threshold, m.weights, m.options, len(m)),
    ]
    tracking = [
        lambda m: [
            m.update([[t, 0], [50, t]], scores=[0.9, 0.8], features=np.eye(2), dt=2) for t in range(20)
        ],
        lambda m: (m.update([]), len(m), m.options),
    ]
    for kind, local, steps in [
        ("entities", EntityResolver(threshold=0.5), resolving),
        ("tracker", Tracker(patience=5), tracking),
    ]:
        with Client(server.address, model=f"{name}-{kind}", kind=kind) as client:
            client.create(**local.options)
            assert_same(steps, local, client)
        with Client(server.address, model=client.model) as mistaken:
            with pytest.raises(InputError, match=f"of kind '{kind}'"):
                mistaken.learn([1.0], "ada")
            mistaken.drop()


def test_reembedding_a_served_or_stored_model(server, client, blobs, tmp_path):
    def halved(example):
        return example.vector[:3] / 2

    def encoder(x):
        return x[::-1]

    X, y = blobs
    local, pipe = Recognizer(), AsyncClient(server.address, model=client.model)
    with Recognizer.open(tmp_path / "data") as stored:
        for model in (local, client, stored):
            model.learn_many(X, y)
            model.deny(X[0] + 1, "ada")
            model.reembed(halved)
        assert client.examples() == stored.examples() == local.examples()
        asyncio.run(pipe.reembed(lambda example: halved(example)[::-1]))
        for model in (local, stored):
            model.reembed(halved, encoder=encoder)
            model.set_options(k=3)
        assert client.examples() == local.examples()
        assert comparable(stored.recognize(X[0, :3])) == comparable(local.recognize(X[0, :3]))
        with Recognizer.open(shutil.copytree(tmp_path / "data", tmp_path / "crashed")) as reopened:
            assert (reopened.examples(), reopened.options) == (local.examples(), {"k": 3})
    for choose in (
        lambda: client.reembed(lambda example: "text", "any"),
        lambda: client.set_options(encoder="any"),
    ):
        with pytest.raises(ForbiddenError, match="cannot choose an encoder"):
            choose()


def test_examples_come_in_pages_that_the_clients_join(server, client, open_socket, rng):
    client.learn_many(rng.normal(size=(10, 40_000)), ["ada", "bo"] * 5)
    plain = open_socket(zmq.REQ, server.address)
    plain.send_json({"op": "examples", "model": client.model, "limit": 9})
    assert [example["id"] for example in plain.recv_json()["result"]] == [0, 1, 2]
    assert [example.id for example in client.examples(after=0, limit=7)] == list(range(1, 8))
    pipe = AsyncClient(server.address, model=client.model)
    assert [example.id for example in asyncio.run(pipe.examples("bo"))] == [1, 3, 5, 7, 9]


def test_a_frame_of_records_is_refused_and_its_column_names_are_not_stored(server, name):
    with Client(server.address, model=f"{name}-frame", kind="entities") as client:
        client.create()
        with pytest.raises(InputError, match="got a frame"):
            client.add_many(pd.DataFrame({"name": ["Ada"], "city": ["London"]}))
        assert len(client) == 0
        client.drop()


@pytest.mark.parametrize("kind", KINDS)
def test_the_table_has_every_public_member_with_its_parameters(kind):
    model, table = model_class(kind), {op.method: op for op in METHODS + PROPERTIES if op.kind == kind}
    local_only = {"save", "load", "open", "state", "from_state", "subscribe", "encoder", "reembed"}
    assert {name for name in dir(model) if name[0] != "_"} - local_only == table.keys() - {"__len__"}
    for name, operation in table.items():
        member = getattr(model, name)
        assert isinstance(member, property) == (operation in PROPERTIES)
        own = list(inspect.signature(getattr(member, "fget", member)).parameters.values())[1:]
        listed = [(name, form.required) for name, form in operation.parameters.items()]
        assert listed == [(parameter.name, parameter.default is parameter.empty) for parameter in own]


@pytest.mark.parametrize(
    "call",
    [
        lambda m: m.learn([1.0, 2.0], "ada"),
        lambda m: m.learn([np.nan] * 6, "ada"),
        lambda m: m.learn(np.full(6, np.inf), "ada"),
        lambda m: m.learn([1.0] * 6, ["ada"]),
        lambda m: m.learn([1.0] * 6, True),
        lambda m: m.learn([1.0] * 6, "a" * 1_001),
        lambda m: m.learn([1.0] * 6, "ada", weight=-1),
        lambda m: m.learn_many([[1.0] * 6], ["ada", "bo"]),
        lambda m: m.learn_many([[1.0] * 6], "a"),
        lambda m: m.remove(10_000),
        lambda m: m.forget("nobody"),
        lambda m: m.set_metric("taxi"),
    ],
)
def test_errors_are_those_of_a_local_model(client, blobs, call):
    errors = []
    for model in (Recognizer(), client):
        model.learn_many(*blobs)
        with pytest.raises(OpenKNNError) as caught:
            call(model)
        errors.append((caught.type, str(caught.value), len(model)))
    assert errors[0] == errors[1]


def test_models_are_apart_and_made_on_purpose(server, client, name):
    client.learn([1.0], "ada")
    with Client(server.address, model=f"{name}-b") as other:
        with pytest.raises(NotFoundError, match="create"):
            other.learn([1.0, 2.0], "bo")
        with pytest.raises(InputError, match="flase_reject"):
            other.create(flase_reject=0.1)
        other.create(k=3, metric=Weighted([1, 2]))
        other.create(k=3, metric=Weighted([1, 2]))
        with pytest.raises(InputError, match="has k=3, not 4"):
            other.create(k=4)
        other.learn([1.0, 2.0], "bo")
        assert (client.classes, other.classes) == ({"ada": 1}, {"bo": 1})
        other.drop()
        assert other.model not in client.stats()["models"]
        assert not list((server.folder / "data").glob(f"{other.model}*"))


@pytest.mark.parametrize("name", ["../out", "a/b", "/tmp/a", "..", "", "A", "a\n", "a\0", "é", "a" * 65])
def test_a_name_cannot_leave_the_data_folder(server, name):
    before = set(server.folder.rglob("*.model*"))
    with Client(server.address, model=name) as client:
        for call in (client.create, client.drop, client.snapshot):
            with pytest.raises(InputError):
                call()
    assert set(server.folder.rglob("*.model*")) == before


def test_batches_past_the_limits_are_refused(client):
    with pytest.raises(LimitError, match="250,001 rows"):
        client.recognize_many(np.ones((250_001, 1), "f4"))
    with pytest.raises(LimitError, match="bytes is over the limit"):
        client.recognize_many(np.zeros((1_100, 65_000), "f4"))
    assert len(client.recognize_many(np.ones((100, 50_000), "f4"))) == 100


def test_save_and_backup_copy_a_live_model(server, client, blobs, tmp_path):
    X, y = blobs
    client.learn_many(X, y)
    client.save(tmp_path / "model")
    assert comparable(Recognizer.load(tmp_path / "model").recognize_many(X)) == comparable(
        client.recognize_many(X)
    )
    assert client.model in client.backup(tmp_path / "copy")
    with pytest.raises(InputError, match="not empty"):
        client.backup(tmp_path / "copy")


def test_silence_is_a_timeout_that_names_the_address(tmp_path):
    started = time.monotonic()
    with (
        Client(f"ipc://{tmp_path}/none", timeout=0.2) as client,
        pytest.raises(NoReplyError, match=r"none.*running"),
    ):
        client.ping()
    assert time.monotonic() - started >= 0.2
    with pytest.raises(TimeoutError, match="may yet have been applied"):
        asyncio.run(AsyncClient(f"ipc://{tmp_path}/none", timeout=0.2).learn([1.0], "ada"))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_threads_and_forked_children_may_share_a_client(client):
    with ThreadPoolExecutor(4) as pool:
        ids = list(pool.map(lambda i: client.learn([float(i)], "ada"), range(40)))
    if (child := os.fork()) == 0:
        try:
            client.learn([-1.0], "child")
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    client.learn([-2.0], "parent")
    assert sorted(ids) == list(range(40))
    assert client.classes == {"ada": 40, "child": 1, "parent": 1}


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_an_async_client_serves_forked_children_and_any_number_of_loops(server, client):
    early = AsyncClient(server.address, model=client.model)

    def learn(label):
        async def many():
            await asyncio.gather(*(early.learn([float(x)], label) for x in range(20)))

        asyncio.run(many())

    for label in ("before any use", "after a use"):
        if (child := os.fork()) == 0:
            try:
                learn(label)
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        learn("parent")
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(learn, ["thread"] * 4))
    assert client.classes == {"before any use": 20, "parent": 40, "after a use": 20, "thread": 80}


def test_a_pickled_client_writes_under_a_name_of_its_own(server, client):
    pipe = AsyncClient(server.address, model=client.model)
    assert (client.learn([0.0], "ada"), asyncio.run(pipe.learn([0.0], "ada"))) == (0, 1)
    pickles = pickle.dumps(client), pickle.dumps(pipe)
    assert [pickle.loads(pickles[0]).learn([1.0], "ada") for _ in range(2)] == [2, 3]
    assert [asyncio.run(pickle.loads(pickles[1]).learn([1.0], "ada")) for _ in range(2)] == [4, 5]


@pytest.mark.parametrize("kind", [Client, AsyncClient])
def test_a_property_cannot_be_set(kind):
    for name in ("classes", "novelty_threshold", "options", "encoder"):
        with pytest.raises(AttributeError, match="cannot be set"):
            setattr(kind(), name, None)


def test_pipelined_calls_are_applied_in_order(server, client, blobs):
    X, y = blobs
    calls = [call for x, label in zip(X, y, strict=True) for call in (("recognize", x), ("learn", x, label))]
    calls += [(verb, x + 2) for verb in ("observe", "recognize") for x in X]

    async def main():
        async with AsyncClient(server.address, model=client.model) as pipe:
            results = await asyncio.gather(*(getattr(pipe, verb)(*args) for verb, *args in calls))
            mixed = [pipe.observe(X[0]), pipe.observe([1.0]), pipe.observe(X[1]), pipe.classes, pipe.size()]
            return results, await asyncio.gather(*mixed, return_exceptions=True)

    results, mixed = asyncio.run(main())
    local = Recognizer()
    assert list(map(comparable, results)) == [
        comparable(getattr(local, verb)(*args)) for verb, *args in calls
    ]
    assert isinstance(mixed.pop(1), InputError)
    expected = [local.observe(X[0]), local.observe(X[1]), local.classes, len(local)]
    assert list(map(comparable, mixed)) == list(map(comparable, expected))


def test_claims_that_wait_together_keep_their_own_lists(server, client, blobs):
    X, _ = blobs
    client.learn_many(X, np.arange(len(X)) % 3)
    claims = [None, [0], [0], 1, 1, [0, 2]] * 20

    async def ask():
        async with AsyncClient(server.address, model=client.model) as other:
            return await asyncio.gather(*(other.recognize(X[0], among) for among in claims))

    assert asyncio.run(ask()) == [client.recognize(X[0], among) for among in claims]
