"""The exception types, and the reasons for skipping a span.

An error message is written for the user: the cause, then the remedy on an indented line. It names a parameter by its
Python name in backticks, which the command line and the plugin translate to their own terms.
"""

import re
import sys
from collections.abc import Mapping
from enum import StrEnum
from typing import Self

PARAMETER_NAME_PATTERN = re.compile(r"`(\w+)`")


def replace_parameter_names(message: str, terms: Mapping[str, str]) -> str:
    """Replace each backticked parameter name in `message` with its entry in `terms`, if it has one."""
    return PARAMETER_NAME_PATTERN.sub(lambda match: terms.get(match[1], match[0]), message)


class ErrorMessage(str):
    """An error's text, which keeps the id of its cause wherever a result stores it as a string."""

    cause_id: str
    """Equal for messages that differ only in their values, such as file names. It is not stable across versions."""

    def __new__(cls, text: str, cause_id: str = "") -> Self:
        """Return `text` with the attribute `cause_id`."""
        message = super().__new__(cls, text)
        message.cause_id = cause_id
        return message


def get_cause_id(message: str) -> str:
    """Return the id of the cause of `message`. A plain string is its own id."""
    return message.cause_id if isinstance(message, ErrorMessage) else message


class ElanIslError(Exception):
    """The base class of the errors that the user can fix."""

    def __init__(self, *args: object) -> None:
        super().__init__(*args)
        # Each statement that creates an error describes one cause. Unlike a traceback, this survives pickling.
        caller = sys._getframe(1)
        self._source_location = f"{caller.f_globals.get('__name__')}:{caller.f_lineno}"

    def __str__(self) -> ErrorMessage:
        # One statement may wrap several causes, such as FileNotFoundError and PermissionError.
        wrapped = self.__cause__
        wrapped_id = get_cause_id(str(wrapped)) if isinstance(wrapped, ElanIslError) else type(wrapped).__name__
        return ErrorMessage(super().__str__(), f"{self._source_location} {wrapped_id}")


INSUFFICIENT_MEMORY_MESSAGE = (
    "there is not enough memory to process it.\n  Close other programs, or use a computer with more memory."
)


class EafError(ElanIslError):
    """An annotation file cannot be read, parsed or saved."""


class VideoError(ElanIslError):
    """A video cannot be found or decoded."""


class SettingsError(ElanIslError):
    """A corpus's settings file cannot be read, parsed or written."""


class ModelError(ElanIslError):
    """A model file is corrupt or unsafe, or there is no data to train a model on."""


class SetupError(ElanIslError):
    """A requirement is missing on this computer, such as the keypoint weights, a GPU or torch."""


class Skip(StrEnum):
    """The reason why a span cannot be processed. The other spans of its file are still processed.

    Each value is a predicate that completes a sentence about the span.
    """

    REVERSED = "ends before it starts"
    UNALIGNED = "has no times of its own"
    DUPLICATE_ID = "shares its id with another annotation"
    TOO_LONG = "is too long to be one sign"
    OUTSIDE_VIDEO = "lies outside the video"
    NO_HANDS = "shows no raised hand"
    SEVERAL_PEOPLE = "shows more than one person"
    NOBODY_THERE = "shows nobody on the signer's side"
    WHICH_HAND = 'is one of two signs made at once, and "dominant_hand" is not set in elan-isl.toml'
    DAMAGED_VIDEO = "lies where the video is damaged or cut short"
