"""The examples of docs/reference/python.md, and requests as other languages' clients make them."""

import json
import re
import socket
from http.client import HTTPConnection

from checkout import CHECKOUT
from harness import PYTHON
from test_control import ask, connect, request

from ccsfs.protocol.files import MOST_MEMBERS

DOCS = CHECKOUT / "docs/reference"


def test_the_python_examples(workspace):
    output = workspace.mount().shell().run(f"{PYTHON} -m doctest -v -o ELLIPSIS {DOCS}/python.md")
    assert f"{(DOCS / 'python.md').read_text().count('>>> ')} passed" in output


def test_what_curl_reads_without_a_name_counts_for_its_shell(workspace):
    shell = workspace.mount({"a": "1"}).shell()
    shell.run("curl -sf --unix-socket .ccsfs/socket 'http://ccsfs/read?path=a'")
    workspace.put({"a": "2"})
    assert "v1 to v2" in shell.fails("echo 3 > a")


def test_a_connection_stays_open_only_on_request(workspace):
    workspace.mount({"a": "1"})
    with connect(workspace) as connection, connection.makefile("rb") as answer:
        connection.sendall(request(b"GET /read?path=a"))
        assert answer.read().endswith(b'"text": "1"}\n')
    with connect(workspace) as connection, connection.makefile("rb") as answers:
        kept = b"%s HTTP/1.1\r\nHost: x\r\nConnection: Keep-Alive\r\n\r\n"
        connection.sendall(kept % b"GET /read?path=a" + kept % b"HEAD /read" + kept % b"GET /read?path=b")
        connection.shutdown(socket.SHUT_WR)
        assert re.findall(rb"(?m)^HTTP/1.1 (\d+)", answers.read()) == [b"200", b"405", b"404"]
    with connect(workspace) as connection:
        client = HTTPConnection("ccsfs")
        client.sock = connection
        for version in 2, 3:  # In chunks.
            parts = [b'{"path": "a", ', b'"text": "%d"}' % version]
            client.request("POST", "/write", iter(parts), {"Connection": "keep-alive", "Expect": "100-continue"})
            assert json.load(client.getresponse())["version"] == version


def test_bad_writes_change_nothing(workspace):
    workspace.mount({"a": "1"})
    wrong = [{}, {"text": 1}, {"text": "\ud800"}, {"base64": "a b"}, {"base64": "é"}, {"text": "", "base64": ""}]
    wrong += [{"text": "", "delete": True}, {"delete": "perhaps"}, {"delete": []}, {"text": "", "colour": 1}]
    wrong += [{"text": "", "expected_version": value} for value in (-1, 1.5, True, "x", [], 10**30)]
    wrong += [{"text": "", "expected_digest": value} for value in ("xyz", 1)]
    bodies = [(b"/write", {"path": "a"} | one) for one in wrong]
    bodies += [(b"/publish", {"writes": [{"path": "b", "text": ""}, {"path": "a"} | one]}) for one in wrong]
    bodies += [(b"/publish", {name: value}) for name in ("writes", "reads") for value in ("a", ["a"], [{}])]
    for route, body in bodies:
        assert ask(workspace, request(b"POST " + route, json.dumps(body).encode()))[0] == 400, body
    many = json.dumps({"reads": [{"path": "a"}] * (MOST_MEMBERS + 1)}).encode()
    assert ask(workspace, request(b"POST /publish", many))[0] == 413
    for query in b"wait=nan", b"wait=-1", b"after=x", b"path=.ccsfs":
        assert ask(workspace, request(b"GET /watch?" + query))[0] == 400
    for name in b"foreign", b"%20", b"a%0Ab", b"%FF", b"x" * 65:
        assert ask(workspace, b"GET /status HTTP/1.1\r\nHost: x\r\nCcsfs-Agent: %s\r\n\r\n" % name)[0] == 400
    assert {path.name: path.read_text() for path in workspace.disk.iterdir()} == {"a": "1"}
