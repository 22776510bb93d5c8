"""Finding a method by its name, or in a user's file. Importing this loads no torch."""

import importlib
import inspect
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pda_cli.data.names import match_names
from pda_cli.errors import UsageError, unknown

if TYPE_CHECKING:
    from pda_cli.methods.base import Method
    from pda_cli.methods.lookup.plugins import Plugin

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
    "ba3us": ("ba3us:Ba3us", "BA³US", "lends source images to the target (2020)"),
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
ABLATIONS = {"san-selective": "san", "san-entropy": "san"}
DEFAULT_METHOD = "sieve"
ALIASES = {"dann": "revgrad", "alexnet": "source-only"}


@dataclass(frozen=True)
class Entry:
    name: str
    cls: "type[Method]"
    plugin: "Plugin | None" = None

    @property
    def digest(self) -> str | None:
        return self.plugin.digest if self.plugin else None

    @property
    def lineage(self) -> list[str]:
        """The built-in methods that it is or extends, nearest first."""
        return [name for cls in self.cls.__mro__ if (name := _built_in_name(cls))]

    @property
    def own_settings(self) -> set[str]:
        """Those that a plug-in declares, whose defaults no recipe replaces."""
        kinds = [kind for kind in self.cls.settings_type().__mro__ if not kind.__module__.startswith("pda_cli.")]
        return {name for kind in kinds for name in inspect.get_annotations(kind)}

    @property
    def head_builder(self) -> str | None:
        """A built-in method that builds the same network. None if only the plug-in does."""
        builder = next(cls for cls in self.cls.__mro__ if {"build_head", "build_network"} & vars(cls).keys())
        return next(
            (name for name in [*self.lineage, "source-only"] if issubclass(find_method(name).cls, builder)), None
        )

    def declared(self, name: str) -> Any:
        """One of the class's promises to the engine, which a plug-in must make for itself."""
        return vars(self.cls).get(name) if self.plugin else getattr(self.cls, name)


def _built_in_name(cls: type) -> str | None:
    path = f"{cls.__module__}:{cls.__name__}"
    return next((name for name, (own, *_) in METHODS.items() if path == f"pda_cli.methods.{own}"), None)


def is_plugin(text: str) -> bool:
    return text.endswith(".py") or ".py:" in text


def method_name(text: str, must_exist: bool = True) -> str:
    """The name that runs and tables use."""
    if is_plugin(text):
        file, _, name = text.rpartition(":")
        if not file.endswith(".py") or not name.isidentifier():
            raise UsageError(f"Name the class as well as its file, as in my_method.py:MyMethod, not {text!r}.")
        if must_exist and not Path(file).is_file():
            raise UsageError(f"The method's file {file} does not exist.")
        return f"{Path(file).name}:{name}"
    if not (known := match_names([text], [*METHODS, *ALIASES]).get(text)):
        raise unknown("method", text, METHODS)
    return ALIASES.get(known, known)


def find_method(method: str | type) -> Entry:
    from pda_cli.methods.lookup import plugins

    if not isinstance(method, str):
        if not (isinstance(method, type) and issubclass(method, plugins.Method)):
            raise UsageError(f"A method is a name, FILE.py:Class or a subclass of Method, not {method!r}.")
        if built_in := _built_in_name(method):
            return Entry(built_in, method)
        if not (path := plugins.defining_file(method)):
            return Entry(method.__name__, method, plugins.from_class(method))
        method = f"{path}:{method.__name__}"
    name = method_name(method)
    if is_plugin(method):
        file, _, class_name = method.rpartition(":")
        plugin = plugins.from_file(Path(file).resolve(), class_name)
        return Entry(name, plugin.cls, plugin)
    module, class_name = METHODS[name][0].split(":")
    return Entry(name, getattr(importlib.import_module(f"pda_cli.methods.{module}"), class_name))
