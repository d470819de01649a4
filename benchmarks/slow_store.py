"""Serves a folder as an object store would, after a wait. It prints its port first."""

import functools
import sys
import time
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer


class Slow(SimpleHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def send_head(self):
        time.sleep(0.04)
        return super().send_head()


class Server(ThreadingHTTPServer):
    request_queue_size = 128


server = Server(("127.0.0.1", 0), functools.partial(Slow, directory=sys.argv[1]))
print(server.server_port, flush=True)
server.serve_forever()
