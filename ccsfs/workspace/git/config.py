"""What ccsfs needs of a repository's configuration."""

import stat
from typing import NamedTuple


class Config(NamedTuple):
    excludes_file: bytes
    ignore_case: bool
    trusts_modes: bool
    has_symlinks: bool
    has_filters: bool  # Other than that of Git LFS.
    is_partial: bool

    def mode_to_record(self, in_index: int, on_disk: int) -> int:
        """Both are git's modes."""
        is_kept = not self.has_symlinks if stat.S_ISLNK(in_index) else not self.trusts_modes
        return in_index if in_index and is_kept and stat.S_ISREG(on_disk) else on_disk
