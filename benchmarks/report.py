"""Print a Markdown table row by row, as `renew.py` puts it on the page."""


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*titles: str) -> None:
    row(*titles)
    print("|---" * len(titles) + "|")


def figures(values, format: str = ".1f") -> list[str]:
    return [f"{value:{format}}" for value in values]
