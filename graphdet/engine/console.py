"""Filtering of MMEngine's console output. The log file is not filtered."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

from mmengine.logging import MMLogger

# How each message begins that MMEngine 0.10.7 logs in every run, and that requires no action.
_ROUTINE_MESSAGE = re.compile(
    "|".join(
        [
            r"\n-+\nSystem environment:",
            r"Config:\n",
            r"Hooks will be executed in the following order",
            r"Distributed training is not used",
            r"paramwise_options -- ",
            r"\S+ is skipped since its requires_grad=False",
            r"Exp name: ",
            r"Dataset \w+ has no metainfo",
            r"The prefix is not set in metric class",
            r'"FileClient" will be deprecated',
            r'"HardDiskBackend" is the alias',
        ]
    )
)


def add_console_filter(logger: logging.Logger) -> None:
    """Stop `logger` from printing the environment, the config, the hook order and MMEngine's harmless warnings."""
    for handler in _get_console_handlers(logger):
        handler.addFilter(_is_informative)


@contextmanager
def hide_routine_messages() -> Iterator[None]:
    """Apply the console filter to MMEngine's current logger inside the block, for code that runs before a runner."""
    logger = MMLogger.get_current_instance()
    unfiltered = [handler for handler in _get_console_handlers(logger) if _is_informative not in handler.filters]
    add_console_filter(logger)
    try:
        yield
    finally:
        for handler in unfiltered:
            handler.removeFilter(_is_informative)


def _get_console_handlers(logger: logging.Logger) -> list[logging.Handler]:
    return [handler for handler in logger.handlers if not isinstance(handler, logging.FileHandler)]


def _is_informative(record: logging.LogRecord) -> bool:
    return not _ROUTINE_MESSAGE.match(record.getMessage())
