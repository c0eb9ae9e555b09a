"""The Python API's exceptions."""

import pickle

import ccsfs


def test_errors_cross_processes():
    for kind in ccsfs.Stale, ccsfs.NotFound:
        copy = pickle.loads(pickle.dumps(kind("sentence", {"path": "a"})))
        assert (type(copy), str(copy), copy.path) == (kind, "sentence", "a")
