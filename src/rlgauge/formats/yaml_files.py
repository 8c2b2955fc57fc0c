"""The one YAML reader. It follows YAML 1.2, knows where each value stood, and runs no tag."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events, nodes
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.reader import ReaderError

from rlgauge.core.errors import warnings_ignored
from rlgauge.formats.files import MAX_DEPTH, MIB, FormatError, read_bytes, too_deep

MAX_YAML_BYTES = MIB
#: Aliases can multiply a few lines into billions of values.
MAX_YAML_VALUES = 100_000

Location = tuple[str | int, ...]
_STANDARD = "tag:yaml.org,2002:"
_ORDERED_DICT = f"{_STANDARD}python/object/apply:collections.OrderedDict"


@dataclass(frozen=True)
class Tagged:
    """Stands for a value whose tag asks for a Python object, such as "python/name:a.B"."""

    tag: str


@dataclass(frozen=True)
class Document:
    """The content of a YAML file, and the line of each value by its keys and positions."""

    value: Any
    lines: dict[Location, int] = field(default_factory=dict)


def read_yaml(path: Path) -> Document:
    """Reads a file in UTF-8 or UTF-16."""
    return parse_yaml(read_bytes(path, MAX_YAML_BYTES))


def parse_yaml(text: str | bytes) -> Document:
    """Parses one document. Dates stay text, and a key may not repeat."""
    try:
        with warnings_ignored():
            _check_depth(text)
            yaml = YAML(typ="safe", pure=True)
            root = yaml.compose(text)
            builder = _Builder(yaml)
            return Document(None if root is None else builder.build(root, ()), builder.lines)
    except MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}" if error.problem_mark else "it"
        problem = " ".join(filter(None, [error.context, error.problem]))
        raise FormatError(f"{line} is not valid YAML ({problem})") from None
    except ReaderError as error:
        raise FormatError(f"it is not UTF-8 text at position {error.position}") from None
    except FormatError:
        raise
    except (YAMLError, ValueError, LookupError, AssertionError) as error:
        raise FormatError(f"it is not valid YAML ({str(error).partition(chr(10))[0]})") from None


def _check_depth(text: str | bytes) -> None:
    """Scans ahead of the composer, which would recurse as deep as the text goes."""
    depth = 0
    for event in YAML(typ="safe", pure=True).parse(text):
        depth += isinstance(event, events.CollectionStartEvent)
        depth -= isinstance(event, events.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise too_deep()


class _Builder:
    def __init__(self, yaml: YAML) -> None:
        self.lines: dict[Location, int] = {}
        self._scalars = yaml.constructor
        self._count = 0

    def build(self, node: nodes.Node, where: Location, depth: int = 0) -> Any:
        self._count += 1
        if self._count > MAX_YAML_VALUES:
            raise FormatError(f"it expands past the limit of {MAX_YAML_VALUES:,} values")
        if depth > MAX_DEPTH:
            raise too_deep()
        self.lines.setdefault(where, node.start_mark.line + 1)
        kind = str(node.tag).removeprefix(_STANDARD)
        if isinstance(node, nodes.ScalarNode):
            if kind in ("null", "bool", "int", "float"):
                return self._scalars.construct_object(node)
            return node.value if kind in ("str", "timestamp", "value") else Tagged(kind)
        if isinstance(node, nodes.MappingNode):
            return self._mapping(node.value, where, depth) if kind == "map" else Tagged(kind)
        if str(node.tag) == _ORDERED_DICT:  # One argument, a list of pairs.
            pairs = [pair.value for argument in node.value for pair in argument.value]
            if not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
                raise FormatError(f"the OrderedDict on line {self.lines[where]} is damaged")
            return self._mapping(pairs, where, depth)
        if kind in ("seq", "python/tuple"):
            return [self.build(item, (*where, i), depth + 1) for i, item in enumerate(node.value)]
        return Tagged(kind)

    def _mapping(self, pairs: list[Any], where: Location, depth: int) -> dict[Any, Any]:
        merged: dict[Any, Any] = {}
        own: dict[Any, Any] = {}
        for key_node, value_node in pairs:
            if not isinstance(key_node, nodes.ScalarNode):
                raise FormatError(f"a key near line {self.lines[where]} is not a plain value")
            line = key_node.start_mark.line + 1
            if str(key_node.tag) == f"{_STANDARD}merge":
                bases = self.build(value_node, where, depth + 1)
                for base in bases if isinstance(bases, list) else [bases]:
                    if not isinstance(base, dict):
                        raise FormatError(f"line {line} merges something that is not a mapping")
                    merged = base | merged
                continue
            key = self.build(key_node, where, depth + 1)
            if key in own:
                raise FormatError(f"the key {key!r} on line {line} is given twice")
            self.lines[(*where, key)] = line
            own[key] = self.build(value_node, (*where, key), depth + 1)
        return merged | own
