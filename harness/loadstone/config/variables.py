"""Names the environment variables that stand for secrets in a saved config."""

import re
from collections.abc import Container
from itertools import count

VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)\}")


def free_name(stem: str, taken: Container[str]) -> str:
    if stem not in taken:
        return stem
    return next(name for number in count(2) if (name := f"{stem}_{number}") not in taken)
