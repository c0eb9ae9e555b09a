"""The options that `ccsfs run` passes on in the environment."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ccsfs.base import options
from ccsfs.base.options import RunOptions


@pytest.mark.parametrize(
    ("environ", "parsed"),
    [
        (b"", RunOptions()),
        (b"CCSFS_AGENT=\0CCSFS_FORCE=0\0CCSFS_REASON=\0", RunOptions()),
        (b"MY_CCSFS_AGENT=a\0B=CCSFS_FORCE=1\0", RunOptions()),
        (b"CCSFS_AGENT=a\0CCSFS_AGENT=b\0CCSFS_REASON=x\n\xff", RunOptions("a", False, r"x\n\xff")),
    ],
)
def test_parse(environ, parsed):
    assert options.parse(environ) == parsed


@given(st.binary(max_size=600) | st.text().map(str.encode) | st.just(b"foreign"))
def test_parse_makes_any_value_harmless(value):
    name, _, reason, _ = options.parse(b"CCSFS_AGENT=%s\0CCSFS_REASON=%s\0" % (value, value))
    assert name is None or options.name_fault(name) is None
    assert len((reason or "").encode().decode()) <= options.REASON_LENGTH_MAX


def test_long_names_stay_apart():
    assert len({options.parse(b"CCSFS_AGENT=" + b"a" * 99 + end).name for end in (b"1", b"2")}) == 2
