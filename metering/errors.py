"""The errors that reach a user as a message, not as a traceback."""


class MeterstreamError(Exception):
    """The work could not finish. The message names the cause and, if there is one, the way out."""

    exit_status = 1


class BadInputError(MeterstreamError):
    """A file or an option cannot be used as it is."""

    exit_status = 2


class UnavailableError(MeterstreamError):
    """A server did not answer in time. Trying again may succeed."""


class LockedError(MeterstreamError):
    """Another run is doing this work. Nothing was changed."""

    exit_status = 75  # EX_TEMPFAIL
