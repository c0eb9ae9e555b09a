"""The shape of the source. Its layers are checked by `lint-imports`."""

from pathlib import Path

import ccsfs


def test_the_package_has_at_most_five_loose_modules():
    assert 1 <= len(list(Path(ccsfs.__file__).parent.glob("*.py"))) <= 5
