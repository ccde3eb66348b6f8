"""A scripted provider on loopback that speaks every API, whole or streamed."""

import itertools
import json
import threading
import zlib
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import replies

TOOL = "get_weather"


@contextmanager
def serving(handler, **attributes):
    """An HTTP server on a free port, with its address as `url`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler, bind_and_activate=False) as server:
        server.request_queue_size = 64
        server.server_bind()
        server.server_activate()
        vars(server).update(attributes, url=f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def scripted_provider():
    """It asks for `get_weather` once in a conversation that offers it, and otherwise answers with `text`.

    `requests` lists each path and body. Set `status` to fail, `gzip` to compress, `gate` to an event without which
    the end of a stream is withheld, and `stall` to one without which nothing is answered. `failures` lists statuses
    for the next calls alone, and `request_id` is a pattern for that header, or empty to leave it out.
    """
    script = {"text": "It is sunny", "status": 200, "gzip": False, "gate": None, "stall": None}
    return serving(_Provider, requests=[], failures=[], request_id="req_{}", numbers=itertools.count(1), **script)


class QuietHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *args):
        pass

    def read_body(self):
        return self.rfile.read(int(self.headers["Content-Length"]))

    def start(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def answer(self, status, body, headers=None):
        self.start(status, {"Content-Type": "application/json", "Content-Length": len(body), **(headers or {})})
        self.wfile.write(body)


class _Provider(QuietHandler):
    def do_POST(self):
        script, body = self.server, self.read_body()
        script.requests.append((self.path, body))
        if script.stall:
            script.stall.wait(30)
        number = next(script.numbers)
        path = self.path.partition("?")[0]
        status = script.failures.pop(0) if script.failures else script.status
        if status != 200 or not (api := replies.api_of(path)):
            error = {"error": {"message": f"Refused, with {dict(self.headers)}"}}
            self.answer(404 if status == 200 else status, json.dumps(error).encode())
            return
        request = json.loads(body)
        asks = TOOL.encode() in body and b"toolcall_" not in body
        turn = replies.Turn(number, request.get("model", "model"), f"{script.text}, says reply number {number}.", asks)
        whole, events = api(turn)
        id_header = "x-amzn-RequestId" if path.startswith("/model/") else "x-request-id"
        headers = {id_header: script.request_id.format(number)} if script.request_id else {}
        packer = zlib.compressobj(wbits=31) if script.gzip else None
        if packer:
            headers["Content-Encoding"] = "gzip"
        if request.get("stream") or "stream" in path.rpartition("/")[2]:
            self._stream(*replies.framed(path, events), headers, packer)
        else:
            data = json.dumps(whole).encode()
            self.answer(200, packer.compress(data) + packer.flush() if packer else data, headers)

    def _stream(self, content_type, frames, headers, packer):
        self.start(200, {"Content-Type": content_type, "Transfer-Encoding": "chunked", **headers})
        for place, frame in enumerate(frames, 1):
            last = place == len(frames)
            if last and self.server.gate:
                self.server.gate.wait(30)
            if packer:
                frame = packer.compress(frame) + packer.flush(zlib.Z_FINISH if last else zlib.Z_SYNC_FLUSH)
            self.wfile.write(b"%x\r\n%s\r\n" % (len(frame), frame))
        self.wfile.write(b"0\r\n\r\n")
