"""The one check of a request's arguments against its type."""

import math

import pytest

from ccsfs.features.arguments import check_for, parse_query
from ccsfs.features.requests import Problem
from ccsfs.protocol.claims import ClaimRequest, EndGate
from ccsfs.protocol.files import MOST_MEMBERS, Publish, Read, Write
from ccsfs.protocol.inbox import InboxRequest, Send
from ccsfs.protocol.lineage import LineageRequest


@pytest.mark.parametrize(
    ("kind", "given", "expected"),
    [
        (Read, parse_query(b"path=./a//%FF&reacquire=1"), {"path": "a/\udcff", "reacquire": True}),
        (InboxRequest, parse_query(b"wait=2m&limit=7&refusals=false"), {"wait": 120, "limit": 7, "refusals": False}),
        (InboxRequest, {"wait": "inf", "limit": None}, {"wait": math.inf, "limit": None}),
        (ClaimRequest, {"globs": ["."], "wait": True}, {"globs": [""], "wait": math.inf}),
        (ClaimRequest, {"globs": ["a"], "wait": False}, {"globs": ["a"], "wait": 0}),
        (Publish, {"writes": [{"path": "./a"}]}, {"writes": [{"path": "./a"}]}),  # The reply repeats it.
        (LineageRequest, {"path": ".ccsfs/messages/a"}, {"path": ".ccsfs/messages/a"}),
        (Send, {"to": "a", "type": "b", "content": None}, {"to": "a", "type": "b", "content": None}),
    ],
)
def test_values_are_normalized(kind, given, expected):
    assert check_for(kind)("/it", given) == expected


@pytest.mark.parametrize(
    ("kind", "given", "sentence"),
    [
        (Read, {}, "`path` is missing from /it; give it."),
        (Read, {"path": "a", "pat": 1}, "/it has no argument `pat`; it takes path, raise_if_changed, reacquire."),
        (Read, {"path": None}, "`path` is not a path;"),
        (Read, {"path": "a/../b"}, "the path must start at the workspace's root;"),
        (Read, {"path": ".ccsfs/messages/a"}, ".ccsfs is virtual"),
        (Write, {"path": "/a"}, "the path must start at the workspace's root;"),
        (Write, {"path": "\ud800"}, "the path holds a lone surrogate;"),
        (Write, {"path": "a", "delete": "yes"}, "`delete` is neither true nor false;"),
        (Write, {"path": "a", "expected_digest": "xy"}, "`expected_digest` is not a digest;"),
        *[(EndGate, {"epoch": bad}, "`epoch` is not a whole number;") for bad in (-1, True, 1.5, "\udcff", 10**30)],
        *[(InboxRequest, {"wait": bad}, "`wait` is not a number of seconds;") for bad in (-1, "nan", [], 10**400)],
        (ClaimRequest, {"globs": "a"}, "`globs` is not a list;"),
        (ClaimRequest, {"globs": ["a", 1]}, "`globs[1]` is not a path;"),
        (ClaimRequest, {"globs": ["a"], "holder": "me"}, "`holder` is not known; give one of self, parent,"),
        (Publish, {"writes": ["a"]}, "`writes[0]` is not an object;"),
        (Publish, {"reads": [{"path": "a", "text": ""}]}, "reads[0] has no argument `text`;"),
        (LineageRequest, {"path": "a", "depth": 101}, "`depth` is not a whole number in range; give one from 1 to"),
    ],
)
def test_a_fault_is_one_sentence_with_its_remedy(kind, given, sentence):
    with pytest.raises(Problem) as raised:
        check_for(kind)("/it", given)
    assert str(raised.value).startswith(sentence) and raised.value.status == 400


def test_a_list_that_is_too_long_is_answered_with_413():
    with pytest.raises(Problem, match="use a transaction") as raised:
        check_for(Publish)("/publish", {"reads": [{"path": "a"}] * (MOST_MEMBERS + 1)})
    assert raised.value.status == 413
