"""The errors that users see as a message, without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Bad input. The message names the place, the cause and the fix."""


class WorkError(RuntimeError):
    """The input was sound, but the work failed."""


def suggest(word: object, known: Iterable[str]) -> str:
    """The fix for an unknown name: its nearest known one, or else the whole list."""
    names = list(known)
    close = get_close_matches(str(word).lower(), names, n=1)
    return f"Did you mean {close[0]}?" if close else f"Use one of: {', '.join(names)}."


def cause_of(error: Exception) -> str:
    """An unforeseen exception in a few words."""
    exhausted = type(error).__name__.endswith("MemoryError") or "allocate memory" in str(error)
    return f"{'out of memory' if exhausted else type(error).__name__}: {str(error).strip()[:500]}"
