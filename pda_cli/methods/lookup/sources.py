"""Which of the user's own Python files a file imports, directly or not, found without running any."""

import ast
import importlib.util
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

Files = dict[str, Path]  # by their paths from where they are imported
_LIBRARIES = [Path(sysconfig.get_path("stdlib")).resolve(), Path(__file__).resolve().parents[2]]


def is_local(path: str | Path | None) -> bool:
    """Whether a file is the user's, and not Python's, pda's or an installed library's."""
    if not path:
        return False
    path = Path(path).resolve()
    return not {"site-packages", "dist-packages"} & set(path.parts) and not any(map(path.is_relative_to, _LIBRARIES))


def package_root(path: Path) -> Path:
    """The folder from which a file's package is imported. For a lone file, its own folder."""
    return next(folder for folder in path.parents if not (folder / "__init__.py").exists())


def imported_files(path: Path, roots: list[Path], also: Iterable[str] = ()) -> Files:
    """It follows every `import` statement, those in functions too, and the module names in `also`."""
    roots = [*roots, *(Path(entry).absolute() for entry in sys.path if is_local(entry or "."))]
    found: Files = {}
    waiting = [*also, *_imports(path)]
    while waiting:
        for name, file in _module_files(waiting.pop(), roots).items():
            if name not in found and file != path:
                found[name] = file
                waiting += _imports(file)
    return found


def _imports(path: Path) -> Iterator[str]:
    package = path.parent.relative_to(package_root(path)).parts
    with suppress(SyntaxError):  # importing the file will name it
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                base = package[: len(package) + 1 - node.level] if node.level else ()
                yield from (".".join(filter(None, [*base, node.module, alias.name])) for alias in node.names)


def _module_files(name: str, roots: list[Path]) -> Files:
    """A module's file, and those of the packages above it."""
    parts = name.split(".")
    stems = ["/".join(parts[:depth]) for depth in range(1, len(parts) + 1)]
    names = [stem + ending for stem in stems for ending in (".py", "/__init__.py")]
    for root in [*roots, *_editable_root(parts[0])]:
        if found := {name: root / name for name in names if (root / name).is_file() and is_local(root / name)}:
            return found
    return {}


def _editable_root(top: str) -> list[Path]:
    """A package that pip installed with --editable need not be on the path."""
    with suppress(ValueError):  # a module that is loaded already may have no specification
        if (spec := importlib.util.find_spec(top)) and spec.has_location and is_local(spec.origin):
            return [package_root(Path(str(spec.origin)))]
    return []
