"""The five ways to keep an agent informed. They decide what it is told, and never what it may write.

lazy          a notice when a file that it knows has changed
eager         the same, with the diff
lease         as lazy, and a notice when it has not read the file for a time
access_count  as lazy, and a notice when it has used what it read so many times
broadcast     a notice of every change, whether it knows the file or not
"""

from enum import StrEnum
from typing import Final, NamedTuple

from coordinator.rules.model import NEVER, Known


class Strategy(StrEnum):
    LAZY = "lazy"
    EAGER = "eager"
    LEASE = "lease"
    ACCESS_COUNT = "access_count"
    BROADCAST = "broadcast"


class Policy(NamedTuple):
    strategy: Strategy = Strategy.LAZY
    lease_seconds: float = 300.0
    uses: int = 20

    @property
    def carries_diff(self) -> bool:
        return self.strategy is Strategy.EAGER

    @property
    def tells_everyone(self) -> bool:
        return self.strategy is Strategy.BROADCAST

    @property
    def counts_uses(self) -> bool:
        return self.strategy is Strategy.ACCESS_COUNT

    def expires_at(self, known: Known) -> float:
        if self.strategy is Strategy.LEASE:
            return known.at + self.lease_seconds
        return known.at if self.counts_uses and known.uses >= self.uses else NEVER


DEFAULT: Final = Policy()
