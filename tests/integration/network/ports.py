"""For host-network.bats, whose namespace has a listener on 7001 and an echo on 7002, and its neighbour one on 7003."""

import errno
import socket
from socket import AF_INET, AF_INET6, SOCK_DGRAM, SOCK_STREAM


def outcome(call, *arguments):
    try:
        return call(*arguments)
    except OSError as error:
        return errno.errorcode.get(error.errno, "timeout")


def ask(host, port, size):
    with socket.socket(AF_INET6 if ":" in host else AF_INET, SOCK_DGRAM) as client:
        client.settimeout(30)
        client.connect((host, port))
        client.send(bytes(size))
        return len(client.recv(65536))


def open_port(kind, port):
    server = socket.socket(type=kind)
    server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, kind == SOCK_STREAM)
    server.bind(("", port))
    if kind == SOCK_STREAM:
        server.listen()
    return server


for question in ("127.0.0.1", 7002, 9), ("::1", 7002, 0), ("10.9.0.1", 7003, 30000), ("fd09::1", 7003, 9):
    print(*question, outcome(ask, *question))
print("closed", outcome(ask, "127.0.0.1", 9, 1), outcome(ask, "10.9.0.1", 9, 1))
print("taken", outcome(open_port, SOCK_STREAM, 7001), outcome(open_port, SOCK_DGRAM, 7002))

echo = open_port(SOCK_DGRAM, 8002)
listeners = [open_port(SOCK_STREAM, port) for port in range(10100, 11200)]
print("serving")
with listeners[-1].accept()[0] as connection:
    connection.recv(4096)
    connection.sendall(b"HTTP/1.0 200 OK\r\n\r\nthe last port\n")
while True:
    echo.sendto(*echo.recvfrom(65536))
