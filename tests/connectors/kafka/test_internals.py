"""Private members of kafka-python are used only in `connectors/kafka/internals`."""

import ast
from pathlib import Path

import streamreg.connectors.kafka

PACKAGE_DIRECTORY = Path(streamreg.connectors.kafka.__file__).parent
NAMED_TUPLE_MEMBERS = {"_asdict", "_fields", "_make", "_replace"}


def list_foreign_private_attributes(path):
    return [
        f"{path.name}:{node.lineno}: {ast.unparse(node)}"
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute)
        and node.attr.startswith("_")
        and not node.attr.endswith("__")
        and node.attr not in NAMED_TUPLE_MEMBERS
        and ast.unparse(node.value) != "self"
    ]


def test_only_internals_accesses_private_attributes_of_other_objects():
    assert list_foreign_private_attributes(PACKAGE_DIRECTORY / "internals" / "fetcher.py")
    paths = PACKAGE_DIRECTORY.glob("*.py")
    assert [use for path in paths for use in list_foreign_private_attributes(path)] == []
