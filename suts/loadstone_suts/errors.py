"""Shortens a library's error for a message of ours."""


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]
