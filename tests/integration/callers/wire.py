"""Protobuf and ttrpc by field number, so that the tests share no schema with the shim."""

import socket
import struct
import threading
from concurrent.futures import Future

PATIENCE_S = 240
REQUEST, RESPONSE = 1, 2
NOT_FOUND = 5


def varint(number):
    out = bytearray()
    while number > 0x7F:
        out.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes(out + bytes([number]))


def encode(fields):
    """A dict is a message, and a list is a repeated field."""
    out = b""
    for number, values in fields.items():
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, int):
                out += varint(number << 3) + varint(value)
            elif value is not None:
                value = encode(value) if isinstance(value, dict) else value
                value = value.encode() if isinstance(value, str) else value
                out += varint(number << 3 | 2) + varint(len(value)) + value
    return out


class Message:
    def __init__(self, data):
        self.fields: dict[int, list] = {}
        stream = iter(data)
        while (key := self._varint(stream)) is not None:
            value = self._varint(stream)
            if key & 7 == 2:
                value = bytes(next(stream) for _ in range(value))
            self.fields.setdefault(key >> 3, []).append(value)

    @staticmethod
    def _varint(stream):
        number = 0
        for index, byte in enumerate(stream):
            number |= (byte & 0x7F) << 7 * index
            if byte < 0x80:
                return number
        return None

    def number(self, field):
        return self.fields.get(field, [0])[-1]

    def raw(self, field):
        return self.fields.get(field, [b""])[-1]

    def text(self, field):
        return self.raw(field).decode()

    def __getitem__(self, field):
        """A message within. Like a caller in Go, this fails if it is absent."""
        return Message(self.fields[field][-1])

    def each(self, field):
        return [Message(data) for data in self.fields.get(field, [])]


def frame(stream, kind, body):
    return struct.pack(">IIBB", len(body), stream, kind, 0) + body


def frames(connection):
    with connection.makefile("rb") as reader:
        while len(header := reader.read(10)) == 10:
            size, stream, _, _ = struct.unpack(">IIBB", header)
            yield stream, Message(reader.read(size))


def connect(address):
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(address.removeprefix("unix://"))
    return connection


def in_background(function, *arguments):
    future: Future = Future()

    def run():
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


class Refusal(Exception):
    def __init__(self, code, text):
        super().__init__(f"code {code}: {text}")
        self.code = code


class Client:
    def __init__(self, address, service):
        self.connection = connect(address)
        self.service = service
        self.stream = -1
        self.pending = {}
        self.closed = in_background(self._receive)

    def _receive(self):
        try:
            for stream, response in frames(self.connection):
                status = Message(response.raw(1))
                if status.number(1):
                    self.pending.pop(stream).set_exception(Refusal(status.number(1), status.text(2)))
                else:
                    self.pending.pop(stream).set_result(Message(response.raw(2)))
        finally:
            for future in list(self.pending.values()):
                future.set_exception(ConnectionError("the shim closed the connection"))

    def send(self, method, fields):
        self.stream += 2
        future = self.pending[self.stream] = Future()
        metadata = {1: "containerd-namespace-ttrpc", 2: "tests"}
        request = {1: self.service, 2: method, 3: fields, 4: 10**11, 5: metadata}
        self.connection.sendall(frame(self.stream, REQUEST, encode(request)))
        return future

    def call(self, method, fields):
        return self.send(method, fields).result(PATIENCE_S)

    def close(self):
        self.connection.shutdown(socket.SHUT_RDWR)


class EventSink:
    """containerd's end of the events service."""

    def __init__(self, path):
        self.events = []
        self.listener = socket.socket(socket.AF_UNIX)
        self.listener.bind(path)
        self.listener.listen()
        in_background(self._accept)

    def _accept(self):
        while True:
            in_background(self._serve, self.listener.accept()[0])

    def _serve(self, connection):
        for stream, request in frames(connection):
            assert request.text(1) == "containerd.services.events.ttrpc.v1.Events"
            envelope = request[3][1]
            assert envelope[1].number(1) and envelope.text(2) == "tests"
            self.events.append((envelope.text(3), envelope[4].text(1), envelope[4][2]))
            connection.sendall(frame(stream, RESPONSE, b""))

    def topics(self, container):
        return [topic.removeprefix("/tasks/") for topic, _, event in self.events if event.text(1) == container]
