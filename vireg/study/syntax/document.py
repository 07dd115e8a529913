"""YAML as nested dicts, lists and text, with the line on which each key stands.

YAML's own guesses at types are never used, since they make `1e-3` text, `010` eight and `NO` false. Every scalar stays
as it was typed, and the schema, which knows what each key means, converts it. Only an empty value or `null` is None.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from vireg.errors import InputError

MAX_BYTES = 1_000_000
MAX_VALUES = 200_000  # after aliases are expanded
MAX_DEPTH = 20

Key = tuple[str, ...]  # a dotted key, split; a position in a list is its number as text


@dataclass(frozen=True)
class Document:
    name: str
    value: Any
    lines: dict[Key, int]

    def place(self, key: Key) -> str:
        """Where this key stands, or the nearest section round it."""
        while key and key not in self.lines:
            key = key[:-1]
        return f"{self.name}, line {self.lines[key]}" if key else self.name


def read_document(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            source = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. `vireg example` lists configs to start from.") from None
    if len(source) > MAX_BYTES:
        raise InputError(f"{path}: a config can be at most {MAX_BYTES:,} bytes. Is this a data or results file?")
    return parse_document(source, str(path))


def parse_document(source: bytes | str, name: str) -> Document:
    lines: dict[Key, int] = {}
    try:
        root = yaml.compose(source, _Composer)
        return Document(name, root and _plain(root, (), lines), lines)
    except yaml.MarkedYAMLError as error:
        raise InputError(_explain(error, name)) from None
    except yaml.reader.ReaderError as error:
        raise InputError(f"{name}: {error.reason} at position {error.position}. Save it as UTF-8 text.") from None


class _Refusal(yaml.MarkedYAMLError):
    """Valid YAML that a config may not hold."""

    def __init__(self, problem: str, mark: Any) -> None:
        super().__init__(problem=problem, problem_mark=mark)


class _Composer(yaml.SafeLoader):
    """Counts values and levels as if aliases were expanded, so that nothing large is ever built."""

    def __init__(self, source: bytes | str) -> None:
        super().__init__(source)
        self.depth = self.count = 0
        self.sizes: dict[Any, int] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        event, before = self.peek_event(), self.count
        if getattr(event, "tag", None):
            raise _Refusal("a config takes no YAML tags. Quote a value that starts with `!`.", event.start_mark)
        self.depth += 1
        _check_depth(self.depth, event.start_mark)
        node = super().compose_node(parent, index)
        self.depth -= 1
        if isinstance(event, yaml.AliasEvent):
            self.count += self.sizes.get(node, MAX_VALUES)  # no size yet: the alias stands inside its own anchor
        else:
            self.count += 1
            self.sizes[node] = self.count - before
        if self.count > MAX_VALUES:
            raise _Refusal(f"a config can hold at most {MAX_VALUES:,} values, aliases expanded.", event.start_mark)
        return node


def _check_depth(depth: int, mark: Any) -> None:
    if depth > MAX_DEPTH:
        raise _Refusal(f"a config can be nested at most {MAX_DEPTH} deep.", mark)


def _plain(node: yaml.Node, key: Key, lines: dict[Key, int], depth: int = 1) -> Any:
    _check_depth(depth, node.start_mark)
    if isinstance(node, yaml.ScalarNode):
        return None if node.tag.endswith(":null") else node.value
    if isinstance(node, yaml.SequenceNode):
        lines.update({(*key, str(i)): item.start_mark.line + 1 for i, item in enumerate(node.value)})
        return [_plain(item, (*key, str(i)), lines, depth + 1) for i, item in enumerate(node.value)]
    merged: dict[str, Any] = {}
    own: dict[str, Any] = {}
    for label, value in node.value:
        if not isinstance(label, yaml.ScalarNode):
            raise _Refusal("a key must be a name.", label.start_mark)
        name, inner = label.value, (*key, label.value)
        if name == "<<" and isinstance(value, yaml.MappingNode):
            merged |= _plain(value, inner, lines, depth + 1)
            continue
        if name in own:
            problem = f"`{'.'.join(inner)}` is given twice, here and on line {lines[inner]}. Remove one."
            raise _Refusal(problem, label.start_mark)
        lines[inner] = label.start_mark.line + 1
        own[name] = _plain(value, inner, lines, depth + 1)
    return merged | own


def _explain(error: yaml.MarkedYAMLError, name: str) -> str:
    place = f"{name}, line {error.problem_mark.line + 1}" if error.problem_mark else name
    if isinstance(error, _Refusal):
        return f"{place}: {error.problem}"
    context = f" ({error.context}, from line {error.context_mark.line + 1})" if error.context_mark else ""
    return (
        f"{place}: not valid YAML: {error.problem}{context}. "
        "Write `key: value`, use plain spaces (no tabs or no-break spaces), and close every bracket and quote."
    )
