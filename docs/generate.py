"""Writes the tables of configuration.md and snapshots.md, from the docstrings of their fields."""

import ast
import inspect
import itertools
import json
import re
import typing
from pathlib import Path

import msgspec
from pydantic import BaseModel

from streamreg.config.root import ServiceConfig
from streamreg.reporting.alert import Alert
from streamreg.reporting.snapshot import Snapshot

DOCS_DIRECTORY = Path(__file__).parent
_GENERATED_SECTION_PATTERN = re.compile(r"(?<=<!-- make docs -->\n).*(?=<!-- end -->\n)", re.DOTALL)
# These are optional only to `replay`.
_REQUIRED_KEY_PATHS = ("input.topics", "output.topic")


def render_pages():
    """Yield each page's path and expected text."""
    tables = {
        "configuration.md": _render_settings_tables(ServiceConfig, "", "Top level"),
        "snapshots.md": [
            *_render_field_tables(Snapshot, "", "Snapshot"),
            *_render_field_tables(Alert, "", "Alert"),
        ],
    }
    for name, page_tables in tables.items():
        before, after = _GENERATED_SECTION_PATTERN.split(
            (DOCS_DIRECTORY / name).read_text(encoding="utf-8")
        )
        yield DOCS_DIRECTORY / name, f"{before}\n{''.join(page_tables)}{after}"


def _render_settings_tables(section, prefix, title):
    rows, nested_tables = [], []
    for name, field in section.model_fields.items():
        key, types = field.alias or name, list(_walk_type(field.annotation))
        nested_sections = [
            section_type
            for section_type in types
            if isinstance(section_type, type) and issubclass(section_type, BaseModel)
        ]
        path = f"{prefix}{key}"
        for section_type in nested_sections:
            entry_path = path + ".NAME" * (dict in types) + "[]" * (tuple in types)
            heading = entry_path
            if len(nested_sections) > 1:
                discriminator = section_type.model_fields["when"]
                heading += f", when: {_format_choices(discriminator.annotation)}"
            nested_tables += _render_settings_tables(
                section_type, f"{entry_path}.", heading.replace("`", "")
            )
        inherited = (getattr(base, "model_fields", {}).get(name) for base in section.__mro__)
        description = next(
            (
                base_field.description
                for base_field in inherited
                if base_field and base_field.description
            ),
            None,
        )
        if (nested_sections and not description) or name == "when":
            continue
        default = field.get_default(call_default_factory=True)
        default_text = (
            "required"
            if field.is_required() or path in _REQUIRED_KEY_PATHS
            else _format_default(default)
        )
        rows.append(
            (f"`{key}`", default_text, _format_description(path, description, field.annotation))
        )
    return [
        _format_table(
            title, section.__doc__ if prefix else "", ("Key", "Default", "Meaning"), rows
        ),
        *nested_tables,
    ]


def _format_default(value):
    if value in (None, "", (), {}) or isinstance(value, BaseModel):
        return ""
    if isinstance(value, float):
        return f"`{value:g}`"
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def _render_field_tables(struct, prefix, title):
    rows, nested_tables, docstrings = [], [], _parse_attribute_docstrings(struct)
    for field in msgspec.structs.fields(struct):
        types, path = list(_walk_type(field.type)), f"{prefix}{field.name}"
        rows.append(
            (f"`{field.name}`", _format_description(path, docstrings.get(field.name), field.type))
        )
        for field_type in types:
            if isinstance(field_type, type) and issubclass(field_type, msgspec.Struct):
                entry_path = path + "[]" * (tuple in types)
                nested_tables += _render_field_tables(field_type, f"{entry_path}.", entry_path)
    return [_format_table(title, struct.__doc__, ("Field", "Meaning"), rows), *nested_tables]


def _parse_attribute_docstrings(struct):
    (definition,) = ast.parse(inspect.getsource(struct)).body
    return {
        field.target.id: next_statement.value.value
        for field, next_statement in itertools.pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(next_statement, ast.Expr)
    }


def _walk_type(annotation):
    """Yield the origin of `annotation` and, recursively, of each type argument."""
    yield typing.get_origin(annotation) or annotation
    for argument in typing.get_args(annotation):
        yield from _walk_type(argument)


def _format_choices(annotation):
    arguments = typing.get_args(annotation)
    if typing.get_origin(annotation) is typing.Literal:
        return ", ".join(f"`{value}`" for value in arguments)
    return "".join(map(_format_choices, arguments))


def _format_description(path, docstring, annotation):
    if not docstring:
        raise SystemExit(f"{path} needs a docstring, which becomes its description in the docs")
    choices = _format_choices(annotation)
    return " ".join(docstring.split()) + (f" One of {choices}." if choices else "")


def _format_table(title, introduction, headings, rows):
    lines = [
        f"| {' | '.join(cell.replace('|', '&#124;') for cell in row)} |"
        for row in [headings, *rows]
    ]
    lines.insert(1, "|---" * len(headings) + "|")
    paragraphs = f"### {title}", inspect.cleandoc(introduction or ""), "\n".join(lines)
    return "".join(f"{paragraph}\n\n" for paragraph in paragraphs if paragraph)


if __name__ == "__main__":
    for path, text in render_pages():
        path.write_text(text, encoding="utf-8")
