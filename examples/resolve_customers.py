"""Link a shop's customers to a newsletter's readers, as the records arrive."""

from openknn import EntityResolver

ARRIVALS = [
    ("shop", {"name": "Zoë van den Berg", "street": "14 Canal Street", "town": "Utrecht"}),
    ("shop", {"name": "Иван Петров", "street": "3 Harbour Road", "town": "Varna"}),
    ("shop", {"name": "Amara Okafor", "street": "220 Palm Avenue", "town": "Lagos"}),
    ("newsletter", {"name": "Petrov, Ivan", "street": "3 Harbor Rd", "town": "VARNA"}),
    ("newsletter", {"name": "Chidi Okafor", "street": "220 Palm Avenue", "town": "Lagos"}),
    ("newsletter", {"name": "Amara Okafor", "street": "220 Palm Ave", "town": "Lagos"}),
    ("newsletter", {"name": "zoe van den berg", "street": None, "town": "Utrecht"}),
]

resolver = EntityResolver()
for source, record in ARRIVALS:
    result = resolver.add(record, source)
    reason = "is new" if result.is_new else f"matches record {result.matches[0].record} ({result.score:.2f})"
    print(f"record {result.record}, {record['name']}, {reason}")
    for displaced in result.displaced:
        print(
            f"  and takes the place of record {displaced}, which is now entity {resolver.entity(displaced)}"
        )

print()
for entity, records in resolver.entities().items():
    print(f"entity {entity}:", " | ".join(str(ARRIVALS[record][1]["name"]) for record in records))
