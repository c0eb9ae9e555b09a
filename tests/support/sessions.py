"""Drives the session routes from a process of its own, which is the transaction's agent."""

from ccsfs.protocol.encoding import unpack_content

_SETUP = """
from ccsfs.client import connection
daemon = connection.locate(".")[0]
def post(resource, arguments):
    try:
        return daemon.post(resource, **arguments)
    except connection.Declined as declined:
        return declined.facts | {"status": declined.status}
"""


class Caller:
    def __init__(self, workspace, name=None):
        self.python = workspace.python(name)
        self.python.run(_SETUP + "None")

    def post(self, resource, **arguments):
        """The answer. An error's has `status`."""
        return self.python.run(f"post({resource!r}, {arguments!r})")

    def begin(self, **arguments):
        answer = self.post("/session/begin", **arguments)
        assert "error" not in answer, answer
        return Session(self, answer)


class Session:
    def __init__(self, caller, begun):
        self._caller = caller
        self.begun = begun
        self.root = begun["root"]

    def ask(self, verb, **arguments):
        return self._caller.post(f"/session/{verb}", session=self.begun["session"], **arguments)

    def read(self, path):
        answer = self.ask("read", path=path)
        assert "error" not in answer, answer
        return unpack_content(answer).decode() if answer["exists"] else None

    def names(self, path=""):
        return [entry["name"] for entry in self.ask("list", path=path)["entries"]]

    def commit(self, files=None):
        writes = [
            {"path": path, "delete": True} if text is None else {"path": path, "text": text}
            for path, text in (files or {}).items()
        ]
        return self.ask("commit", writes=writes)


def conflicts(answer):
    assert answer.get("status") == 409, answer
    return {one["path"]: one["use"] for one in answer["conflicts"]}
