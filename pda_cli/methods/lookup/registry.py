"""Finding a method by its name, or in a user's file. Importing this loads no torch."""

import hashlib
import importlib
import sys
import types
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from pda_cli.data.names import match_names
from pda_cli.errors import PdaError, UsageError, unknown

if TYPE_CHECKING:
    from pda_cli.methods.base import Method

# name: (module:class, title, summary), in the order of a table's rows
METHODS = {
    "source-only": ("source_only:SourceOnly", "Source only", "no adaptation"),
    "zero-shot": ("zero_shot:ZeroShot", "Zero-shot", "the class names alone; needs an image-text backbone"),
    "dan": ("dan:Dan", "DAN", "matches the domains by MMD (2015)"),
    "revgrad": ("revgrad:RevGrad", "RevGrad", "one domain discriminator; also `dann` (2016)"),
    "rtn": ("rtn:Rtn", "RTN", "MMD, entropy and a residual source classifier (2016)"),
    "adda": ("adda:Adda", "ADDA", "a separate, adversarial target encoder (2017)"),
    "san-selective": ("san:SanSelective", "SAN-selective", "SAN without the selective mechanism"),
    "san-entropy": ("san:SanEntropy", "SAN-entropy", "SAN without the entropy term"),
    "san": ("san:San", "SAN", "a weighted discriminator for each class (2018)"),
    "pada": ("pada:Pada", "PADA", "RevGrad with class weights (2018)"),
    "iwan": ("iwan:Iwan", "IWAN", "image weights from a second discriminator (2018)"),
    "etn": ("etn:Etn", "ETN", "image weights from a leaky classifier (2019)"),
    "safn": ("safn:Safn", "SAFN", "lengthens the embeddings (2019)"),
    "ba3us": ("ba3us:Ba3us", "BA3US", "lends source images to the target (2020)"),
    "shot": ("shot:Shot", "SHOT", "adapts on the target alone (2020)"),
    "jumbot": ("jumbot:Jumbot", "JUMBOT", "unbalanced optimal transport (2021)"),
    "mpot": ("mpot:Mpot", "m-POT", "partial optimal transport (2022)"),
    "ar": ("ar:Ar", "AR", "image weights from a Wasserstein critic (2021)"),
    "arpm": ("arpm:Arpm", "ARPM", "AR with α-power maximisation (2024)"),
    "sieve": (
        "sieve.method:Sieve",
        "Sieve",
        "finds the target's classes, then labels it (this project's)",
    ),
}
DEFAULT_METHOD = "sieve"
ALIASES = {"dann": "revgrad", "alexnet": "source-only"}


@dataclass(frozen=True)
class Entry:
    name: str
    cls: "type[Method]"
    source_digest: str | None = None  # of a plug-in's file

    @property
    def lineage(self) -> list[str]:
        """The built-in methods that it is or extends, nearest first."""
        names = {f"pda_cli.methods.{path}": name for name, (path, *_) in METHODS.items()}
        return [names[key] for cls in self.cls.__mro__ if (key := f"{cls.__module__}:{cls.__name__}") in names]

    @property
    def head_builder(self) -> str | None:
        """A built-in method that can rebuild its saved head. None if only the plug-in can."""
        builder = vars(next(cls for cls in self.cls.__mro__ if "build_head" in vars(cls)))["build_head"]
        for name in [*self.lineage, "source-only"]:
            if find_method(name).cls.build_head.__func__ is builder.__func__:  # type: ignore[attr-defined]
                return name
        return None


def is_plugin(text: str) -> bool:
    return text.endswith(".py") or ".py:" in text


def method_name(text: str) -> str:
    """The name that runs and tables use."""
    if is_plugin(text):
        file, _, name = text.rpartition(":")
        if not file.endswith(".py") or not name.isidentifier():
            raise UsageError(f"Name the class as well as its file, as in my_method.py:MyMethod, not {text!r}.")
        if not Path(file).is_file():
            raise UsageError(f"The method's file {file} does not exist.")
        return f"{Path(file).name}:{name}"
    if not (known := match_names([text], [*METHODS, *ALIASES]).get(text)):
        raise unknown("method", text, METHODS)
    return ALIASES.get(known, known)


def find_method(text: str) -> Entry:
    name = method_name(text)
    if is_plugin(text):
        file, _, class_name = text.rpartition(":")
        source = Path(file).read_bytes()
        return Entry(name, _plugin(Path(file).absolute(), source, class_name), hashlib.sha256(source).hexdigest())
    module, class_name = METHODS[name][0].split(":")
    return Entry(name, getattr(importlib.import_module(f"pda_cli.methods.{module}"), class_name))


@cache
def _plugin(path: Path, source: bytes, class_name: str) -> "type[Method]":
    """Runs the very bytes that were hashed. An import could run stale bytecode after a quick edit."""
    from pda_cli.methods.base import Method

    module = types.ModuleType(f"pda_plugin_{hashlib.sha256(source).hexdigest()[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    try:
        exec(compile(source, path, "exec"), module.__dict__)
    except Exception as error:
        raise PdaError(f"{path} does not load: {type(error).__name__}: {error}") from error
    cls = getattr(module, class_name, None)
    if not (isinstance(cls, type) and issubclass(cls, Method)):
        raise UsageError(f"{path} has no subclass of pda_cli.methods.base.Method named {class_name}.")
    return cls
