"""Notices: the library's log records at level WARNING, which the command line and the plugin always show."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

MAX_NOTICES_PER_CAUSE = 3


class _NoticeHandler(logging.Handler):
    """Passes the first few distinct messages of each format string to `show_notice`."""

    def __init__(self, show_notice: Callable[[str], None]) -> None:
        super().__init__(logging.WARNING)
        self._show_notice = show_notice
        self._messages_by_format: dict[str, list[str]] = defaultdict(list)

    def emit(self, record: logging.LogRecord) -> None:
        messages = self._messages_by_format[str(record.msg)]
        if record.getMessage() not in messages:
            messages.append(record.getMessage())
            if len(messages) <= MAX_NOTICES_PER_CAUSE:
                self._show_notice(messages[-1])

    def show_omitted_counts(self) -> None:
        """Show the last message of each cause that exceeded the limit, with the number of the others."""
        for messages in self._messages_by_format.values():
            omitted_count = len(messages) - MAX_NOTICES_PER_CAUSE - 1
            if omitted_count >= 0:
                self._show_notice(messages[-1] + (f"\n  And {omitted_count} more like this." if omitted_count else ""))


@contextmanager
def report_notices(show_notice: Callable[[str], None]) -> Iterator[None]:
    """Call `show_notice` with each distinct notice that is logged in the block, up to a limit for each cause."""
    handler = _NoticeHandler(show_notice)
    package_logger = logging.getLogger("elan_isl")
    package_logger.addHandler(handler)
    try:
        yield
    finally:
        package_logger.removeHandler(handler)
        handler.show_omitted_counts()
