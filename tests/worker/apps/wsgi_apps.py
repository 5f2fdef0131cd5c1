"""A Flask app, and a bare WSGI app for what no framework would do."""

import hashlib
import os
import sys
import threading
import time
from pathlib import Path

from flask import Flask, Response, request

flask = Flask(__name__)
events = []


def wait_for(gate):
    deadline = time.monotonic() + 60
    while not Path(gate).exists() and time.monotonic() < deadline:
        time.sleep(0.01)


@flask.route("/", methods=["POST"])
def measure():
    return {"size": len(request.data), "pid": os.getpid(), "version": 1}


@flask.route("/environ/<path:rest>")
def environ(rest):
    return {key: value for key, value in request.environ.items() if isinstance(value, str)}


@flask.route("/upload", methods=["POST"])
def upload():
    return hashlib.sha256(request.files["file"].read() if request.files else request.get_data()).hexdigest()


@flask.route("/stream")
def stream():
    def chunks(gate):
        yield "first"
        wait_for(gate)
        yield "second"

    return Response(chunks(request.args["gate"]))


meeting = threading.Barrier(3, timeout=20)


@flask.route("/meet")
def meet():
    return str(meeting.wait())


def failure():
    try:
        raise LookupError("no such order")
    except LookupError:
        return sys.exc_info()


def bare(environ, start_response):
    path = environ["PATH_INFO"]
    write = start_response("200 OK", [("Content-Length", "1")] if path == "/too-long" else [])
    if path == "/events":
        yield " ".join(events).encode()
    elif path in ("/endless", "/too-long"):
        try:
            while True:
                yield b"x" * 65536
        finally:
            events.append(f"closed{path}")
    elif path == "/store":
        try:
            environ["wsgi.input"].read()
            events.append("stored")
        except OSError:
            events.append("refused")
            raise
    elif path == "/hang":
        yield b"begun"
        wait_for(environ["QUERY_STRING"])
        yield b"done"
    elif path == "/lines":
        for line in environ["wsgi.input"]:
            write(line.upper())
    elif path == "/replaced":
        start_response("503 Service Unavailable", [], failure())
        yield b"sorry"
    elif path == "/fails-early":
        yield b""
        raise LookupError("no such order")
    elif path == "/fails-late":
        yield b"part"
        wait_for(environ["QUERY_STRING"])
        start_response("500 Internal Server Error", [], failure())
        yield b"sorry"
