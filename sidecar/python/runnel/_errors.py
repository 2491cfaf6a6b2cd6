class Error(Exception):
    """A call has failed. The message names the cause."""


class InvalidError(Error, ValueError):
    """The rows, the statement or a setting cannot be used."""


class NotFoundError(Error, LookupError):
    """There is no such stream or topic."""


class ConflictError(Error):
    """The name is taken, or the object is in use or cannot be changed like that."""


class StaleError(Error):
    """The messages are from before a seek, or another consumer has taken this one's name."""


class UnavailableError(Error, ConnectionError):
    """The cluster did not answer, though the call was retried. A change may or may not have been made."""


class DeadlineError(Error, TimeoutError):
    """The call's `timeout` has passed. A change may or may not have been made."""


class DiskFullError(Error):
    """The cluster has no room for more rows."""


class LoginError(Error):
    """The user or the password is wrong."""


class PermissionDeniedError(Error):
    """The user lacks a privilege."""


class RunnelWarning(UserWarning):
    """Some rows are held back, or were set aside in `_rejected`."""


class RowsLostWarning(RunnelWarning):
    """Retention removed rows before the group had committed them."""
