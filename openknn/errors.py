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
