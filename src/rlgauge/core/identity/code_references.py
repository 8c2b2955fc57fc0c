"""Code that the user names or hands over: "module:object", "file.py:object" or the object.

A name may end in keyword arguments that are Python literals: "wrappers.py:Pad(size=111)".
"""

import ast
import functools
import importlib
import inspect
import re
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlgauge.core.errors import InputError, describe, suggest
from rlgauge.core.identity.hashing import content_hash, in_memory, model_files, name_of, plain
from rlgauge.core.identity.import_folders import add_import_folder
from rlgauge.core.paths import user_path

_NAME = r"[^\W\d]\w*(?:\.[^\W\d]\w*)*"
_REFERENCE = re.compile(rf"(.+?\.py|{_NAME}):({_NAME})(\(.*\))?", re.DOTALL)


@dataclass(frozen=True)
class ModuleSource:
    """A module to import, or a file to run as one.

    A file travels as its text, so a worker runs the very code that was hashed, even if the file
    is edited meanwhile or is not on the worker's disk.
    """

    name: str
    source: bytes | None = field(default=None, repr=False)

    @classmethod
    def find(cls, text: str) -> "ModuleSource":
        """Finds a module by name, or a file by its path."""
        if not text.endswith(".py"):
            return cls(text)
        path = user_path(text).resolve()
        try:
            return cls(str(path), path.read_bytes())
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None

    def load(self) -> types.ModuleType:
        """Imports the module. A file runs once per process and content."""
        try:
            if self.source is None:
                return importlib.import_module(self.name)
            return _run_file(self.name, self.source)
        except (Exception, SystemExit) as error:
            if isinstance(error, ModuleNotFoundError) and f"{self.name}.".startswith(
                f"{error.name}."
            ):
                raise InputError(
                    f"There is no module {self.name!r}. Install it, or name a file as in "
                    "path/to/file.py:object."
                ) from None
            raise InputError(f"Importing {self.name} failed: {describe(error)}") from error


