"""Episodes as users meet them: announced, listed, named and dismissed."""

from typing import Any

import msgspec
import numpy as np

from openknn.errors import NotFoundError
from openknn.labels import as_label
from openknn.recognition.events import EpisodeEnded, EpisodeStarted
from openknn.recognition.model import Model
from openknn.recognition.monitoring.explanation import shared_features
from openknn.recognition.monitoring.monitor import Span, source_of
from openknn.recognition.monitoring.reasons import Feature
from openknn.recognition.points.examples import INFERRED, Examples
from openknn.recognition.tables import drop_unused_categories
from openknn.records import BLANK, Record, Session, columns_of
from openknn.settings import is_id


class Episode(msgspec.Struct, frozen=True):
    """A run of strange observations from one source.

    Attributes
    ----------
    id : int
        For `name_episode` and `dismiss_episode`. It is never used again.
    session : str, int or None
        The source.
    is_open : bool
        Whether it still goes on.
    size : int
        How many of its observations were rejected.
    members : list of int
        The ids of those that the model still holds, oldest first.
    refs, metas : list
        Those of each member, or None.
    features : list of Feature
        What makes the members strange, most of all first.
    """

    id: int
    session: Session | None
    is_open: bool
    size: int
    members: list[int]
    refs: list[str | None]
    metas: list[Any]
    features: list[Feature]

    def __repr__(self) -> str:
        session = "" if self.session is None else f", session={self.session!r}"
        names = [feature.name for feature in self.features]
        return f"Episode(id={self.id}{session}, size={self.size}, features={names}{', open' * self.is_open})"


def announce(model: Model, spans: list[Span], id: int | None = None, record: Record | None = None) -> None:
    """Tell subscribers of episodes that have just started or ended, at the observation `id`."""
    for span in spans if model.events.has_subscribers else ():
        members = _members(model, span)
        session = (record or BLANK).session if source_of(record) == span.source else _session(model, members)
        names = [feature.name for feature in shared_features(model, [members])[0]]
        kind = EpisodeStarted if span.is_open else EpisodeEnded
        model.post(kind(span.episode, session, span.first, span.last, id, span.size, names), members)


def listed(model: Model) -> list[Episode]:
    """Like a group, an episode lasts as long as the model holds some of its observations."""
    found = [(span, members) for span in model.monitor.spans() if (members := _members(model, span))]
    features = shared_features(model, [members for _, members in found])
    episodes = []
    for (span, members), own in zip(found, features, strict=True):
        refs, metas, sessions = columns_of(model.records.by_id, members).values()
        episodes.append(
            Episode(span.episode, sessions[0], span.is_open, span.size, members, refs, metas, own)
        )
    return episodes


def name(model: Model, episode: Any, label: Any) -> int:
    """Store an episode's points under their ids, as self-labelled. Return their number."""
    label, members = as_label(label), _close(model, episode)
    ids = np.array(members)
    examples = Examples.of(ids, model.observations.vectors(ids), origins=INFERRED)
    model.add_many(examples, [label] * len(ids), list(map(model.records.by_id.get, members)), None)
    return len(ids)


def dismiss(model: Model, episode: Any) -> None:
    model.take_out(np.array(_close(model, episode)))
    drop_unused_categories(model)


def forget_source(model: Model, session: Session) -> None:
    """Its episode ends, or else a later fault would join that one and raise no alert."""
    record = Record(session=session)
    announce(model, model.monitor.forget(source_of(record)), record=record)


def _close(model: Model, episode: Any) -> list[int]:
    """Take an episode off the list, and return its members."""
    for span in model.monitor.spans() if is_id(episode) else ():
        if span.episode == episode and (members := _members(model, span)):
            model.monitor.drop(span)
            if span.is_open:
                announce(model, [msgspec.structs.replace(span, is_open=False)])
            return members
    raise NotFoundError(f"there is no episode {episode!r:.80}; `episodes` lists those that exist")


def _members(model: Model, span: Span) -> list[int]:
    if model.observations is None:
        return []
    marks, records = model.observations.held.marks, model.records.by_id
    ids = marks["id"][marks["session"] == span.source >> 32]
    ids = np.sort(ids[(span.first <= ids) & (ids <= span.last)])
    return [id for id in ids.tolist() if source_of(records.get(id)) == span.source]


def _session(model: Model, members: list[int]) -> Session | None:
    return model.records.by_id.get(members[0], BLANK).session if members else None
