"""Decodes JSON messages: by template where one matches, and otherwise with the JSON library."""

from collections.abc import Collection, Sequence

from streamreg.core.columns import DecodedBatch
from streamreg.core.messages import MessageBatch
from streamreg.formats.json_entries import build_batch, fill_in_messages
from streamreg.formats.json_library import parse_messages
from streamreg.formats.json_paths import build_key_tree
from streamreg.formats.json_templates.reader import TemplateReader
from streamreg.formats.workers import WorkerPool


class JsonDecoder:
    """A Decoder for the `paths` of JSON messages.

    Integers in `exact_paths` keep every digit, and others become floats. `rows_path` is the path of
    an array of rows.
    """

    def __init__(
        self,
        paths: Sequence[str],
        exact_paths: Collection[str],
        rows_path: str | None,
        workers: WorkerPool,
    ) -> None:
        self._tree = build_key_tree(paths, exact_paths, rows_path)
        self._template_reader, self._workers = TemplateReader(self._tree), workers

    def decode(self, messages: MessageBatch) -> DecodedBatch:
        entries, unmatched = self._template_reader.read_messages(messages.values)
        if not len(unmatched):
            return build_batch(entries, self._tree, {})
        parsed, errors = parse_messages(messages.values.take(unmatched), self._tree, self._workers)
        if len(unmatched) < messages.size:
            parsed = fill_in_messages(entries, unmatched, parsed)
            errors = {unmatched.item(index): error for index, error in errors.items()}
        return build_batch(parsed, self._tree, errors)
