"""Describing a class that has no file to load it from, as one in a script or a notebook has not."""

import hashlib
import inspect
import sys
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from pydantic import BaseModel
from torch import Tensor, nn

from pda_cli.files import file_digest
from pda_cli.methods.lookup.sources import imported_files, is_local

_BOOKKEEPING = ("__pydantic", "_abc_", "__firstlineno__", "__module__", "__dict__", "__weakref__", "__signature__")


def describe(value: Any, seen: set[int]) -> Any:
    """Its code, and every value and function of the user's that the code reaches, in a form that JSON holds.

    An object that only has an address for its text differs in every process, so its runs are never reused.
    """
    if isinstance(value, classmethod | staticmethod | property):
        return describe(value.fget if isinstance(value, property) else value.__func__, seen)
    if isinstance(value, CodeType):
        return [value.co_code.hex(), value.co_names, describe(value.co_consts, seen)]
    if isinstance(value, FunctionType | type | ModuleType):
        if id(value) in seen or not _is_users(value):
            return f"{getattr(value, '__module__', '')}.{value.__name__}"
        seen.add(id(value))
        return describe(_parts(value), seen)
    if isinstance(value, nn.Module):
        return [repr(value), describe([type(value), value.state_dict()], seen)]
    if isinstance(value, Tensor | np.ndarray):
        return hashlib.sha256(repr(value.tolist()).encode()).hexdigest()
    if isinstance(value, dict | list | tuple):
        return [describe(item, seen) for item in (value.items() if isinstance(value, dict) else value)]
    if isinstance(value, set | frozenset):
        return sorted(str(describe(item, seen)) for item in value)
    return [repr(value), describe([type(value), getattr(value, "__dict__", {})], seen) if _is_users(type(value)) else 0]


def _is_users(value: FunctionType | type | ModuleType) -> bool:
    module = value if isinstance(value, ModuleType) else sys.modules.get(value.__module__)
    return module is None or module.__name__ == "__main__" or is_local(getattr(module, "__file__", None))


def _parts(value: FunctionType | type | ModuleType) -> object:
    if isinstance(value, ModuleType):
        path = Path(value.__file__ or "")
        files = [path, *imported_files(path, []).values()] if path.suffix == ".py" else []
        return [sorted(map(file_digest, files)), {k: v for k, v in vars(value).items() if not k.startswith("__")}]
    if isinstance(value, type):
        members = {name: member for name, member in vars(value).items() if not name.startswith(_BOOKKEEPING)}
        return [value.__bases__, members, repr(value.model_fields) if issubclass(value, BaseModel) else ""]
    reached = {name: value.__globals__[name] for name in _names(value.__code__) if name in value.__globals__}
    cells = inspect.getclosurevars(value).nonlocals
    return [value.__code__, value.__defaults__, value.__kwdefaults__, cells, reached]


def _names(code: CodeType) -> list[str]:
    inner = [name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names(constant)]
    return [*code.co_names, *inner]
