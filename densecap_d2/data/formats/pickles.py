"""Reading a pickle of plain values within a bound of memory and time.

Python's unpickler cannot be bounded: a few bytes make it allocate gigabytes, hash a tuple for ever
or overflow its stack. So this module carries out the few instructions that build lists, dicts,
texts and numbers, and refuses all others. The result is what JSON could hold: a tuple or set
becomes a list, and a dict's keys become texts.
"""

import codecs
import io
import pickletools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...errors import DenseCapError, first_line
from ...io.jsonio import MALFORMED, MAX_DEPTH, opened

MAX_BYTES = 2**28  # RefCOCO's published refs files take 30 MB.
MAX_MEMORY = 2**30  # For the values that a pickle makes.
_STEP = 32  # The bytes that each instruction or value counts as at least, which bounds the time.
# How much memory a byte of a pickle may stand for, if shared values count each time they are used.
_MAX_GROWTH = 256

_OPCODES = {opcode.code.encode("latin-1"): opcode for opcode in pickletools.opcodes}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_LITERALS = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "FLOAT", "BINFLOAT"),
    *("UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "STRING", "BINSTRING", "SHORT_BINSTRING"),
    *("BINBYTES", "SHORT_BINBYTES"),
}
# The instructions that make or extend a container, by its type and whether it is new. Each takes
# this many values from the stack, or with None all since the last mark.
_CONTAINERS: dict[str, tuple[type, bool, int | None]] = {
    **dict.fromkeys(("EMPTY_LIST", "EMPTY_TUPLE", "EMPTY_SET"), (list, True, 0)),
    **dict.fromkeys(("LIST", "TUPLE", "FROZENSET"), (list, True, None)),
    **{f"TUPLE{count}": (list, True, count) for count in (1, 2, 3)},
    **dict.fromkeys(("APPENDS", "ADDITEMS"), (list, False, None)),
    "APPEND": (list, False, 1),
    "EMPTY_DICT": (dict, True, 0),
    "DICT": (dict, True, None),
    "SETITEM": (dict, False, 2),
    "SETITEMS": (dict, False, None),
}


def read_pickle(file: Path, fix: str) -> Any:
    """Return the value in a pickle, or raise a DenseCapError whose message ends with `fix`."""
    with opened(file, MAX_BYTES) as stream:
        data = stream.read()
    if data.startswith(b"(l"):  # Protocol 0 is text, whose line ends Git changes on Windows.
        data = data.replace(b"\r\n", b"\n")
    try:
        value = _build(data)
        _spend(value, min(_MAX_GROWTH * len(data), MAX_MEMORY))
    except MALFORMED as error:
        cause = first_line(error) if type(error) is ValueError else "it is damaged"
        raise DenseCapError(
            f"{file} is not a pickle of plain lists and dicts ({cause:.200}). {fix}"
        ) from error
    return value


def _instructions(data: bytes) -> Iterator[tuple[str, Any]]:
    """Yield each instruction's name and argument, with Python 2's strings read as UTF-8.

    `pickletools.genops` would refuse a string of protocol 0 that is not ASCII.
    """
    stream = io.BytesIO(data)
    while (code := stream.read(1)) != b".":
        if not (opcode := _OPCODES.get(code)):
            raise ValueError(
                "it is damaged, or another kind of file" if code else "it is cut short"
            )
        argument: Any
        if opcode.name == "STRING":
            argument = codecs.unicode_escape_decode(stream.readline()[1:-2])[0]
        else:
            argument = opcode.arg and opcode.arg.reader(stream)
        if opcode.name.endswith("STRING"):
            argument = argument.encode("latin-1").decode(errors="replace")
        yield opcode.name, argument


def _build(data: bytes) -> Any:
    """Carry out a pickle's instructions, and raise ValueError if they take too much memory."""
    stack: list[Any] = []
    marks: list[int] = []
    memo: list[Any] = []
    memory = 0
    for step, (name, argument) in enumerate(_instructions(data)):
        if name in _LITERALS:
            stack.append(argument)
            memory += sys.getsizeof(argument)
        elif name in _CONTAINERS:
            kind, is_new, count = _CONTAINERS[name]
            start = marks.pop() if count is None else len(stack) - count
            items, stack[start:] = stack[start:], [kind()] if is_new else []
            _fill(stack[-1], kind, items)
            memory += is_new * sys.getsizeof(stack[-1])
        elif name in ("PUT", "BINPUT", "LONG_BINPUT", "MEMOIZE"):
            number = len(memo) if argument is None else argument
            if number > step + 1:  # Values are numbered as they are made.
                raise ValueError("it is damaged")
            memo += [None] * (number + 1 - len(memo))
            memo[number] = stack[-1]
        elif name in ("GET", "BINGET", "LONG_BINGET"):
            stack.append(memo[argument])
        elif name in _CONSTANTS:
            stack.append(_CONSTANTS[name])
        elif name == "MARK":
            marks.append(len(stack))
        elif name in ("GLOBAL", "INST", "STACK_GLOBAL"):
            parts = argument.split() if argument else stack[-2:]
            raise ValueError(f"it asks for the code {'.'.join(parts):.80}, which is never run")
        elif name not in ("PROTO", "FRAME"):
            raise ValueError(f"it has the instruction {name}")
        if (memory := memory + _STEP) > MAX_MEMORY:
            raise ValueError(f"it takes more than the limit of {MAX_MEMORY / 2**30:g} GB of memory")
    return stack.pop()


def _fill(container: Any, kind: type, items: list[Any]) -> None:
    """Add `items` to a list, or to a dict as alternating keys and values."""
    if kind is list:
        container.extend(items)
        return
    for key, value in zip(items[::2], items[1::2], strict=True):
        if not isinstance(key, str) and not (isinstance(key, int) and abs(key) < 2**64):
            raise ValueError("a key is neither a text nor an id")
        # Unlike numbers, texts cannot be chosen so that their hashes collide.
        container[str(key)] = value


def _spend(value: Any, budget: int, depth: int = 0) -> int:
    """Return what is left of `budget` after all of a value's parts, or raise if it runs out.

    A pickle can use one part many times, or within itself, and each use costs its reader time.
    """
    if depth > MAX_DEPTH:
        raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
    budget -= _STEP
    if isinstance(value, str | bytes):
        budget -= len(value)
    elif isinstance(value, list | dict):
        for part in value if isinstance(value, list) else [*value, *value.values()]:
            budget = _spend(part, budget, depth + 1)
    if budget < 0:
        raise ValueError("it repeats its values too often")
    return budget
