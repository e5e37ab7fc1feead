"""The tree of the JSON keys to decode, and the msgspec types that select them."""

import functools
from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple, TypedDict

import msgspec

PARSE_ERRORS = (msgspec.DecodeError, UnicodeDecodeError)


class KeyNode(NamedTuple):
    """A node in the tree of JSON object keys and array elements to decode."""

    key: str
    array_index: int | None  # the element that it selects, if its parent's value is an array
    column_index: int  # the column that receives the value, or -1
    has_exact_integers: bool  # whether integers must keep all their digits
    children: tuple[KeyNode, ...]
    row_tree: KeyNode | None  # the keys of each row, if the value is an array of rows

    def iter_subtree(self) -> Iterator[KeyNode]:
        """Yield this node and its descendants in preorder."""
        yield self
        for child in self.children:
            yield from child.iter_subtree()

    @property
    def is_leaf(self) -> bool:
        return not self.children and self.row_tree is None

    @property
    def is_positional(self) -> bool:
        """Whether its children are the first elements of an array, and are transcoded as one."""
        indices = [child.array_index for child in self.children]
        return bool(indices) and indices == list(range(len(indices))) and self.row_tree is None


class IgnoredArray(msgspec.Struct, array_like=True, gc=False):
    pass


class _IgnoredObject(TypedDict):
    pass


_Int64 = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]


@functools.cache
def build_message_decoder(root: KeyNode) -> msgspec.json.Decoder[Any]:
    """Return a decoder that raises ValidationError for what only a `NestedParser` can read."""
    return msgspec.json.Decoder(build_value_type(root, allow_scalars=root.column_index >= 0))


def build_value_type(node: KeyNode, allow_scalars: bool = True) -> Any:
    """Return a type wide enough that an invalid field does not fail the other fields.

    Above a leaf it excludes strings, which may hold JSON. It also excludes arrays that are not
    rows, or for a positional node, objects.
    """
    child_types = list(map(build_value_type, node.children))
    containers = (
        build_array_type(child_types)
        if node.is_positional
        else build_object_type(node, child_types)
    )
    if node.row_tree:
        containers |= list[build_value_type(node.row_tree)]  # type: ignore[misc]
    elif node.is_leaf:
        containers |= IgnoredArray
    if not allow_scalars:
        return containers
    scalars = (_Int64 | float if node.has_exact_integers else float) | bool | None
    return containers | scalars | str if node.is_leaf else containers | scalars


def build_array_type(element_types: list[Any]) -> Any:
    """Return a type with a field for each of the first elements of an array."""
    fields = [(f"element_{index}", type_, None) for index, type_ in enumerate(element_types)]
    return msgspec.defstruct("Elements", fields, bases=(IgnoredArray,))


def build_object_type(node: KeyNode, child_types: list[Any]) -> Any:
    """Return a type with a field for each child of `node`, in order."""
    if not node.children:
        return _IgnoredObject
    keys_by_name = {f"field_{index}": child.key for index, child in enumerate(node.children)}
    fields = [(name, type_, None) for name, type_ in zip(keys_by_name, child_types, strict=True)]
    return msgspec.defstruct("Fields", fields, rename=keys_by_name, gc=False)
