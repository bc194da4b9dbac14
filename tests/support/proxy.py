"""A loopback proxy in front of S3 that delays requests, notes them and can be cut."""

import re
import socket
import socketserver
import threading
import time
from contextlib import contextmanager, suppress

_REQUEST = re.compile(rb"(GET|HEAD|PUT|POST|DELETE) (/\S*) HTTP/1\.1\r\n")


class Proxy(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, upstream_port):
        super().__init__(("127.0.0.1", 0), None)
        self.upstream_port = upstream_port
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.delay_seconds = 0
        self.requests = []
        """The method and path of each request that was passed on."""
        self._is_cut = False
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @contextmanager
    def cut(self):
        """Drop every connection that carries anything, in either direction and in mid-transfer too."""
        self._is_cut = True
        try:
            yield
        finally:
            self._is_cut = False

    def finish_request(self, client, _):
        with socket.create_connection(("127.0.0.1", self.upstream_port)) as server:
            answers = threading.Thread(target=self._pump, args=(server, client), daemon=True)
            answers.start()
            self._pump(client, server)
            answers.join()

    def _pump(self, source, sink):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while (data := source.recv(1 << 20)) and not self._is_cut:
                if request := _REQUEST.match(data):
                    self.requests.append((request[1].decode(), request[2].decode()))
                    time.sleep(self.delay_seconds)
                sink.sendall(data)
        for each in (source, sink):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
