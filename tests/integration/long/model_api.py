"""model_api.py PEM: stands in for Anthropic's and OpenAI's APIs on port 443, and prints each request.

Its model has the agent run `sh task.sh`, and then answers with what that printed after "result: ".
"""

import base64
import hashlib
import http.server
import json
import re
import ssl
import struct
import sys

COMMAND = "sh task.sh"
WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"  # RFC 6455
TEXT_FRAME, CLOSE_FRAME = 1, 8


def answer_to(conversation):
    found = re.search(r"result: ([\w -]+)", json.dumps(conversation))
    return found and f"The task said {found[1]}."


def anthropic_events(request):
    answer = answer_to(request["messages"])
    block: dict[str, object]
    usage = {"input_tokens": 1, "output_tokens": 1}
    if answer or not any(tool.get("name") == "Bash" for tool in request.get("tools", [])):
        block, reason = {"type": "text", "text": ""}, "end_turn"
        delta = {"type": "text_delta", "text": answer or "Fine."}
    else:
        block, reason = {"type": "tool_use", "id": "toolu_1", "name": "Bash", "input": {}}, "tool_use"
        delta = {"type": "input_json_delta", "partial_json": json.dumps({"command": COMMAND})}
    message = {"id": f"msg_{reason}", "type": "message", "role": "assistant", "model": request["model"]}
    return [
        {"type": "message_start", "message": {**message, "content": [], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage},
        {"type": "message_stop"},
    ]


def openai_events(request):
    answer = answer_to(request["input"])
    if request.get("generate") is False:
        items = []
    elif answer:
        items = [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": answer}]}]
    else:
        arguments = json.dumps({"cmd": COMMAND, "yield_time_ms": 30000})
        items = [{"type": "function_call", "call_id": "call_1", "name": "exec_command", "arguments": arguments}]
    return [
        {"type": "response.created", "response": {"id": "resp_1"}},
        *({"type": "response.output_item.done", "item": item} for item in items),
        {"type": "response.completed", "response": {"id": "resp_1"}},
    ]


MODELS = {"/v1/messages": anthropic_events, "/v1/responses": openai_events}


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def reply(self, status, kind, body):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        model = MODELS.get(self.path.split("?")[0])
        if not model:
            self.reply(404, "application/json", b"{}")
            return
        events = (f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in model(json.loads(body)))
        self.reply(200, "text/event-stream", "".join(events).encode())

    def do_GET(self):
        if self.path != "/v1/responses" or self.headers["Upgrade"] != "websocket":
            self.reply(200 if self.path.endswith("/hello") else 404, "application/json", b"{}")
            return
        digest = hashlib.sha1((self.headers["Sec-WebSocket-Key"] + WEBSOCKET_GUID).encode()).digest()
        self.send_response(101)
        self.send_header("Connection", "Upgrade")
        self.send_header("Upgrade", "websocket")
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(digest).decode())
        self.end_headers()
        self.close_connection = True
        for message in self.messages():
            for event in openai_events(json.loads(message)):
                self.send_message(json.dumps(event).encode())

    def messages(self):
        while (head := self.rfile.read(2)) and head[0] & 15 != CLOSE_FRAME:
            size = head[1] & 127
            if size >= 126:
                size = int.from_bytes(self.rfile.read(2 if size == 126 else 8), "big")
            mask, data = self.rfile.read(4), self.rfile.read(size)
            if head[0] & 15 == TEXT_FRAME:
                yield bytes(byte ^ mask[i % 4] for i, byte in enumerate(data))

    def send_message(self, data):
        size = bytes([len(data)]) if len(data) < 126 else struct.pack("!BH", 126, len(data))
        self.wfile.write(bytes([128 | TEXT_FRAME]) + size + data)

    def log_request(self, code="-", size="-"):
        keys = [value for name, value in self.headers.items() if name.lower() in ("x-api-key", "authorization")]
        print(self.headers["Host"], self.path.split("?")[0], int(code), *keys, flush=True)


server = http.server.ThreadingHTTPServer(("", 443), Handler)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(sys.argv[1])
server.socket = context.wrap_socket(server.socket, True, do_handshake_on_connect=False)
print("listening", flush=True)
server.serve_forever()
