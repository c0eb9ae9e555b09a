"""A Python and a JavaScript project, generated from a seed, and the commands that people run in each."""

import io
import itertools
import json
import tarfile
import zipfile

NOUNS = ["order", "invoice", "parcel", "refund", "coupon", "basket", "ledger", "tariff", "route", "depot", "vendor"]
VERBS = ["price", "weigh", "round", "split", "audit", "merge", "quote", "rank", "settle", "reserve", "convert"]
MODULES = 24  # A search of them is a wide read.
NOTES = "NOTES.md"


class Project:
    def __init__(self, choose):
        self._choose, self._numbers = choose, itertools.count(1)
        names = choose.sample([f"{noun}_{verb}" for noun in NOUNS for verb in VERBS], MODULES)
        self.modules = [f"src/{name}{self.suffix}" for name in names]

    def mark(self, letter="k"):
        return f"{letter}{next(self._numbers):05}"

    def line(self, path, is_tidy=True):
        choose = self._choose
        words = {"noun": choose.choice(NOUNS), "verb": choose.choice(VERBS), "n": choose.randint(2, 999)}
        if path == NOTES:
            return "- {verb} each {noun} within {n} days ({mark})\n".format(mark=self.mark(), **words)
        form = self.setting if path == self.ignored else choose.choice(self.statements)
        line = form.format(mark=self.mark(), **words)
        return line if is_tidy else line.replace(", ", ",").replace('"', "'")

    def function(self, is_tidy=True):
        body = "".join(self.line("", is_tidy) for _ in range(self._choose.randint(2, 4)))
        name = f"{self._choose.choice(VERBS)}_{self._choose.choice(NOUNS)}_{next(self._numbers)}"
        return self.function_form.format(name=name, body=body)

    def module(self):
        functions = "".join(self.function() for _ in range(self._choose.randint(2, 6)))
        return self.head.format(mark=self.mark("u")) + functions + self.last_line

    def files(self):
        files = {path: self.module() for path in self.modules}
        files[NOTES] = "# Notes\n\n" + "".join(self.line(NOTES) for _ in range(8))
        files[self.ignored] = self.settings_head + "".join(self.line(self.ignored) for _ in range(8))
        files[".gitignore"] = f"{self.ignored}\nnode_modules/\n.venv/\n__pycache__/\n"
        return files | self.scaffold


class Python(Project):
    name, suffix, ignored, manifest, lock = "python", ".py", "local_settings.py", "pyproject.toml", "uv.lock"
    head = 'REVISION = "{mark}"\n\n# Each function adjusts a total\n# by the rates that it is given.\n\n\n'
    function_form = "def {name}(rates, total=0):\n{body}    return total\n\n\n"
    last_line = "READY = True\n"
    statements = (
        '    total += rates.get("{mark}", {n})\n',
        '    total = max(total, rates.get("{noun}.{mark}", {n}))\n',
        '    rates.setdefault("{verb} {noun} {mark}", total * {n})\n',
        '    assert total != -{n}, "cannot {verb} the {noun}: {mark}"\n',
    )
    settings_head, setting = "LIMITS = {}\n", 'LIMITS["{noun}.{mark}"] = ("{verb}", {n})\n'
    prepare = "uv sync -q && pre-commit install"
    test, format = "pytest -q", "ruff format -q"
    scaffold = {  # noqa: RUF012
        "pyproject.toml": '[project]\nname = "shop"\nversion = "1.0"\nrequires-python = ">=3.11"\ndependencies = []\n',
        "tests/test_modules.py": (
            "import runpy\nfrom pathlib import Path\n\n\ndef test_each_module_loads():\n"
            '    for path in Path("src").glob("*.py"):\n        assert runpy.run_path(path)["READY"]\n'
        ),
        ".pre-commit-config.yaml": (
            "repos:\n  - repo: local\n    hooks:\n"
            "      - {id: format, name: format, entry: ruff format, language: system, types: [python]}\n"
            "      - {id: check, name: check, entry: slow-check, language: system, pass_filenames: false}\n"
        ),
    }

    def install(self, folder, name):
        """Makes a package of that name in `folder`, and gives the command that adds it."""
        with zipfile.ZipFile(folder / f"{name}-1.0-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{name}.py", "")
            wheel.writestr(f"{name}-1.0.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
            wheel.writestr(f"{name}-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
            wheel.writestr(f"{name}-1.0.dist-info/RECORD", "")
        return f"uv add -q --no-index --find-links {folder} {name}"


class JavaScript(Project):
    name, suffix, ignored, manifest, lock = "javascript", ".js", "config.local.js", "package.json", "package-lock.json"
    head = (
        'export const REVISION = "{mark}";\n\n// Each function adjusts a total\n// by the rates that it is given.\n\n'
    )
    function_form = "export function {name}(rates, total = 0) {{\n{body}  return total;\n}}\n\n"
    last_line = "export const READY = true;\n"
    statements = (
        '  total += rates.get("{mark}") ?? {n};\n',
        '  total = Math.max(total, rates.get("{noun}.{mark}") ?? {n});\n',
        '  rates.set("{verb} {noun} {mark}", total * {n});\n',
        '  console.assert(total !== -{n}, "cannot {verb} the {noun}: {mark}");\n',
    )
    settings_head, setting = "export const limits = {};\n", 'limits["{noun}.{mark}"] = ["{verb}", {n}];\n'
    prepare = "npm install --silent && husky"
    test, format = "node --test", "prettier --log-level warn --write"
    scaffold = {  # noqa: RUF012
        "package.json": json.dumps({"name": "shop", "version": "1.0.0", "type": "module"}, indent=2) + "\n",
        "test/modules.test.js": (
            'import assert from "node:assert";\nimport fs from "node:fs";\nimport test from "node:test";\n\n'
            'test("each module loads", async () => {\n  for (const name of fs.readdirSync("src"))\n'
            "    assert((await import(`../src/${name}`)).READY);\n});\n"
        ),
        ".husky/pre-commit": "lint-staged --quiet\n",
        ".lintstagedrc.json": '{ "*.js": ["prettier --write", "slow-check"] }\n',
    }

    def install(self, folder, name):
        manifest = json.dumps({"name": name, "version": "1.0.0"}).encode()
        entry = tarfile.TarInfo("package/package.json")
        entry.size = len(manifest)
        with tarfile.open(folder / f"{name}.tgz", "w:gz") as package:
            package.addfile(entry, io.BytesIO(manifest))
        return f"npm install --loglevel error {folder}/{name}.tgz"


PROJECTS = {kind.name: kind for kind in (Python, JavaScript)}
