"""A model's turn: its requests are applied in order, joined where they can be, and share one commit."""

import logging
from itertools import groupby
from typing import Any

import msgspec

from openknn import archive
from openknn.errors import ForbiddenError
from openknn.service.calls import Call, failure
from openknn.service.catalog import Catalog
from openknn.service.forms import FORGOTTEN, VERDICT, VERDICTS
from openknn.service.operations import ADMINISTRATION, DEFAULT_KIND, Effect, Operation, Request
from openknn.service.verdicts import Detail, spell_verdict, spell_verdicts

PAGE_EXAMPLES, PAGE_VALUES = 1_000, 2**17  # the most in one reply to `examples`

log = logging.getLogger(__name__)


class Turn:
    """Calls to one model. No reply may leave before `run` has returned.

    Attributes
    ----------
    events : list of dict
        What the writes caused.
    statuses : list of str
        The status of each verdict that was given.
    """

    __slots__ = ("_catalog", "calls", "events", "model", "statuses")

    def __init__(self, catalog: Catalog, model: str, calls: list[Call]) -> None:
        self._catalog, self.model, self.calls = catalog, model, calls
        self.events: list[dict[str, Any]] = []
        self.statuses: list[str] = []

    def run(self) -> None:
        """Give each call its reply, and put the writes on disk."""
        has_written = False
        for (operation, detail, _), alike in groupby(self.calls, _likeness):
            run = list(alike)
            has_written |= operation.writes
            if not (operation.batch and len(run) > 1 and self._answer_together(run, detail)):
                for call in run:
                    self._answer_alone(call, detail)
        if has_written and (hosted := self._catalog.opened.get(self.model)):
            for number, event in hosted.commit():
                self.events.append({"model": self.model, "number": number, **msgspec.to_builtins(event)})

    def _answer_together(self, run: list[Call], detail: Detail) -> bool:
        try:
            verdicts = self._catalog[self.model].call_together([call.request for call in run])
        except Exception:
            return False  # nothing has changed, and one by one each request meets its own error
        if verdicts is None:
            return False
        for call, result in zip(run, spell_verdicts(verdicts, detail), strict=True):
            call.reply.result = result
        self.statuses += verdicts.status.tolist()
        return True

    def _answer_alone(self, call: Call, detail: Detail) -> None:
        request = call.request
        operation = request.operation
        try:
            if operation.writes:
                self._check_encoder(request)
            if operation.name == "examples":
                self._limit_to_a_page(request)
            if operation in ADMINISTRATION:
                call.reply.result = self._administer(call, request)
            else:
                call.reply.result = self._spell(operation, self._catalog[self.model].call(request), detail)
            if operation.result is FORGOTTEN:
                call.reply.report, call.reply.result = call.reply.result, call.reply.result["examples"]
        except Exception as error:
            call.reply.ok, call.reply.error = False, failure(error)
        else:
            if operation.effect is Effect.ERASE:  # a label or a ref would outlive its erasure in the log
                log.info("erased from model %s by %s", self.model, operation.name)

    def _administer(self, call: Call, request: Request) -> Any:
        catalog, name = self._catalog, self.model
        match request.operation.name:
            case "create":
                arguments = request.operation.arguments(request)
                catalog.create(name, arguments.get("kind", DEFAULT_KIND), arguments.get("options", {}))
            case "drop":
                catalog.drop(name)
            case "snapshot":
                catalog[name].snapshot()
            case "download":
                hosted = catalog[name]
                call.attachment = list(archive.pieces(hosted.kind, hosted.sound_model().state()))
                return hosted.kind
        return None

    def _check_encoder(self, request: Request) -> None:
        """An encoder's name would let a client choose what the server downloads and runs."""
        encoder = (getattr(request, "options", None) or {}).get("encoder", getattr(request, "encoder", None))
        if encoder is not None and not (isinstance(encoder, str) and encoder in self._catalog.encoders):
            raise ForbiddenError(
                "a client cannot choose an encoder; start the server with --set encoder=NAME"
            )

    def _limit_to_a_page(self, request: Any) -> None:
        width = getattr(self._catalog[self.model].sound_model(), "width", None) or 1
        most = min(PAGE_EXAMPLES, PAGE_VALUES // width)
        request.limit = most if request.limit is None else min(request.limit, most)

    def _spell(self, operation: Operation, result: Any, detail: Detail) -> Any:
        if operation.result is VERDICT:
            self.statuses.append(result.status)
            return spell_verdict(result, detail)
        if operation.result is VERDICTS:
            self.statuses += result.status.tolist()
            if detail != "packed":
                return spell_verdicts(result, detail)
        return operation.result.pack(result)


def _likeness(call: Call) -> tuple[Operation, Detail, str | None]:
    request, among = call.request, getattr(call.request, "among", None)
    claim = None if among is None else repr(among)  # as text, since True == 1
    return request.operation, request.detail or ("brief" if call.route is None else "full"), claim
