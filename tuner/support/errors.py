"""The error that users see."""


class TunerError(Exception):
    """A problem that the user can act on. The command line prints it without a traceback."""
