import pytest

from coordinator.text import decoding

WIDE = ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]


@pytest.mark.parametrize(
    ("data", "is_binary", "has_lines", "is_utf8"),
    [
        (b"", False, True, True),
        ("é\n".encode(), False, True, True),
        ("é\n".encode("utf-8-sig"), False, True, True),
        ("é\n".encode("latin-1"), False, True, False),
        ("\ufeff日本".encode("utf-16-le"), False, False, False),
        *(("\ufeffa".encode(code), False, False, False) for code in WIDE),
        *(("a".encode(code), True, False, False) for code in WIDE),
        pytest.param(b"a" * 7999 + b"\0", True, False, False, id="early NUL"),
        pytest.param(b"a" * 8000 + b"\0", False, False, False, id="late NUL"),
    ],
)
def test_what_counts_as_text(data, is_binary, has_lines, is_utf8):
    assert (decoding.is_binary(data), decoding.has_lines(data), decoding.is_utf8(data)) == (
        is_binary,
        has_lines,
        is_utf8,
    )


@pytest.mark.parametrize("code", ["utf-8", *WIDE])
def test_a_mark_is_split_off_whole(code):
    assert decoding.split_mark("\ufeffa".encode(code)) == ("\ufeff".encode(code), "a".encode(code))
    assert decoding.split_mark("a".encode(code)) == (b"", "a".encode(code))


def test_only_the_first_mark_is_dropped():
    assert decoding.decode("\ufeff\ufeffé".encode()) == "\ufeffé"


@pytest.mark.parametrize("data", [b"a\n\xe9", b"\xef\xbb\xbf\n\xe9", b"a\n\0\n"])
def test_an_error_names_its_line(data):
    with pytest.raises(decoding.NotText, match="line 2 is not UTF-8"):
        decoding.decode(data, only_utf8=True)


@pytest.mark.parametrize("code", WIDE)
def test_wide_text_goes_to_utf8_and_back(code):
    data = "\ufeff\u0a0a😀\r\n".encode(code)
    texts, encode = decoding.all_in_utf8(data, b"")
    assert (texts, encode(texts[0])) == (["\u0a0a😀\r\n".encode(), b""], data)
    for other in b"a\n", data[:-1]:
        assert decoding.all_in_utf8(data, other)[0] == [data, other]
    with pytest.raises(decoding.NotText, match=f"line 2 is not {code.upper()}"):
        decoding.decode(data + b"a")
