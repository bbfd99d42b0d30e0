"""A model's questions for a person, the dialogue, and what each answer does."""

import difflib
import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import click

from openknn.cli.labelling import Spelling
from openknn.cli.terminal import counted, inert, say
from openknn.errors import InputError, NotFoundError
from openknn.inputs.columns import column_key
from openknn.labels import Label

HELP = "Type a label. Or press Enter to skip, /y to take the suggestion, /drop to delete, or /quit."
_SHOWN_CHARACTERS, _SHOWN_VALUES = 300, 6


class Question(NamedTuple):
    title: str
    points: list[str]  # a line for each
    suggestion: Label | None
    id: int
    is_group: bool = False


Answer = tuple[Question, Label | None]  # None deletes


def about_groups(model: Any, limit: int) -> list[Question]:
    questions = []
    for group in model.groups()[:limit]:
        title = f"Group {group.id}, of {counted(group.size, 'novel row')}"
        title += "" if group.fringe_of is None else f", may be the fringe of {group.fringe_of!r}"
        points = _described(model, group.exemplars, "observed")
        questions.append(Question(title, points, group.fringe_of, group.id, is_group=True))
    return questions


def about_suspects(model: Any, limit: int) -> list[Question]:
    return [
        Question(
            f"Labelled {suspect.label!r}, but looks like {suspect.likely!r} ({suspect.probability:.0%})",
            _described(model, [suspect.id], None),
            suspect.likely,
            suspect.id,
        )
        for suspect in model.suspects()[:limit]
    ]


def about_observations(model: Any, limit: int) -> list[Question]:
    points, names = model.to_label(limit), model.columns
    candidates = [None] * len(points)
    if points and not callable(model.options.get("encoder")):  # such a model takes no vectors
        candidates = model.recognize_many([point.vector for point in points]).candidate.tolist()
    return [
        Question("Worth a label", [_line(point, names)], candidate, point.id)
        for point, candidate in zip(points, candidates, strict=True)
    ]


# The observations come last, so that they are chosen in the light of the other answers.
KINDS: list[Callable[[Any, int], list[Question]]] = [about_groups, about_suspects, about_observations]


def ask(questions: Sequence[Question], classes: Iterable[Label]) -> tuple[list[Answer], bool]:
    """The answers, and whether the person has quit."""
    known, answers = set(classes), list[Answer]()
    spelling = Spelling(known)
    try:
        for number, question in enumerate(questions, 1):
            say("")
            say(f"({number}/{len(questions)}) {question.title}:")
            for line in question.points:
                say(f"  {line}")
            answers += _answer(question, spelling, known)
    except (click.Abort, KeyboardInterrupt):
        return answers, True
    return answers, False


def apply(model: Any, answers: Sequence[Answer]) -> int:
    """Return how many took effect. One that the model has outrun since it asked must not lose the rest."""
    count = 0
    for question, label in answers:
        try:
            if label is None:
                (model.dismiss if question.is_group else model.remove)(question.id)
            else:
                (model.name if question.is_group else model.relabel)(question.id, label)
            count += 1
        except (InputError, NotFoundError) as error:
            kind = "group" if question.is_group else "point"
            say(f"Passed over the answer for {kind} {question.id}: {error}")
    return count


def _answer(question: Question, spelling: Spelling, known: set[Label]) -> list[Answer]:
    """None for a skip, or else one. It asks again until it understands."""
    prompt = inert("Label" if question.suggestion is None else f"Label (/y for {question.suggestion!r})")
    while text := click.prompt(prompt, default="", show_default=False, err=True).strip():
        if text in ("/q", "/quit"):
            raise click.Abort
        if text in ("/d", "/drop"):
            return [(question, None)]
        if text == "/y" and question.suggestion is not None:
            return [(question, question.suggestion)]
        try:
            label = spelling.label(text)
        except InputError as error:
            say(str(error))
            continue
        if label not in known and text.startswith("/"):
            say(HELP)
        elif label in known or _is_meant(label, known):
            known.add(label)
            return [(question, label)]
    return []


def _is_meant(label: Label, known: set[Label]) -> bool:
    """A slip of the finger would make a class, so a new label that is much like an old one is asked about."""
    keys = {column_key(each): each for each in known if isinstance(each, str)}
    close = difflib.get_close_matches(column_key(str(label)), keys, 1, cutoff=0.85)
    return not close or click.confirm(
        inert(f"Make a new class {label!r}, beside {keys[close[0]]!r}?"), err=True
    )


def _described(model: Any, ids: Sequence[int], origin: str | None) -> list[str]:
    lines, names = [], model.columns
    for id in ids:
        found = model.examples(origin=origin, after=id - 1 if id else None, limit=1)
        lines.append(_line(found[0], names) if found and found[0].id == id else f"id {id}")
    return lines


def _line(point: Any, names: list[str] | None) -> str:
    """What a person can tell a point by. Values without names are shown only if there is nothing else."""
    meta = None if point.meta is None else json.dumps(point.meta, ensure_ascii=False)
    session = None if point.session is None else f"session {point.session}"
    parts = [f"id {point.id}", *filter(None, [point.ref, point.text, meta, session])]
    if names or not (point.ref or point.text or meta):
        cells = point.vector.tolist() if point.row is None else list(point.row.values())
        values = [f"{cell:.4g}" if isinstance(cell, float) else cell or "" for cell in cells[:_SHOWN_VALUES]]
        if names:
            values = [f"{name}={value}" for name, value in zip(names, values, strict=False)]
        parts.append(" ".join(values) + " ..." * (len(cells) > _SHOWN_VALUES))
    return " | ".join(part[:_SHOWN_CHARACTERS] + "..." * (len(part) > _SHOWN_CHARACTERS) for part in parts)
