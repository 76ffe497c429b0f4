"""Small text files: lines, numbers, JSON, XML and YAML, with size limits and errors that name the file.

A `description` parameter is the expected content as error messages name it, such as "a world file".
"""

import json
import math
import re
import unicodedata
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
import yaml
from defusedxml import ElementTree

from pixpoint.errors import InputError, wrap_read_errors

MAX_JSON_BYTES = 2048 << 20
MAX_XML_BYTES = 512 << 20
MAX_YAML_BYTES = 16 << 20
MAX_YAML_VALUES = 1_000_000
_NUMBER = re.compile(r"[-+]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?")


def normalise_name(name: str) -> str:
    """Return `name` stripped, case-folded and in NFC, with forward slashes and plain spaces."""
    return unicodedata.normalize("NFC", name.strip()).casefold().replace("\\", "/").replace("\xa0", " ")


def normalise_keys(entries: Any) -> Any:
    """Apply `normalise_name` to the keys of a dict. Any other value is returned unchanged."""
    return {normalise_name(str(key)): value for key, value in entries.items()} if isinstance(entries, dict) else entries


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell.strip()) is not None and math.isfinite(parse_number(cell))


def parse_number(cell: str) -> float:
    """Accept a decimal point or a decimal comma."""
    return float(cell.replace(",", "."))


def parse_numbers(text: str) -> np.ndarray:
    return np.array([parse_number(cell) for cell in text.split()])


def read_lines(path: Path, description: str) -> list[str]:
    with wrap_read_errors(path, description):
        return path.read_text(encoding="utf-8-sig").splitlines()


def read_numbers(path: Path, description: str, count: int) -> np.ndarray:
    """Read a file of exactly `count` finite numbers, separated by white space."""
    text = " ".join(read_lines(path, description))
    if len(text.split()) != count or not all(map(is_number, text.split())):
        raise InputError(f"{path}: expected {description}, with {count} finite numbers.")
    return parse_numbers(text)


def _read_bytes(path: Path, description: str, max_bytes: int) -> bytes:
    if path.stat().st_size > max_bytes:
        raise InputError(f"{path}: larger than {max_bytes >> 20:,} MB, the limit for {description}.")
    return path.read_bytes()


def read_json(path: Path, description: str, max_bytes: int = MAX_JSON_BYTES) -> Any:
    with wrap_read_errors(path, description):
        return json.loads(_read_bytes(path, description, max_bytes))


def read_xml(path: Path, description: str = "Metashape XML") -> Element:
    """Return the root element, with all tags and attribute names in lower case."""
    with wrap_read_errors(path, description):
        root = ElementTree.fromstring(_read_bytes(path, description, MAX_XML_BYTES).lstrip())
    for element in root.iter():
        element.tag = element.tag.lower()
        element.attrib = {name.lower(): value for name, value in element.attrib.items()}
    return root


class _StringLoader(yaml.SafeLoader):
    """Rejects duplicate keys, and loads scalars as strings, so that 010 is not octal and 'no' is not False."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise ValueError(f"'{key.value}' appears twice, the second time on line {key.start_mark.line + 1}")
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        super().flatten_mapping(node)
        if len(node.value) > MAX_YAML_VALUES // 10:
            raise ValueError(f"its merge keys expand to more than {MAX_YAML_VALUES // 10:,} entries")


_StringLoader.yaml_implicit_resolvers = {
    first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
    for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}


def parse_yaml(text: str) -> Any:
    """Return all scalars but null as strings. The settings classes convert them to their declared types."""
    document = yaml.load(text, _StringLoader)
    pending, count = [document], 0
    while pending:
        value = pending.pop()
        children = list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else []
        pending += children
        count += len(children)
        if count > MAX_YAML_VALUES:
            raise ValueError(f"it expands to more than {MAX_YAML_VALUES:,} values")
    return document


def read_yaml(path: Path, description: str) -> dict[str, Any]:
    with wrap_read_errors(path, description):
        text = _read_bytes(path, description, MAX_YAML_BYTES).decode("utf-8-sig")
        document = parse_yaml(text.removeprefix("%YAML:1.0"))  # OpenCV's directive is not valid YAML.
    if not isinstance(document, dict):
        raise InputError(f"{path}: expected {description}, with 'key: value' entries.")
    return normalise_keys(document)
