"""What a function's results depend on, as digests that are the same in every process."""

from __future__ import annotations

import dis
import hashlib
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse


def _is_library(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return module.partition(".")[0] in {"probcdm", *sys.stdlib_module_names} or "-packages" in file


def _steps(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _steps(inner)


def _enclosed(function: FunctionType) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            found[name] = cell.cell_contents
    return found


def _inputs(run: Any) -> dict[str, Any]:
    """A callable's code and the values that it uses, under the words that a message has for them."""
    if isinstance(run, partial):
        keywords = {f"the argument {name!r}": value for name, value in run.keywords.items()}
        return _inputs(run.func) | {"the arguments": run.args} | keywords
    if not isinstance(run, FunctionType):
        return {"the code or the state": run}
    steps = list(_steps(run.__code__))
    names = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    values = {name: run.__globals__[name] for name in names & run.__globals__.keys()} | _enclosed(run)
    attributes = {step.argval for step in steps if step.opname in ("LOAD_ATTR", "LOAD_METHOD")}
    for name, module in list(values.items()):
        if isinstance(module, ModuleType) and not _is_library(module.__name__):
            values |= {f"{name}.{key}": value for key, value in vars(module).items() if key in attributes}
    own = {"the code": run.__code__, "the defaults": (run.__defaults__, run.__kwdefaults__)}
    return own | {f"the value of {name!r}": values[name] for name in sorted(values)}


def _contents(value: Any) -> list[Any]:
    """The simpler values that make up ``value``, without addresses, line numbers or caches."""
    match value:
        case list() | tuple():
            return [*value]
        case dict() | MappingProxyType():
            return [*value.items()]
        case ModuleType():
            return [value.__name__]
        case CodeType():
            return [value.co_code, value.co_consts, value.co_names, value.co_varnames]
        case FunctionType() if _is_library(value.__globals__.get("__name__", "")):
            return [value.__module__, value.__qualname__, _enclosed(value)]
        case FunctionType():
            return [_inputs(value)]
        case type() if _is_library(value.__module__):
            return [value.__module__, value.__qualname__]
        case type():
            members = {name: member for name, member in vars(value).items() if name[:2] != "__" or callable(member)}
            return [value.__qualname__, value.__bases__, members]
        case property():
            return [value.fget]
        case cached_property():
            return [value.func]
        case torch.Tensor():
            return [value.detach().cpu().to_dense().numpy()]
        case np.ndarray():
            return [str(value.dtype), value.shape, value.tolist() if value.dtype.hasobject else value.tobytes()]
        case sparse.csr_array():
            return [value.shape, value.data, value.indices, value.indptr]
        case pd.DataFrame():
            return [value.index, [(name, column.to_numpy()) for name, column in value.items()]]
        case pd.Series():
            return [value.name, value.index, value.to_numpy()]
        case pd.Index():
            return [[*value.names], value.to_numpy()]
    try:
        recipe = value.__reduce_ex__(4)
    except Exception:  # a lock, an open file or a connection: each refuses in its own way
        recipe = ""
    if isinstance(recipe, str):  # known by name, as is a cached function
        return [recipe, getattr(value, "__wrapped__", None)]
    recipe = [*recipe]
    if len(recipe) > 2 and isinstance(state := recipe[2], dict):
        cached = {name for name in state if isinstance(getattr(type(value), str(name), None), cached_property)}
        recipe[2] = {name: state[name] for name in sorted(state.keys() - cached, key=str)} or None
    return [[*part] if isinstance(part, Iterator) else part for part in recipe]


def _digest(value: Any, seen: dict[int, tuple[Any, str]]) -> str:
    if isinstance(value, str | int | float | complex | None):
        return repr(value)
    if isinstance(value, bytes):
        return hashlib.sha256(value).hexdigest()
    if id(value) not in seen:
        seen[id(value)] = value, "itself"  # held, so that no other value takes its id
        if isinstance(value, set | frozenset):
            parts = sorted(_digest(part, seen) for part in value)
        else:
            parts = [_digest(part, seen) for part in _contents(value)]
        seen[id(value)] = value, hashlib.sha256(repr([type(value).__name__, parts]).encode()).hexdigest()
    return seen[id(value)][1]


def fingerprint(run: Callable[..., Any]) -> dict[str, str]:
    """A digest of the code of ``run``, and of each value that it uses. A library's code counts by name alone."""
    return {name: _digest([value], {}) for name, value in _inputs(run).items()}
