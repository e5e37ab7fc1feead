"""The MessagePack messages that instances exchange within one generation of the consumer group."""

import msgspec

from streamreg.core.messages import PartitionRange
from streamreg.state.codec import PackedArray


class PeerStatus(msgspec.Struct, tag="report"):
    """The sender's offsets and flow control. Partitions are indexed as in the shard assignment."""

    # By partition, the first offset that the sender's stored state lacks.
    committed_offsets: list[int] = msgspec.field(name="committed")
    full_partition_indices: list[int] = msgspec.field(name="full")
    # The sender's merge is blocked until these partitions deliver rows.
    required_partition_indices: list[int] = msgspec.field(name="needed")
    # The sum of the buffer fractions of all batches received from the recipient.
    received_buffer_fraction: float = msgspec.field(name="load_received")
    # True if the sender may reject rows, since a rejection quotes the row's message.
    needs_raw_messages: bool = msgspec.field(name="wants_messages")


class RepartitionBatch(msgspec.Struct, tag="parcel"):
    """The rows of one batch that belong to the recipient's shards."""

    partition_ranges: list[PartitionRange] = msgspec.field(name="runs")
    # By partition range, as it was fetched.
    buffer_fractions: list[float] = msgspec.field(name="loads")
    arrays: dict[str, PackedArray]


PeerMessage = PeerStatus | RepartitionBatch

encode_peer_message = msgspec.msgpack.Encoder().encode
decode_peer_message = msgspec.msgpack.Decoder(PeerMessage).decode
