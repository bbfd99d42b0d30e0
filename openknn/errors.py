"""The exceptions that openknn raises. Each has a code, under which it crosses the wire."""

from typing import ClassVar


class OpenKNNError(Exception):
    """Base of all of openknn's errors. The call that raised one has changed nothing."""

    code: ClassVar[str] = "error"


class InputError(OpenKNNError, ValueError):
    """A vector, label or option that cannot be used."""

    code = "bad_input"


class LimitError(InputError):
    """Input beyond a stated limit."""

    code = "limit"


class NotFoundError(OpenKNNError, KeyError):
    """An id, label or group that is not there."""

    code = "not_found"
    __str__ = Exception.__str__  # KeyError would wrap the sentence in quotes


class DamagedFileError(OpenKNNError, ValueError):
    """A file that is cut, altered, not openknn's, or of a newer format."""

    code = "damaged_file"


class ServiceError(OpenKNNError):
    """A server cannot do what was asked, through no fault of the input."""

    code = "service"


class ProtocolError(InputError):
    """A message that does not follow the protocol."""

    code = "bad_request"


class ForbiddenError(ServiceError, PermissionError):
    """A write by a client whose key may only read."""

    code = "forbidden"


class StorageError(ServiceError, OSError):
    """The data folder is in use by another process, or its disk cannot take a write."""

    code = "storage"


class NoReplyError(ServiceError, TimeoutError):
    """No reply came in time. Unlike the other errors, this leaves open whether a write was applied."""

    code = "no_reply"


class ExpiredError(ServiceError):
    """A write came a second time and was not applied again, but its first result is no longer held."""

    code = "expired"
