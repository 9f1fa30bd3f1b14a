"""Errors that are the input's fault. Their text is one line that a user can act on."""


class UlnaError(Exception):
    """The base of every error that Ulna raises on purpose."""


class ModelError(UlnaError, ValueError):
    """A model is damaged, or describes something impossible."""
