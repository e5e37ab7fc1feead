"""A state topic in memory, always fully compacted."""

import msgspec

from streamreg.pipeline.output_buffer import OutputBuffer
from streamreg.pipeline.processor import StreamProcessor
from streamreg.pipeline.removed_alerts import RemovedAlertResolver
from streamreg.state import codec
from streamreg.state.changelog_writer import ChangelogWriter

SHARD_COUNT = 3


class CompactedTopic(dict):
    """Record values by key. It stores the state of one harness at a time."""

    def __init__(self, values=(), shard_count=SHARD_COUNT):
        super().__init__(values)
        self._store, self._shard_count = None, shard_count

    @property
    def pages(self):
        """The pages. Those of whole rows have every column in `arrays`, as before format 4."""
        return [page if page.is_patch else expand_page(page) for page in self._decode_pages()]

    def commit(self, harness):
        """Write what has changed in `harness`, and return the records."""
        if self._store is not harness.processor.store:
            self._attach_harness(harness)
        self.last_changes = self._writer.collect_changes(harness.deletions)
        harness.deletions.clear()
        records = list(map(self._writer.build_record, self.last_changes.page_writes))
        records[:0] = self.last_changes.appended_records
        for _, key, page in records:
            self.pop(key, None)
            if page is not None:
                self[key] = codec.encode(page)
        return records

    def restore(self, harness):
        """Give `harness` a new processor with the stored state, and return `harness`."""
        harness.processor = StreamProcessor(harness.pipeline_spec)
        self._attach_harness(harness)
        resolver = RemovedAlertResolver(harness.pipeline_spec)
        self._writer.restore_pages(resolver.scan_pages(self._decode_pages()))
        alerts = resolver.finish_restore(harness.processor, self._writer)
        harness.record_outputs(OutputBuffer(alerts=alerts))
        return harness.record_outputs(harness.processor.finish_restore())

    def _decode_pages(self):
        return [codec.decode(key, value) for key, value in self.items()]

    def _attach_harness(self, harness):
        self._store = harness.processor.store
        self._writer = ChangelogWriter(self._store, self._shard_count)


def expand_page(page):
    arrays = page.arrays | codec.pack_arrays(page.unpack_columns().arrays)
    return msgspec.structs.replace(page, arrays=arrays, cells=msgspec.UNSET, layout_hash=0)


def save_state(harness):
    topic = CompactedTopic()
    topic.commit(harness)
    return topic
