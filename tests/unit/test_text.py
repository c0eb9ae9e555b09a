import pytest

from ccsfs.base.text import age, printable


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("plan é 計画 👩\u200d💻.md", "plan é 計画 👩\u200d💻.md"),
        ("a\nb\tc\r", r"a\nb\tc\r"),
        ("\x1b[2J\x00\x7f", r"\x1b[2J\x00\x7f"),
        ("\x9b\u2028", r"\u009b\u2028"),
        ("report\u202egnp.exe", r"report\u202egnp.exe"),
        (b"caf\xc3\xa9 caf\xe9", r"café caf\xe9"),
        ("caf\udce9 \ud800", r"caf\xe9 \ud800"),
    ],
)
def test_printable_escapes_only_what_a_terminal_would_obey_or_reject(text, shown):
    assert printable(text) == shown


def test_printable_can_keep_the_layout():
    assert printable("a\tb\n\x1b", keep="\t\n") == "a\tb\n\\x1b"


@pytest.mark.parametrize(
    ("seconds", "shown"),
    [(-3, "0 s"), (12.9, "12 s"), (60, "1 min"), (3599, "59 min"), (3600, "1 h"), (172799, "47 h"), (172800, "2 days")],
)
def test_age(seconds, shown):
    assert age(seconds) == shown
