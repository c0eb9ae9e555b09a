"""The usual causes of a parser's complaint, which the parser does not name, and which are hard to see."""

import re

_ANY = {
    r"\r(?!$)": "a line ends in CR alone; save the file with LF or CRLF",
    r"^\s*```": "that is a Markdown fence; take it out",
    r"^[^\"']*[\xa0\u202f]": "there is a no-break space; type a plain one",
    r"^[^\"']*[\u2018\u2019\u201c\u201d]": "there is a curly quote; type a straight one",
}
_BACKSLASH = {r'"[^"]*(?<!\\)\\[^\\"bfnrtu/]': "a backslash in double quotes starts an escape; write / or \\\\"}
_BY_SYNTAX = {
    "json": {r'^(?:[^"]|"[^"]*")*?/[/*]': "this file's tools take no comments"} | _BACKSLASH,
    "jsonc": _BACKSLASH,
    "toml": _BACKSLASH,
    "yaml": {r"^ *\t": "it is indented with a tab; use spaces"},
}


def with_cause(complaint: str, text: str, syntax: str) -> str:
    """`complaint` is about `text`, and names a line as the parsers do."""
    if not (place := re.search(r"line (\d+),? column (\d+)", complaint)):
        return complaint
    number, causes = int(place[1]), _ANY | _BY_SYNTAX[syntax]
    lines = text.split("\n", number)[:number]
    for line in reversed(lines[-2 if syntax == "yaml" else -1 :]):  # YAML may stumble only on the next line.
        if cause := next((cause for sign, cause in causes.items() if re.search(sign, line[:1000])), None):
            return f"{complaint}: {cause}"
    if syntax == "json" and "\n".join([*lines[:-1], lines[-1][: int(place[2]) - 1]]).rstrip().endswith(","):
        is_last = lines[-1][int(place[2]) - 1 :].startswith(("]", "}"))
        return f"{complaint}: take out the comma before it" if is_last else complaint
    return complaint
