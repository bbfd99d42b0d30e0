"""One message on its way through the server, and the checks that it meets before any model does."""

import logging
from typing import Any

import msgspec

from openknn.errors import ForbiddenError, OpenKNNError, ProtocolError, ServiceError
from openknn.service import protocol
from openknn.service.access import ALL_RIGHTS, Rights
from openknn.service.operations import ADMINISTRATION, OPERATIONS, Effect, Request
from openknn.service.protocol import Codec, Failure, Reply

PING, STATS = OPERATIONS["ping"], OPERATIONS["stats"]

log = logging.getLogger(__name__)


class Call(msgspec.Struct, gc=False):
    """A message, then its request, then its reply."""

    message: bytes | None  # None for a message of more than one frame
    rights: Rights = ALL_RIGHTS
    route: Any = None  # the frames that lead back to the client; None for a message of the stream
    size: int = 0
    arrived: float = 0.0
    codec: Codec = protocol.JSON
    request: Any = None  # None if it was refused at once
    meant_for: str = ""  # if so, and it is of the stream: its model, provided that the sender may read it
    reply: Any = None
    attachment: Any = ()  # frames that follow the reply
    is_ordered: bool = True
    is_answered: bool = False

    def admit(self) -> Request | None:
        """Decode the message and check the sender's rights. A call that is refused has its reply."""
        message, self.message = self.message, None
        if message is None:
            self.reply = Reply(False, error=failure(ProtocolError("a request is exactly one frame")))
            return None
        codec = self.codec = protocol.codec_of(message)
        try:
            request, key = codec.read_request(message)
            self.is_ordered = request.ordered
            if self.rights is not ALL_RIGHTS:
                _check_rights(self.rights, request)
            if self.route is None and request.operation in ADMINISTRATION:
                raise ProtocolError(
                    f"{request.operation.name} is not taken from a stream; use the request socket"
                )
        except Exception as error:
            self.reply = Reply(False, error=failure(error), key=codec.key_of(message))
            if self.route is None and self.rights.may_read(model := codec.model_of(message)):
                self.meant_for = model
            return None
        self.request, self.reply = request, Reply(True, key=key)
        return request


def failure(error: Exception) -> Failure:
    """What a client is told of an error."""
    if not isinstance(error, OpenKNNError):
        log.error("a request failed unexpectedly", exc_info=error)
        error = ServiceError(f"the server failed with {type(error).__name__}; its log has the details")
    return Failure.of(error)


def _check_rights(rights: Rights, request: Request) -> None:
    operation, model = request.operation, request.model
    if not rights.reads:
        raise ForbiddenError("the server does not list this client's key any more")
    if operation not in (PING, STATS) and not rights.may_read(model):
        raise ForbiddenError(f"this client's key has no rights to model {model!r}")
    if operation.effect is not Effect.READ and not rights.may_write(model):
        raise ForbiddenError(f"this client's key may only read {model!r}, and {operation.name} needs more")
