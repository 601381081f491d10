"""The user's own objects: what names them, and how they reach machines that can't import them."""

import hashlib
import pickle
import sys
import sysconfig
import uuid
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, ModuleType, SimpleNamespace
from typing import Any

INSTALLED = (
    *(sysconfig.get_path(kind) for kind in ("stdlib", "platstdlib", "purelib", "platlib")),
    str(Path(__file__).parents[1]),
    "<frozen",
)
BOOKKEEPING = ("__dict__", "__weakref__", "__module__", "__firstlineno__", "__slotnames__", "_abc_impl")


def is_installed(path: str) -> bool:
    return path.startswith(INSTALLED) or "site-packages" in path


def users_modules() -> list[ModuleType]:
    """The loaded modules that are the user's files. A worker may not have them."""
    return [module for name, module in list(sys.modules.items()) if name != "__main__" and _is_users(name)]


def _is_users(module: str | None) -> bool:
    path = getattr(sys.modules.get(module or ""), "__dict__", {}).get("__file__") or ""
    return module == "__main__" or (path.endswith(".py") and not is_installed(path))


def code_key(value: Any) -> str:
    """Covers the object's state, the user's code that it reaches, and the versions of the libraries that it names."""
    hasher = hashlib.sha256()
    try:
        _Describer(SimpleNamespace(write=hasher.update)).dump(value)
    except Exception:  # Pickling raises whatever the user's objects raise. What can't be described is never reused.
        return uuid.uuid4().hex
    return hasher.hexdigest()


class _Describer(pickle.Pickler):
    """Pickles the user's classes and functions by their code, and not by their names. It is never read back."""

    def __init__(self, file: Any):
        super().__init__(file, protocol=4)
        self.seen: set[int] = set()

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, set | frozenset):  # Their order differs between processes.
            return sorted(map(code_key, value))
        if isinstance(value, MappingProxyType):
            return dict(value)
        if isinstance(value, CodeType):
            return [value.co_code, value.co_consts, value.co_names]
        if isinstance(value, staticmethod | classmethod):
            return [value.__func__]
        if isinstance(value, property):
            return [value.fget]
        if not isinstance(value, type | FunctionType | ModuleType):
            return None
        module = value.__name__ if isinstance(value, ModuleType) else value.__module__
        name = getattr(value, "__qualname__", module)
        if not _is_users(module):
            library = sys.modules.get(str(module).partition(".")[0])
            return f"{module}.{name} {getattr(library, '__dict__', {}).get('__version__')}"
        if id(value) in self.seen:
            return name
        self.seen.add(id(value))
        return [name, _definition(value)]


def _definition(value: type | FunctionType | ModuleType) -> Any:
    if isinstance(value, FunctionType):
        used = {name: value.__globals__[name] for name in _names(value.__code__) if name in value.__globals__}
        closure = [cell.cell_contents for cell in value.__closure__ or ()]
        return value.__code__, value.__defaults__, value.__kwdefaults__, closure, used
    members = {name: member for name, member in vars(value).items() if name not in BOOKKEEPING}
    if isinstance(value, ModuleType):
        return {name: member for name, member in members.items() if not name.startswith("__")}
    return value.__bases__, members


def _names(code: CodeType) -> list[str]:
    inner = [name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names(constant)]
    return [*code.co_names, *inner]
