"""`ccsfs reacquire` as text."""

from typing import TYPE_CHECKING

from ccsfs.base.text import printable
from ccsfs.protocol.text.layout import ago, by

if TYPE_CHECKING:
    from ccsfs.protocol.files import ReacquireReply


def render(file: "ReacquireReply") -> str:
    """A line about the file, then the exact diff or content."""
    text = file["text"] or ""
    if text and not text.endswith("\n"):
        text += "\n\\ No newline at end of file\n"
    return printable(f"{file['path']}: {_summary(file)}") + "\n" + text


def _summary(file: "ReacquireReply") -> str:
    if file["kind"] == "unguarded":
        return f"not guarded (its class is {file['class']}), so there is no view to refresh."
    present, when = f"v{file['to_version']}", ago(file["changed_at"] or 0, file["now"])
    if file["kind"] == "unchanged":
        return f"unchanged since you read it ({present})."
    if file["kind"] == "deleted":
        outcome = f"moved to {file['other_path']}" if file["other_path"] else "deleted"
        return f"{outcome}{by(file['changed_by'])}, {when}."
    facts = f"v{file['from_version']} to {present}" if file["from_version"] else present
    if file["changed_by"]:
        facts += f", by {file['changed_by']}, {when}"
    match file["kind"]:
        case "diff":
            return f"{facts}. What changed:"
        case "binary":
            return f"{facts}. It is binary, so it is not shown."
        case "too big":
            return f"{facts}. It is too big to show."
    if not file["text"]:
        return f"{facts}. It is empty."
    return f"{facts}. {'The older content was not kept. ' * (file['base_kept'] is False)}The whole file:"
