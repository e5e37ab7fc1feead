"""A confluent-kafka loop with its own Avro or Protobuf deserializer. It fits nothing."""

import base64
import signal
import sys

from confluent_kafka import Consumer
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pool, message_factory

address, group_id, input_topic, registry_url, schema_id = sys.argv[1:]
client = SchemaRegistryClient({"url": registry_url})
schema = client.get_schema(int(schema_id), fmt="serialized")
if schema.schema_type == "PROTOBUF":
    # The class that generated code would define. Without a client, no message is looked up.
    file = descriptor_pool.Default().AddSerializedFile(base64.b64decode(schema.schema_str))
    reading_class = message_factory.GetMessageClass(file.message_types_by_name["Reading"])
    deserialize = ProtobufDeserializer(reading_class)
else:
    deserialize = AvroDeserializer(client)
context = SerializationContext(input_topic, MessageField.VALUE)
consumer = Consumer(
    {
        "bootstrap.servers": address,
        "group.id": group_id,
        "auto.offset.reset": "earliest",
        "auto.commit.interval.ms": 500,
        "fetch.queue.backoff.ms": 10,
    }
)
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
consumer.subscribe([input_topic])
while True:
    for message in consumer.consume(5000, 1):
        deserialize(message.value(), context)
