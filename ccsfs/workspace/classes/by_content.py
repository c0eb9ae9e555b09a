"""What a file's first bytes say about it."""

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


def is_database(head: bytes) -> bool:
    return head.startswith(b"SQLite format 3\0") or head[8:12] == b"DUCK"