def _run_file(path: str, source: bytes) -> types.ModuleType:
    name = f"_rlgauge_file_{content_hash(path.encode(errors='replace') + source)[:16]}"
    add_import_folder(Path(path).parent)
    if name not in sys.modules:
        _refuse_foreign_neighbours(Path(path), source)
        module = sys.modules[name] = types.ModuleType(name)
        module.__file__ = path
        try:
            exec(compile(source, path, "exec", dont_inherit=True), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _refuse_foreign_neighbours(path: Path, source: bytes) -> None:
    """Python imports a name once, so a file would silently get another folder's `model.py`."""
    for imported in re.findall(rb"^\s*(?:from|import)\s+(\w+)", source, re.MULTILINE):
        own = path.with_name(f"{imported.decode()}.py")
        loaded = getattr(sys.modules.get(own.stem), "__file__", None)
        if not (loaded and own != path and own.is_file() and Path(loaded).is_file()):
            continue
        if not is_installed(Path(loaded)) and Path(loaded).read_bytes() != own.read_bytes():
            raise ImportError(f"it needs {own}, but {loaded} has that name already. Rename one.")


@dataclass(frozen=True)
class CodeReference:
    """An object of the user's, and the keyword arguments that go with it.

    Attributes:
        name: The object's name, within `module` if there is one.
        module: Where it is found. None for an object that was handed over.
        value: The object that was handed over.
        kwargs: None when no parentheses followed the name.
    """

    name: str
    module: ModuleSource | None = None
    value: Any = None
    kwargs: Mapping[str, Any] | None = None

    def get(self) -> Any:
        """Returns the object, importing it if need be."""
        if self.module is None:
            return self.value
        module = self.module.load()
        try:
            return functools.reduce(getattr, self.name.split("."), module)
        except AttributeError:
            near = suggest(self.name, dir(module)) or " Check the name."
            raise InputError(f"{self.module.name} has no {self.name!r}.{near}") from None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Calls the object, adding the reference's own arguments."""
        return self.get()(*args, **{**(self.kwargs or {}), **kwargs})

    @property
    def is_ours(self) -> bool:
        """Whether it names a part of rlgauge."""
        return self.module is not None and self.module.name == "rlgauge.wrappers"

    def describe(self) -> dict[str, Any]:
        """Returns the reference's identity: its name, its arguments and its defining files."""
        if self.module is None:
            identity: dict[str, Any] = in_memory(self.value)
        elif self.is_ours:
            identity = {"name": f"{self.module.name}:{self.name}"}  # These outlive an upgrade.
        else:
            named = defining_file(self.module.load())
            defined = defining_file(self.get())
            contents = [self.module.source] if self.module.source is not None else []
            contents += [named.read_bytes()] if named and not contents else []
            contents += [defined.read_bytes()] if defined and defined != named else []
            identity = {"name": self.name, "sha256": list(map(content_hash, contents))}
            # Such a file may load what lies beside it, so a copy elsewhere is not the same thing.
            if b"__file__" in (self.module.source or b""):
                identity["path"] = self.module.name
        return (
            identity
            if self.kwargs is None
            else {**identity, "kwargs": plain(self.kwargs), **model_files(self.kwargs)}
        )

    def __str__(self) -> str:
        text = self.name if self.module is None else f"{self.module.name}:{self.name}"
        return text if self.kwargs is None else f"{text}({spell_arguments(self.kwargs)})"


def spell_arguments(kwargs: Mapping[str, Any]) -> str:
    """Returns "g=9.8, mode='hard'". Values with no plain form go by their names."""

    def spell(value: object) -> str:
        described = plain(value)
        stands_in = isinstance(described, dict) and not isinstance(value, Mapping | float)
        return name_of(value) if stands_in else repr(value if type(value) is float else described)

    return ", ".join(f"{key}={spell(value)}" for key, value in kwargs.items())


def defining_file(value: object) -> Path | None:
    """Returns the file of a module, function or class, or of an object's class."""
    value = getattr(value, "func", value)
    if not (inspect.ismodule(value) or inspect.isclass(value) or inspect.isroutine(value)):
        value = type(value)
    try:
        path = Path(inspect.getfile(value))
    except (TypeError, OSError):
        return None
    return path if path.is_file() else None


def names_in(code: types.CodeType) -> Iterator[str]:
    """Yields the globals and attributes that some code, or the code nested in it, refers to."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from names_in(constant)


def descends_from(value: object, package: str, *names: str) -> bool:
    """Whether a value is of one of a package's classes. The package need not be installed."""
    return any(
        kind.__name__ in names and kind.__module__.partition(".")[0] == package
        for kind in type(value).__mro__
    )


def is_installed(file: Path) -> bool:
    """Whether a file is part of Python, or was put in place by a package manager."""
    managed = {"site-packages", "dist-packages"} & set(file.parts)
    return bool(managed) or file.is_relative_to(sysconfig.get_path("stdlib"))


def is_reference(text: str) -> bool:
    """Whether a text has the form "module:object" or "file.py:object"."""
    return _REFERENCE.fullmatch(text) is not None


def reference(given: object) -> CodeReference:
    """Makes a reference of a name, of `{name: {arguments}}`, or of an object."""
    if isinstance(given, Mapping):
        if len(given) != 1 or not isinstance(kwargs := next(iter(given.values())) or {}, Mapping):
            raise InputError(
                f"Cannot read {given!r} as code with arguments. Write it as "
                "{'module:object': {'argument': value}} or 'module:object(argument=value)'."
            )
        target = reference(next(iter(given)))
        return CodeReference(
            target.name, target.module, target.value, {**(target.kwargs or {}), **kwargs}
        )
    if not isinstance(given, str):
        return CodeReference(name_of(given), value=given)
    if not (match := _REFERENCE.fullmatch(given.strip())):
        module, _, name = given.rpartition(".")
        hint = f" Did you mean '{module}:{name}'?" if module and name != "py" else ""
        raise InputError(
            f"{given!r} does not name code. Write module:object or file.py:object.{hint}"
        )
    arguments = _keywords(match[3], given) if match[3] else None
    return CodeReference(match[2], ModuleSource.find(match[1]), kwargs=arguments)


def _keywords(parentheses: str, whole: str) -> dict[str, Any]:
    try:
        call = ast.parse(f"call{parentheses}", mode="eval").body
        if isinstance(call, ast.Call) and isinstance(call.func, ast.Name) and not call.args:
            keywords = {word.arg: ast.literal_eval(word.value) for word in call.keywords}
            if None not in keywords:
                return {str(key): value for key, value in keywords.items()}
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        pass
    raise InputError(
        f"Cannot read the arguments in {whole!r}. Give each by keyword and as a Python literal, "
        "as in (size=111, mode='zeros')."
    )
