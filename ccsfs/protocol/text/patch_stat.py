"""`ccsfs diff --stat`."""

import re

from ccsfs.protocol.text.layout import counted, table
from ccsfs.protocol.text.work import plus_minus

_RENAME = re.compile(r"^rename from (.*)\nrename to (.*)$", re.MULTILINE)
_COMMENT = re.compile(r"\n# ")  # The hunks of a UTF-16 file.


def render(patches: list[str]) -> str:
    """Each patch is one file's."""
    rows, all_added, all_removed = [], 0, 0
    for patch in patches:
        head, _, hunks = _COMMENT.sub("\n", patch).partition("\n@@ ")
        names = head.partition("\n")[0].removeprefix("diff --git ")
        name = names[: len(names) // 2].replace("a/", "", 1)  # Unless it was renamed, both halves are alike.
        added, removed = hunks.count("\n+"), hunks.count("\n-")
        if "\ndiff --git " in hunks:  # A file has become a symlink, or the reverse, and the second patch has titles.
            added, removed = added - 1, removed - 1
        amount = "binary" if "\nGIT binary patch\n" in head and not hunks else plus_minus(added, removed)
        rows.append([" -> ".join(renamed.groups()) if (renamed := _RENAME.search(head)) else name, amount])
        all_added, all_removed = all_added + added, all_removed + removed
    total = f"{counted(len(rows), 'file')} {plus_minus(all_added, all_removed)}".rstrip()
    return "".join(f"{line}\n" for line in [*table(rows), total]) if rows else ""
