"""How recovery recognises a half-written file."""

import random

from ccsfs.workspace.overwrite import is_torn


def test_a_torn_file_is_told_from_any_other():
    choose = random.Random(1)
    for _ in range(300):
        old, new = (choose.randbytes(choose.randint(8, 40)) for _ in range(2))
        grown = old + new[len(old) :]
        cut = choose.randint(0, min(len(old), len(new)))
        assert is_torn(grown[: choose.randint(len(old), len(grown))], old, new)
        assert is_torn(new[:cut] + grown[cut:], old, new)
        assert not is_torn(choose.randbytes(len(grown)), old, new)
