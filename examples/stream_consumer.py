"""A server between two ZeroMQ streams: rows of image segments go in, and verdicts come out.

The server knows six kinds of segment. The stream also carries a seventh, grass.
"""

import json
import tempfile
from collections import Counter

import zmq
from river.datasets import ImageSegments

from openknn import Client
from openknn.service.process import ServerProcess

rows = [(list(features.values()), label) for features, label in ImageSegments()]
taught = [(x, label) for x, label in rows[:1_500] if label != "grass"]
stream = rows[1_500:]

with tempfile.TemporaryDirectory() as folder, zmq.Context() as context:
    points_address, verdicts_address = f"ipc://{folder}/points", f"ipc://{folder}/verdicts"

    # The same as: openknn serve --input pull ADDRESS --output push ADDRESS
    with (
        ServerProcess("--input", "pull", points_address, "--output", "push", verdicts_address) as server,
        Client(server.address) as client,
        context.socket(zmq.PUSH) as producer,
        context.socket(zmq.PULL) as consumer,
    ):
        client.learn_many(*zip(*taught, strict=True))

        # Neither end needs openknn: any program with ZeroMQ and JSON will do.
        producer.connect(points_address)
        consumer.connect(verdicts_address)
        for number, (x, _) in enumerate(stream):
            producer.send_json({"op": "observe", "x": x, "key": number})

        answers: dict[str, Counter] = {label: Counter() for _, label in stream}
        for _ in stream:
            reply = json.loads(consumer.recv())
            verdict, (_, truth) = reply["result"], stream[reply["key"]]
            answers[truth][verdict["label"] or verdict["status"]] += 1

for truth, counts in sorted(answers.items()):
    print(f"{truth:10}", ", ".join(f"{count} {answer}" for answer, count in counts.most_common()))
