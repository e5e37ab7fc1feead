"""The contract that every input format implements."""

from typing import Protocol

from streamreg.core.columns import DecodedBatch
from streamreg.core.messages import MessageBatch


class Decoder(Protocol):
    """Converts a batch of messages to columns. Implementations are thread-safe."""

    def decode(self, messages: MessageBatch) -> DecodedBatch:
        """Return a column for each requested path, with at least one row for each message.

        A malformed message becomes a row with an error, and does not affect other messages.
        May block on a worker process or a schema registry. Raises TransientError if the
        registry is unavailable, after which the caller can retry the batch. May raise
        OversizedBatchError for several messages, after which the caller can split the batch.
        """
