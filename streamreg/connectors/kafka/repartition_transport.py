"""Carries messages between the instances of one generation, through the shards topic.

Instance i reads partition i. Messages need not be durable: when one is lost, every instance
restarts from its last commit and reads the input again.
"""

import contextlib
import itertools
import queue
import threading
import uuid
from collections import defaultdict
from collections.abc import Iterator

import msgspec
from kafka import KafkaProducer

from streamreg.config.kafka import KafkaConfig
from streamreg.connectors.kafka.batch_consumer import BatchConsumer
from streamreg.connectors.kafka.clients import create_client, translate_kafka_errors
from streamreg.connectors.kafka.group import RebalanceRequiredError
from streamreg.connectors.kafka.internals.producer import force_close_producer
from streamreg.core.messages import TopicPartition

_MAX_FRAGMENT_BYTES = 900_000
_HANDSHAKE_SEQUENCE = 0


class _FragmentHeader(msgspec.Struct, array_like=True):
    """The key of a record. The order of the fields is the wire format."""

    generation: str
    sender_index: int
    sender_id: str  # distinguishes the sender from an earlier holder of its index
    sequence: int  # from 1; a handshake is outside the sequence, since it may be missed
    is_last_fragment: bool


class RepartitionTransport:
    """Sends messages to peers, and receives those written to `inbox` from `start_offset`.

    A background thread consumes `inbox`. Records of any other `generation` are ignored.
    """

    def __init__(
        self, config: KafkaConfig, inbox: TopicPartition, start_offset: int, generation: str
    ) -> None:
        self._inbox, self._generation, self._sender_id = inbox, generation, uuid.uuid4().hex
        self._action = f"pass rows through {inbox.topic}"
        self._sequences: defaultdict[int, Iterator[int]] = defaultdict(lambda: itertools.count(1))
        self._last_received: dict[int, tuple[str, int]] = {}  # sender id and sequence, by peer
        self._fragments: defaultdict[int, list[bytes]] = defaultdict(list)
        self._received: queue.SimpleQueue[tuple[bytes, bytes] | Exception] = queue.SimpleQueue()
        self._closed = threading.Event()
        self._producer = create_client(KafkaProducer, config, linger_ms=0)
        threading.Thread(
            target=self._consume_inbox, args=[config, start_offset], daemon=True
        ).start()

    def close(self) -> None:
        self._closed.set()
        force_close_producer(self._producer)

    def send_handshake(self, peer_index: int, message: bytes) -> None:
        """Send a handshake, which the peer misses if it has not yet opened its transport."""
        self._send_fragment(peer_index, _HANDSHAKE_SEQUENCE, message, is_last=True)

    def send_message(self, peer_index: int, message: bytes) -> None:
        """Send `message` in order, to a peer from which a message has been received."""
        for start in range(0, len(message), _MAX_FRAGMENT_BYTES):
            end, sequence = start + _MAX_FRAGMENT_BYTES, next(self._sequences[peer_index])
            self._send_fragment(peer_index, sequence, message[start:end], end >= len(message))

    def receive_messages(self, timeout_seconds: float) -> list[tuple[int, bytes]]:
        """Return each complete message with its sender's index. Blocks only for the first record.

        Raises `RebalanceRequiredError` if a peer has restarted or a fragment is missing, and
        re-raises any failure of a send or of the consumer thread.
        """
        messages = []
        with contextlib.suppress(queue.Empty), translate_kafka_errors(self._action):
            while not isinstance(record := self._received.get(timeout=timeout_seconds), Exception):
                if message := self._add_fragment(*record):
                    messages.append(message)
                timeout_seconds = 0
            raise record
        return messages

    def _send_fragment(
        self, peer_index: int, sequence: int, fragment: bytes, is_last: bool
    ) -> None:
        topic, own_index = self._inbox
        header = _FragmentHeader(self._generation, own_index, self._sender_id, sequence, is_last)
        with translate_kafka_errors(self._action):
            key = msgspec.msgpack.encode(header)
            future = self._producer.send(topic, fragment, key, partition=peer_index)
        future.add_errback(self._received.put)

    def _add_fragment(self, key: bytes, fragment: bytes) -> tuple[int, bytes] | None:
        """Buffer `fragment`. Return the sender's index and the message if it is now complete."""
        try:
            header = msgspec.msgpack.decode(key, type=_FragmentHeader)
        except msgspec.DecodeError:
            return None
        if header.generation != self._generation:
            return None
        peer_index = header.sender_index
        sender_id, last_sequence = self._last_received.get(peer_index, (header.sender_id, 0))
        is_in_sequence = header.sequence in (_HANDSHAKE_SEQUENCE, last_sequence + 1)
        if header.sender_id != sender_id or not is_in_sequence:
            raise RebalanceRequiredError(
                f"instance {peer_index} has restarted, or rows from it were lost"
            )
        self._last_received[peer_index] = sender_id, max(last_sequence, header.sequence)
        self._fragments[peer_index].append(fragment)
        if not header.is_last_fragment:
            return None
        return peer_index, b"".join(self._fragments.pop(peer_index))

    def _consume_inbox(self, config: KafkaConfig, start_offset: int) -> None:
        try:
            with contextlib.closing(BatchConsumer(config)) as consumer:
                consumer.assign({self._inbox: start_offset})
                while not self._closed.is_set():
                    for batch in consumer.poll(0.5):
                        for row, key in enumerate(batch.keys.to_list()):
                            self._received.put((key, batch.values.get_bytes(row) or b""))
        except Exception as error:
            self._received.put(error)
