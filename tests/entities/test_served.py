from benchmarks.entities_people import people
from openknn import Client, EntityResolver
from openknn.service.process import ServerProcess


def test_a_served_resolver_survives_a_kill_and_answers_as_a_local_one():
    records, _, sources = people(120)
    calls = [("add", record, sources[row], f"row {row % 110}") for row, record in enumerate(records)]
    calls[50:50] = [
        ("remove", "row 3"),
        ("deny", 4, "row 5"),
        ("add_many", records[:2], None, ["first", None]),
        ("ref", 7),
        ("ref", 51),
        ("confirm", 0, sources.index({"list 0": "list 1"}.get(sources[0], "list 0"))),
    ]
    local = EntityResolver(fields=list(records[0])[:-1])
    with ServerProcess() as server, Client(server.address, model="people", kind="entities") as served:
        served.create(**local.options)
        for number, (verb, *arguments) in enumerate(calls):
            if number == 80:
                server.kill()
                server.start()
            assert getattr(served, verb)(*arguments) == getattr(local, verb)(*arguments)
        assert (served.entities(), served.threshold) == (local.entities(), local.threshold)
