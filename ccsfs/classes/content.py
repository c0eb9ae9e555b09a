"""What a file's first bytes say about it."""

import codecs

_SNIFFED_BYTES = 8000
_WIDE_TEXT = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)  # UTF-32 LE starts like UTF-16 LE.
_PRODUCTS = (
    b"\x7fELF",
    b"!<arch>\n",
    b"!<thin>\n",
    b"\0asm",
    b"\xca\xfe\xba\xbe",  # A Java class, or Mach-O for several architectures.
    b"\xcf\xfa\xed\xfe",  # Mach-O.
    b"BC\xc0\xde",  # LLVM bitcode.
    b"MZ\x90\0",  # A Windows program.
)


def is_product(data: bytes) -> bool:
    """Whether content starts like a compiler's or a linker's output."""
    return data.startswith(_PRODUCTS)


def is_binary(data: bytes) -> bool:
    return data.find(0, 0, _SNIFFED_BYTES) >= 0 and not data.startswith(_WIDE_TEXT)
