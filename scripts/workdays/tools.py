"""The hook runners and the formatter that the projects use, installed once in build/workday."""

import os
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).resolve().parents[2] / "build" / "workday"
FROM_PYPI = ["pre-commit==4.7.0", "prek==0.6.2"]
FROM_NPM = ["husky@9.1.7", "lint-staged@15.5.2", "prettier@3.10.3"]


def install():
    recipe, wanted = FOLDER / "recipe", " ".join([sys.version, *FROM_PYPI, *FROM_NPM])
    if recipe.exists() and recipe.read_text() == wanted:
        return
    print(f"installing {', '.join(FROM_PYPI + FROM_NPM)} in {FOLDER}", file=sys.stderr)
    for command in (
        [sys.executable, "-m", "venv", "--clear", FOLDER],
        [FOLDER / "bin/pip", "install", "--quiet", "--disable-pip-version-check", *FROM_PYPI],
        ["npm", "install", "--silent", "--ignore-scripts", "--no-audit", "--no-fund", "--prefix", FOLDER, *FROM_NPM],
    ):
        subprocess.run(command, check=True)
    recipe.write_text(wanted)


def search_path():
    """ccsfs, ruff, pytest and uv are beside this Python."""
    folders = Path(sys.executable).parent, FOLDER / "bin", FOLDER / "node_modules/.bin", os.environ["PATH"]
    return os.pathsep.join(map(str, folders))
