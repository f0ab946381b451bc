"""Runs in a guest. It answers one request over TLS on port 8443, and then one in the clear on 8444."""

import socket
import ssl

context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("/own.pem")
plain, secure = socket.create_server(("", 8444)), socket.create_server(("", 8443))

with context.wrap_socket(secure.accept()[0], server_side=True) as caller:
    caller.recv(1000)
    caller.sendall(f"HTTP/1.0 200 OK\r\nContent-Length: 7\r\n\r\n{caller.version()}".encode())
with plain.accept()[0] as client:
    client.recv(1000)
    client.sendall(b"HTTP/1.0 400 Bad Request\r\n\r\n")
