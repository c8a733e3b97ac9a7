"""What Python's standard library does through the proxy at the URL given."""

import hashlib
import http.client
import sys
import time
import urllib.error
import urllib.parse
import urllib.request
import uuid

BASE = sys.argv[1]
LARGE = bytes(range(251)) * 80_000


def expect(what, got, want):
    if got != want:
        sys.exit(f"{what}: got {got!r:.200}, want {want!r:.200}")


def digest(data):
    return hashlib.sha256(data).hexdigest().encode()


def connect():
    url = urllib.parse.urlsplit(BASE)
    kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
    connection = kind(url.netloc, timeout=60)
    connection.connect()
    return connection


def uploads():
    connection = connect()
    for body in (b"", b"small", LARGE):
        for sent in (body, iter([body[:3], body[3:]])):  # An iterator goes in chunks.
            connection.request("POST", "/digest", sent)
            expect("upload", connection.getresponse().read(), digest(body))


def denied_upload():
    """urllib writes the whole body before it reads anything."""
    try:
        status = urllib.request.urlopen(BASE + "/denied", LARGE).status
    except urllib.error.HTTPError as error:
        status = error.code
    expect("denial", status, 429)


def read_head(stream):
    status = int(stream.readline().split()[1])
    return status, http.client.parse_headers(stream)


def pipelining():
    def request(method, path, rest=b"\r\n"):
        return f"{method} {path} HTTP/1.1\r\nHost: a\r\n".encode() + rest

    steps = [
        (request("GET", "/say/one"), 200, b"one"),
        (request("HEAD", "/say/none"), 200, b""),
        (request("POST", "/digest", b"Content-Length: 3\r\n\r\nabc"), 200, digest(b"abc")),
        (request("POST", "/denied", b"Content-Length: 5\r\n\r\nGET /"), 429, None),
        (request("GET", "/say/hot"), 200, b"hot"),
        (request("POST", "/digest", b"Transfer-Encoding: chunked\r\n\r\n2\r\nde\r\n0\r\n\r\n"), 200, digest(b"de")),
    ] * 20
    connection = connect()
    connection.sock.sendall(b"".join(sent for sent, _, _ in steps))
    stream = connection.sock.makefile("rb")
    for sent, want_status, want_body in steps:
        status, headers = read_head(stream)
        body = b"" if sent.startswith(b"HEAD") else stream.read(int(headers["Content-Length"]))
        expect(f"pipelined {sent!r}", (status, None if want_body is None else body), (want_status, want_body))


def slow_downloads():
    for framing in ("sized", "chunked"):
        with urllib.request.urlopen(f"{BASE}/download/{framing}/{len(LARGE)}") as response:
            start = b""
            for _ in range(3):
                start += response.read(1000)
                time.sleep(0.15)
            expect("download", digest(start + response.read()).decode(), response.headers["Sha256"])


def events():
    name = uuid.uuid4()
    with urllib.request.urlopen(f"{BASE}/events/{name}", timeout=60) as response:
        expect("first event", response.readline(), b"data: first\n")
        urllib.request.urlopen(f"{BASE}/acknowledge/{name}").read()
        expect("second event", response.read(), b"\ndata: second\n\n")


def websocket():
    """The library has no WebSocket client, so this sends one frame by hand, with a mask of zeros."""
    connection = connect()
    connection.request("GET", "/socket", headers={
        "Connection": "Upgrade", "Upgrade": "websocket",
        "Sec-WebSocket-Version": "13", "Sec-WebSocket-Key": "MDEyMzQ1Njc4OWFiY2RlZg==",
    })
    stream = connection.sock.makefile("rb")
    expect("handshake", read_head(stream)[0], 101)
    connection.sock.sendall(b"\x81\x82\0\0\0\0hi")
    expect("echo", stream.read(4), b"\x81\x02hi")


for check in (uploads, denied_upload, pipelining, slow_downloads, events, websocket):
    check()
print("passed")
