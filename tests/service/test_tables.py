"""Rows with categories and blanks, on the wire and in a journal."""

import shutil
import uuid

import msgspec
import pandas as pd
import pytest
import zmq

from openknn import Recognizer
from openknn.errors import InputError
from tests.tables import WEB, traffic

ASKED = [
    WEB,
    WEB | {"hops": pd.NA},
    {"bytes": 100, "hops": 20, "protocol": "udp"},
    WEB | {"protocol": "sctp"},
]


def teach(model):
    model.learn_many(*traffic(blank=0.05))
    model.learn(WEB | {"protocol": "gre", "hops": None}, "web")
    model.observe_many(ASKED)
    return model


def answers(model):
    return (
        model.categories,
        model.examples(),
        list(model.recognize_many(ASKED)),
        list(map(model.recognize, ASKED)),
    )


def test_a_client_answers_as_a_local_model_does(client):
    assert answers(teach(client)) == answers(teach(Recognizer()))


@pytest.mark.parametrize("is_served", [False, True])
def test_cells_that_are_objects_are_taken_alike_here_and_on_a_server(client, is_served):
    model, (frame, labels) = client if is_served else Recognizer(), traffic()
    for cells in ([[row, 0.5] for row in range(len(frame))], pd.to_timedelta(range(len(frame)), "s")):
        with pytest.raises(InputError, match="column 'extra'"):
            model.learn_many(frame.assign(extra=cells), labels)
    model.learn_many(frame.assign(trace=[uuid.UUID(int=row) for row in range(len(frame))]), labels)
    assert model.columns == list(frame.columns)
    assert model.recognize(WEB | {"tags": ["a", "b"]}).label == "web"
    with pytest.raises(InputError, match="a list or a dict"):
        model.recognize(WEB | {"protocol": ["tcp"]})


def test_a_journal_gives_the_same_model_and_forget_clears_the_folder(tmp_path):
    with Recognizer.open(tmp_path / "a") as model:
        teach(model).enroll("spy", [WEB | {"protocol": "secret", "bytes": 5e4}])
        shutil.copytree(tmp_path / "a", tmp_path / "b")
        with Recognizer.open(tmp_path / "b") as twin:
            assert answers(twin) == answers(model)
        model.forget("spy")
        assert not any(
            b"secret" in file.read_bytes() for file in (tmp_path / "a").rglob("*") if file.is_file()
        )


@pytest.mark.parametrize("codec", [msgspec.json, msgspec.msgpack])
def test_a_plain_object_is_a_row(server, name, client, open_socket, codec):
    socket, (frame, labels) = open_socket(zmq.REQ, server.address), traffic()

    def ask(op, **fields):
        socket.send(codec.encode({"op": op, "model": name, "key": [7], **fields}))
        return codec.decode(socket.recv())

    assert ask("learn_many", X=frame.assign(shape="round").to_dict("records"), y=labels)["ok"]
    reply = ask("recognize", x=WEB | {"hops": None, "shape": "round"})
    assert (reply["key"], reply["result"]["label"], reply["result"]["missing"]) == ([7], "web", ["hops"])
    columns = {key: [cell, cell] for key, cell in WEB.items()} | {
        "protocol": ["tcp", "sctp"],
        "shape": [None] * 2,
    }
    assert [each["label"] for each in ask("recognize_many", X=columns)["result"]] == ["web", None]
    verdicts = ask("recognize_many", X=[WEB, WEB | {"shape": "flat"}], detail="brief")["result"]
    assert [(each.get("missing"), each.get("unseen")) for each in verdicts] == [
        (["shape"], None),
        (None, ["shape"]),
    ]
    assert ask("recognize", x=WEB | {"hops": {"a": 1}})["error"]["code"] == "bad_input"


def test_an_option_called_self_is_bad_input(server, name, client, open_socket):
    socket = open_socket(zmq.REQ, server.address)
    socket.send_json({"op": "set_options", "model": name, "options": {"self": 1}})
    error = socket.recv_json()["error"]
    assert (error["code"], "'self'" in error["message"]) == ("bad_input", True)
