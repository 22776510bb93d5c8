"""Loading a user's method, and knowing all the code that it is made of."""

import hashlib
import importlib
import importlib.util
import inspect
import sys
import types
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from pda_cli.errors import PdaError, UsageError
from pda_cli.files import fingerprint
from pda_cli.methods.base import Method
from pda_cli.methods.lookup.live import describe
from pda_cli.methods.lookup.sources import Files, imported_files, is_local, package_root

_loaded: dict[tuple[Path, str], "Plugin"] = {}  # as `sys.modules` is for imports, so that a file runs once


class Finder:
    """Serves imports inside the running plug-in's functions, from the very files that its digest covers."""

    roots: dict[str, str] = {}  # the folder that holds each top-level module

    @classmethod
    def find_spec(cls, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [cls.roots[name]]) if name in cls.roots else None


@dataclass(frozen=True)
class Plugin:
    cls: type[Method]
    digest: str
    texts: dict[str, bytes]  # its own file's first, by their paths from where they are imported
    files: Files = field(default_factory=dict)  # where they are; empty for a class that has no file

    def accepts(self, digest: str | None) -> bool:
        """Format 1 recorded only the digest of the plug-in's own file."""
        return digest in (self.digest, *(hashlib.sha256(text).hexdigest() for text in list(self.texts.values())[:1]))

    def activate(self) -> None:
        """Another plug-in may have imported other files of the same names."""
        imported = dict(list(self.files.items())[1:])
        for other in _loaded.values():
            if imported.keys() & other.files.keys() and other is not self:
                _forget({name: path for name, path in other.files.items() if path not in imported.values()})
        Finder.roots = {
            _module_name(name).partition(".")[0]: str(path.parents[name.count("/")]) for name, path in imported.items()
        }
        if imported and Finder not in sys.meta_path:
            sys.meta_path.insert(0, Finder)

    def is_current(self) -> bool:
        return all(path.is_file() and path.read_bytes() == self.texts[name] for name, path in self.files.items())


def from_file(path: Path, class_name: str) -> Plugin:
    if (known := _loaded.get((path, class_name))) and known.is_current():
        return known
    root, source = package_root(path), path.read_bytes()
    roots = list(dict.fromkeys([path.parent, root]))
    Finder.roots = {}
    for files in [imported_files(path, roots), *(plugin.files for plugin in _loaded.values())]:
        _forget(files)

    module = types.ModuleType(f"pda_plugin_{hashlib.sha256(source).hexdigest()[:12]}")
    module.__file__, module.__package__ = str(path), ".".join(path.parent.relative_to(root).parts)
    sys.modules[module.__name__] = module
    before = set(sys.modules)
    _run(source, module, roots)
    cls = getattr(module, class_name, None)
    if not (isinstance(cls, type) and issubclass(cls, Method)):
        raise UsageError(f"{path} has no subclass of pda_cli.methods.base.Method named {class_name}.")

    # Searched again, because the file may have changed the path, or imported by name.
    new = [name for name in set(sys.modules) - before if is_local(vars(sys.modules[name]).get("__file__"))]
    others = imported_files(path, roots, new)
    in_package = path.with_name("__init__.py") in others.values()
    own = path.relative_to(root).as_posix() if in_package else path.name
    texts = {own: source} | {name: file.read_bytes() for name, file in sorted(others.items())}
    digests = {name: hashlib.sha256(text).hexdigest() for name, text in texts.items()}
    plugin = Plugin(cls, fingerprint(digests) if others else digests[own], texts, {own: path} | others)
    _loaded[path, class_name] = plugin
    plugin.activate()
    return plugin


def _module_name(file: str) -> str:
    return file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def _forget(files: Files) -> None:
    """So that they are imported as they are now. Bytecode can outlive an edit made within the same second."""
    for name, path in files.items():
        module = _module_name(name)
        if module != "__main__" and is_local(getattr(sys.modules.get(module), "__file__", None)):
            del sys.modules[module]
            parent, _, child = module.rpartition(".")
            with suppress(KeyError):  # `from package import module` would find the old one here
                del vars(sys.modules[parent])[child]
        with suppress(OSError):
            Path(importlib.util.cache_from_source(str(path))).unlink()
    importlib.invalidate_caches()


def _run(source: bytes, module: types.ModuleType, roots: list[Path]) -> None:
    """Its folder comes first while it loads, as a script's does."""
    entries = list(map(str, roots))
    sys.path[:0] = entries
    try:
        exec(compile(source, str(module.__file__), "exec"), module.__dict__)
    except Exception as error:
        raise PdaError(f"{module.__file__} does not load: {type(error).__name__}: {error}") from error
    finally:
        for entry in entries:
            sys.path.remove(entry)


def defining_file(cls: type) -> Path | None:
    """The file to load a class from, if importing that file is all that it takes."""
    module = sys.modules.get(cls.__module__)
    file = getattr(module, "__file__", None) or ""
    importable = cls.__module__ != "__main__" and cls.__qualname__ == cls.__name__ and file.endswith(".py")
    return Path(file).absolute() if importable and hasattr(module, cls.__name__) else None


def from_class(cls: type[Method]) -> Plugin:
    texts = {}
    with suppress(OSError, TypeError):  # a notebook may not have kept its text
        texts[f"{cls.__name__}.py"] = inspect.getsource(inspect.getmodule(cls) or cls).encode()
    return Plugin(cls, fingerprint(describe([cls, cls.settings_type()], set())), texts)
