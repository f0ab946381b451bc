"""Runs in a guest. For GET /HOST on port 8000, it makes a request to that host, and gives the status.

As real clients do, it loads the trusted certificates once, and keeps its connections until they end.
"""

import contextlib
import socket
import ssl

trust = ssl.create_default_context()
connections: dict[bytes, ssl.SSLSocket] = {}


def ask(host):
    connections[host].sendall(b"GET / HTTP/1.1\r\nHost: %s\r\nx-key: guests\r\n\r\n" % host)
    return connections[host].recv(1000).split()[1]


def fetch(host):
    with contextlib.suppress(LookupError, OSError):
        return ask(host)
    connections[host] = trust.wrap_socket(socket.create_connection((host, 443)), server_hostname=host.decode())
    return ask(host)


server = socket.create_server(("", 8000))
while True:
    with server.accept()[0] as caller:
        try:
            status = fetch(caller.recv(1000).split()[1][1:])
        except OSError as error:
            status = type(error).__name__.encode()
        caller.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + status)
