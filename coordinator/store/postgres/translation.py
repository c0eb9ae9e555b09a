"""A claim between a host's table and its record, where a process has its host and the clock is the database's."""

from abc import ABC, abstractmethod

from msgspec.structs import replace

from coordinator.rules.claim import Claim, Holder, Who


class Translation(ABC):
    def __init__(self, host: str, ahead_seconds: float) -> None:
        """The database's clock is that far ahead of the host's."""
        self._prefix, self._suffix, self._ahead_seconds = f"/{host}/", f"@{host}", ahead_seconds

    def claim(self, claim: Claim) -> Claim:
        ended_at, told_at = (time and self._time(time) for time in (claim.ended_at, claim.told_at))
        since, renewed, holder = self._time(claim.since), self._time(claim.renewed), self._holder(claim.holder)
        return replace(claim, holder=holder, since=since, renewed=renewed, ended_at=ended_at, told_at=told_at)

    def who(self, who: Who) -> Who:
        return who._replace(keys=tuple(map(self._key, who.keys)))

    def _holder(self, holder: Holder) -> Holder:
        program, server = (key and self._key(key) for key in (holder.program, holder.server))
        label = holder.label if holder.name else self._label(holder)
        return Holder(label, holder.name, tuple(map(self._key, holder.keys)), program, server)

    @abstractmethod
    def _key(self, key: str) -> str: ...

    @abstractmethod
    def _label(self, holder: Holder) -> str: ...

    @abstractmethod
    def _time(self, time: float) -> float: ...


class Outward(Translation):
    def _key(self, key: str) -> str:
        return key if key.startswith(("@", "/")) else self._prefix + key

    def _label(self, holder: Holder) -> str:
        return holder.label if holder.keys[0].startswith("/") else holder.label + self._suffix

    def _time(self, time: float) -> float:
        return time + self._ahead_seconds


class Inward(Translation):
    def _key(self, key: str) -> str:
        return key.removeprefix(self._prefix)

    def _label(self, holder: Holder) -> str:
        return holder.label.removesuffix(self._suffix)

    def _time(self, time: float) -> float:
        return time - self._ahead_seconds
