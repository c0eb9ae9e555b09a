"""The specs, and their mutants from formal/checks.toml."""

import re
import tomllib
from pathlib import Path
from typing import NamedTuple

from specs import tlc
from specs.tlc import FORMAL, Unusable

_PROPERTIES = re.compile(r"^(INVARIANTS|PROPERTIES) (.+)\n", re.MULTILINE)


class Verdict(NamedTuple):
    subject: str
    finding: str
    passed: bool
    evidence: str = ""  # Shown if it did not pass.


class Mutant(NamedTuple):
    spec: str
    breaks: str
    why: str
    old: str
    new: str
    assumption: bool = False  # The product behaves like this mutant: it shows a stated limit.

    def module(self) -> dict[str, str]:
        text = (FORMAL / f"{self.spec}.tla").read_text()
        if (count := text.count(self.old)) != 1:
            raise Unusable(f"{self.spec}.tla has `{self.old}` {count} times, not once; update formal/checks.toml.")
        return {f"{self.spec}.tla": text.replace(self.old, self.new)}


class Spec(NamedTuple):
    name: str
    config: str
    mutants: list[Mutant]
    large: dict[str, str]

    @property
    def properties(self) -> dict[str, str]:
        """Each with its keyword in the configuration."""
        return {name: keyword for keyword, names in _PROPERTIES.findall(self.config) for name in names.split()}


def load() -> list[Spec]:
    specs = []
    for name, table in tomllib.loads((FORMAL / "checks.toml").read_text()).items():
        mutants = [Mutant(name, **mutant) for mutant in table["mutants"]]
        spec = Spec(name, (FORMAL / f"{name}.cfg").read_text(), mutants, table["large"])
        if odd := spec.properties.keys() ^ {mutant.breaks for mutant in mutants if not mutant.assumption}:
            raise Unusable(f"{min(odd)} needs both a place in {name}.cfg and a mutant in checks.toml; add the other.")
        for mutant in mutants:
            mutant.module()
        specs.append(spec)
    if unlisted := {path.stem for path in FORMAL.glob("*.cfg")} - {"Trace", *(spec.name for spec in specs)}:
        raise Unusable(f"{min(unlisted)} has no mutants; add them to formal/checks.toml.")
    return specs


def check_spec(jar: Path, spec: Spec, large: bool) -> Verdict:
    config = spec.config
    for constant, value in spec.large.items() if large else ():
        config = re.sub(rf"(?m)^( +{constant} = ).+", rf"\g<1>{value}", config)
    run = tlc.run(jar, spec.name, {f"{spec.name}.cfg": config}, large)
    if run.code == tlc.HOLDS and "No error has been found" in run.output:
        return Verdict(spec.name, f"{', '.join(spec.properties)} in {run.states:,} states", True)
    return Verdict(spec.name, f"TLC ended with {run.code}", False, run.output)


def check_mutant(jar: Path, spec: Spec, mutant: Mutant) -> Verdict:
    """Only the one property is checked, since TLC 2.15 does not say which temporal one it found violated."""
    keyword = spec.properties[mutant.breaks]
    config = f"{_PROPERTIES.sub('', spec.config)}{keyword} {mutant.breaks}\n"
    run = tlc.run(jar, spec.name, mutant.module() | {f"{spec.name}.cfg": config})
    subject = f"{spec.name}, if {mutant.why}"
    if violates(run, mutant.breaks, is_liveness=keyword == "PROPERTIES"):
        return Verdict(subject, f"{mutant.breaks} is violated (exit {run.code})", True)
    return Verdict(subject, f"{mutant.breaks} should be violated, but TLC ended with {run.code}", False, run.output)


def violates(run: tlc.Run, name: str, is_liveness: bool = False) -> bool:
    if is_liveness:
        sentence = rf"Temporal (properties were|property {name} was) violated"
        return run.code == tlc.LIVENESS_VIOLATED and re.search(sentence, run.output) is not None
    return run.code == tlc.INVARIANT_VIOLATED and f"Invariant {name} is violated" in run.output
