"""The state of the sequential test for each source, and the episodes that it has found."""

import zlib
from operator import setitem
from typing import Annotated

import msgspec

from openknn import archive
from openknn.recognition.monitoring import sequential
from openknn.recognition.monitoring.sequential import Run
from openknn.recognition.scoring.rule import Rule
from openknn.records import NO_SESSION, Record
from openknn.transactions import UndoLog

MAX_SOURCES = 16_384
MAX_ENDED = 1_024

_Share = Annotated[float, msgspec.Meta(ge=0, le=6)]
# The latest observation's id and p-value, the roughness, and the run that is under way.
_Source = tuple[int, _Share, _Share, Run | None]


class Span(msgspec.Struct, frozen=True, array_like=True):
    """Where an episode lies: among the rejected observations of one source, from one id to another."""

    episode: int
    source: int
    first: int
    last: int
    size: int
    is_open: bool


class _State(msgspec.Struct):
    sources: list[tuple[int, _Source]]
    ended: list[Span]
    next_episode: int


def source_of(record: Record | None) -> int:
    """A session's code, with a second checksum below it so that thousands of sources stay apart."""
    if record is None or record.session is None:
        return NO_SESSION
    return record.session_code << 32 | zlib.adler32(repr(record.session).encode())


class Monitor:
    """It holds ids and checksums, but no ref, session or vector."""

    def __init__(self, undo: UndoLog) -> None:
        self._undo = undo
        self._sources: dict[int, _Source] = {}
        self._ended: dict[int, Span] = {}
        self._next_episode = 0

    def note(
        self, source: int, id: int, p_value: float, novelty: float, is_rejected: bool, rule: Rule
    ) -> list[Span] | None:
        """Take in an observation's verdict. Return the episodes that it starts or ends, if any."""
        sources, news = self._sources, None
        if (before := sources.get(source)) is None:
            news = self._make_room() if len(sources) >= MAX_SOURCES else None
            sources, roughness, run = self._sources, sequential.FIRST_ROUGHNESS, None
            self._undo.append((sources.pop, source, None))
        else:
            self._undo.append((setitem, sources, source, before))
            _, previous, roughness, run = before
            # In a fault the p-values crowd together near zero, which would make any source look slow.
            if run is None:
                roughness = sequential.roughened(roughness, p_value - previous)
        if run is not None or is_rejected:
            run = sequential.extended(run or Run(id, id), id, p_value, novelty, is_rejected, rule)
            if sequential.is_over(run, roughness):
                news = news if run.episode is None else [self._end(source, run)]
                run = None
            elif is_rejected and run.episode is None and sequential.is_significant(run, roughness):
                self._undo.keep(self, "_next_episode")
                run.episode = self._next_episode
                self._next_episode += 1
                news = [_span(source, run, is_open=True)]
        sources[source] = id, p_value, roughness, run
        return news

    def spans(self) -> list[Span]:
        """In the order in which they started."""
        runs = ((source, run) for source, (*_, run) in self._sources.items())
        spans = [_span(source, run, is_open=True) for source, run in runs if run and run.episode is not None]
        return sorted([*spans, *self._ended.values()], key=lambda span: span.episode)

    def drop(self, span: Span) -> None:
        """Let go of an episode. If it is open, its source starts afresh."""
        if span.is_open:
            self._undo.keep_item(self._sources, span.source)
            self._sources[span.source] = (*self._sources[span.source][:3], None)
        else:
            self._undo.keep_item(self._ended, span.episode)
            del self._ended[span.episode]

    def forget(self, source: int) -> list[Span]:
        """Keep nothing of a source, as a short name can be found from its checksums. Return what ends."""
        spans = [span for span in self.spans() if span.source == source]
        for span in spans:
            self.drop(span)
        if source in self._sources:
            self._undo.keep_item(self._sources, source)
            del self._sources[source]
        return [msgspec.structs.replace(span, is_open=False) for span in spans if span.is_open]

    def state(self) -> archive.State:
        ended = [self._ended[episode] for episode in sorted(self._ended)]
        return msgspec.to_builtins(_State(sorted(self._sources.items()), ended, self._next_episode))

    def restore(self, state: archive.State) -> None:
        saved = msgspec.convert(state, _State)
        self._sources, self._next_episode = dict(saved.sources), saved.next_episode
        self._ended = {span.episode: span for span in saved.ended}
        if any(run and run.rows < 1 for *_, run in self._sources.values()):
            raise ValueError("it has a run of no observations")

    def _end(self, source: int, run: Run) -> Span:
        span, ended = _span(source, run, is_open=False), self._ended
        self._undo.keep_item(ended, span.episode)
        ended[span.episode] = span
        if len(ended) > MAX_ENDED:
            self.drop(min(ended.values(), key=lambda each: each.last))
        return span

    def _make_room(self) -> list[Span]:
        """Let go of a quarter of the sources: first those with no run under way, and the longest silent."""
        ranked = sorted(self._sources.items(), key=lambda each: (each[1][3] is not None, each[1][0]))
        count = MAX_SOURCES // 4
        self._undo.keep(self, "_sources")
        self._sources = dict(ranked[count:])
        runs = ((source, run) for source, (*_, run) in ranked[:count])
        return [self._end(source, run) for source, run in runs if run and run.episode is not None]


def _span(source: int, run: Run, is_open: bool) -> Span:
    assert run.episode is not None
    return Span(run.episode, source, run.first, run.last, run.size, is_open)
