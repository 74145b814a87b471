"""Values and `--cfg-options` as the Python of a config file."""

import keyword
import math
from pathlib import Path
from typing import Any

from mmengine.config import Config

from .files import InputError


def literal(value: Any) -> str:
    if isinstance(value, dict):
        if all(map(_is_name, value)):
            return f"dict({', '.join(f'{name}={literal(each)}' for name, each in value.items())})"
        return f"dict([{', '.join(f'({literal(k)}, {literal(v)})' for k, v in value.items())}])"
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    # mmengine expands {{...}} anywhere in a config's text, also in a path or a class name.
    return repr(value).replace("{", r"\x7b")


def with_options(text: str, recipe: Path, options: dict[str, Any]) -> str:
    """A config's text with an assignment for each option, so that later commands have them too.

    `text` is our own, and names `recipe` as its base in its first line.
    """
    if not options:
        return text
    variables = dict(_base_=Config.fromfile(recipe)._cfg_dict)
    exec(text.partition("\n")[2], variables)
    for key, value in options.items():
        path = [int(part) if part.isdecimal() else part for part in key.split(".")]
        # Inheriting merges dicts but not lists, so an inherited list is changed where it is.
        line = _assignment(variables, path, value) or _assignment(
            variables, ["_base_", *path], value
        )
        if line is None or not _is_name(path[0]):
            raise InputError(f"--cfg-options {key}: the config has no such place")
        exec(line, variables)
        text += line
    return text


def _assignment(variables: dict[str, Any], path: list[Any], value: Any) -> str | None:
    """Sets the first entry of `path` that is missing, or its last. None if a list is missing."""
    holder: Any = variables
    depth = 0
    while depth < len(path) - 1 and _has(holder, path[depth]):
        holder, depth = holder[path[depth]], depth + 1
    is_new = not _has(holder, path[depth])
    if is_new and not (isinstance(holder, dict) and all(type(p) is str for p in path[depth:])):
        return None
    for part in reversed(path[depth + 1 :]):
        value = {part: value}
    subscripts = "".join(f"[{literal(part)}]" for part in path[1 : depth + 1])
    return f"{path[0]}{subscripts} = {literal(value)}\n"


def _has(holder: Any, part: int | str) -> bool:
    if isinstance(holder, list):
        return isinstance(part, int) and part < len(holder)
    return isinstance(holder, dict) and part in holder


def _is_name(part: Any) -> bool:
    return isinstance(part, str) and part.isidentifier() and not keyword.iskeyword(part)
