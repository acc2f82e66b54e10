"""Reads a JSON file of a known form."""

import json
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from loadstone import InputError

_Form = TypeVar("_Form")


def read_document(path: Path, form: TypeAdapter[_Form], noun: str) -> _Form:
    try:
        return form.validate_python(json.loads(path.read_bytes()))
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"])) or "the top"
        raise InputError(f"{path} is not {noun}. At {place}: {problem['msg']}. Correct it there.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON ({error}). Name {noun}, saved as UTF-8.") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path and its permissions.") from None
