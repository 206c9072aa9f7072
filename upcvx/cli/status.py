"""The exit statuses."""

from enum import IntEnum


class Status(IntEnum):
    SUCCESS = 0
    NEGATIVE_VERDICT = 1
    BAD_INPUT = 2
    NOT_CERTIFIED = 3
    INTERRUPTED = 130  # as a shell reports SIGINT
    PIPE_CLOSED = 141  # and SIGPIPE

    @classmethod
    def of_verdict(cls, ok: bool | None) -> "Status":
        return cls.SUCCESS if ok else cls.NEGATIVE_VERDICT
