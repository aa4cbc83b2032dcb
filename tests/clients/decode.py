"""Decodes Avro, Protobuf or JSON with a schema's id by Confluent's client, and prints it as
Connect's JsonConverter would.

Usage: decode.py REGISTRY_URL, with one key or value to a line on standard input, in base64.
"""

import base64
import datetime
import decimal
import functools
import json
import pathlib
import sys
import tempfile

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.schema_registry.confluent import meta_pb2
from confluent_kafka.schema_registry.confluent.type import decimal_pb2
from confluent_kafka.schema_registry.json_schema import JSONDeserializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer
from google.protobuf import (
    descriptor_pb2,
    descriptor_pool,
    message_factory,
    timestamp_pb2,
    wrappers_pb2,
)
from google.type import date_pb2, timeofday_pb2
from grpc_tools import protoc

# What Confluent's registry knows without being told.
KNOWN_FILES = [
    descriptor_pb2,
    timestamp_pb2,
    wrappers_pb2,
    date_pb2,
    timeofday_pb2,
    meta_pb2,
    decimal_pb2,
]
EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
MILLISECOND = datetime.timedelta(milliseconds=1)


def spelled(value):
    """Bytes, and what the client makes of Avro's logical types."""
    if isinstance(value, decimal.Decimal):
        sign, digits, _ = value.as_tuple()
        unscaled = int("".join(map(str, digits))) * (-1 if sign else 1)
        length = (unscaled + (unscaled < 0)).bit_length() // 8 + 1
        value = unscaled.to_bytes(length, "big", signed=True)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, datetime.datetime):
        return (value - EPOCH) // MILLISECOND
    if isinstance(value, datetime.date):
        return (value - EPOCH.date()).days
    return spelled(datetime.datetime.combine(EPOCH.date(), value, EPOCH.tzinfo))


def compiled(text):
    """The class that protoc would generate for a schema's first message."""
    known = descriptor_pb2.FileDescriptorSet()
    for module in KNOWN_FILES:
        module.DESCRIPTOR.CopyToProto(known.file.add())
    with tempfile.TemporaryDirectory() as folder:
        pathlib.Path(folder, "known").write_bytes(known.SerializeToString())
        pathlib.Path(folder, "s.proto").write_text(text)
        options = [f"--descriptor_set_in={folder}/known", f"-I{folder}", f"-o{folder}/s"]
        assert protoc.main(["protoc", *options, "s.proto"]) == 0, text
        known.MergeFromString(pathlib.Path(folder, "s").read_bytes())
    pool = descriptor_pool.DescriptorPool()
    for file in known.file:
        pool.Add(file)
    name = known.file[-1].message_type[0].name
    return message_factory.GetMessageClass(
        pool.FindFileByName("s.proto").message_types_by_name[name]
    )


def plain(message):
    """A message as a dictionary, with None for what is absent."""
    if not hasattr(message, "DESCRIPTOR"):
        return message
    match message.DESCRIPTOR.full_name:
        case "confluent.type.Decimal":
            digits = str(abs(int.from_bytes(message.value, "big", signed=True)))
            assert message.precision == len(digits), message
            return message.value
        case "google.type.Date":
            return datetime.date(message.year, message.month, message.day)
        case "google.type.TimeOfDay":
            seconds = (message.hours * 60 + message.minutes) * 60 + message.seconds
            return seconds * 1000 + message.nanos // 10**6
        case "google.protobuf.Timestamp":
            return message.seconds * 1000 + message.nanos // 10**6
        case name if name.startswith("google.protobuf."):
            return message.value

    def value(field):
        if field.is_repeated:
            return [plain(item) for item in getattr(message, field.name)]
        is_absent = field.has_presence and not message.HasField(field.name)
        return None if is_absent else plain(getattr(message, field.name))

    return {field.name: value(field) for field in message.DESCRIPTOR.fields}


@functools.cache
def deserializer(registry, schema_id):
    text = registry.get_schema(schema_id).schema_str
    if text.startswith("syntax"):
        deserialize = ProtobufDeserializer(compiled(text))
        return lambda data: plain(deserialize(data))
    if '"properties":' not in text:
        return AvroDeserializer(registry)
    settings = {"subject.name.strategy.type": "RECORD"}
    return JSONDeserializer(None, schema_registry_client=registry, conf=settings)


def main():
    registry = SchemaRegistryClient({"url": sys.argv[1]})
    for line in sys.stdin:
        data = base64.b64decode(line)
        value = deserializer(registry, int.from_bytes(data[1:5], "big"))(data)
        print(json.dumps(value, default=spelled, separators=(",", ":")))


main()
