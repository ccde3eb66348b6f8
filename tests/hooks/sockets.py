"""A scripted provider for Responses over WebSocket."""

import itertools
import json
import ssl
import threading
from contextlib import contextmanager
from types import SimpleNamespace

from websockets.sync.server import serve

from tests.hooks import sdks
from tests.support import replies


@contextmanager
def scripted_sockets(certificate=None):
    """With `events` set, it hangs up after so many of a reply."""
    script, numbers, tls = SimpleNamespace(frames=[], events=None), itertools.count(1), None
    if certificate:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(certificate)

    def answer(connection):
        for frame in connection:
            script.frames.append(frame)
            turn = replies.Turn(next(numbers), sdks.GPT, f"Sunny {sdks.MARKER}", "toolcall_" not in frame)
            for event in replies.responses(turn)[1][: script.events]:
                connection.send(json.dumps(event))
            if script.events is not None:
                return

    with serve(answer, "127.0.0.1", 0, ssl=tls) as server:
        script.host = f"{'localhost' if tls else '127.0.0.1'}:{server.socket.getsockname()[1]}"
        script.options = {
            "base_url": f"{'https' if tls else 'http'}://{script.host}/v1",
            "api_key": sdks.KEY,
            "default_query": {"key": sdks.KEY},
        }
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield script
