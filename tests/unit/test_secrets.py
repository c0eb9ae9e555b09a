"""Which files are secrets, and what is masked in a command line."""

import pytest

from ccsfs.workspace.settings import parse
from coordinator.text.masking import mask, mask_command

SECRETS = """.env .env.prod .envrc app/prod.env deploy/id_rsa id_ed25519_work tls.key .npmrc .netrc .aws/credentials
credentials.json gcp-credentials.json secrets.yaml prod.tfvars .env~ .env.bak id_rsa.bak .id_rsa.swp #.npmrc#
.npmrc.tmp.412.99 credentials.json___jb_tmp___ terraform.tfstate.backup tls.key.old~ vault/a vault/b.txt~ db.ini.orig"""
OTHERS = """.env.example .env.tpl .env.sample .env.example.bak id_rsa.pub credentials.py secrets.md secrets.example.yaml
environment.ts keys.py .env/bin/python notes.md~ tests/fake.pem vault/README.md"""
SETTINGS = b"""files = [
    { match = "vault/", secret = true }, { match = "db.ini", secret = true },
    { match = "tests/", secret = false }, { match = "README.md", secret = false },
]"""


def test_a_secret_is_known_by_its_name_or_a_setting_and_so_is_its_copy():
    covers = parse(SETTINGS).secrets.covers
    assert [path for path in SECRETS.split() if not covers(path.encode())] == []
    assert [path for path in OTHERS.split() if covers(path.encode())] == []


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("deploy --token=hunter2 --force", "deploy --token=*** --force"),
        ("deploy --api-key hunter2 now", "deploy --api-key *** now"),
        ("deploy\0--password\0two words\0now", "deploy\0--password\0***\0now"),
        ("sh -c AWS_SECRET_ACCESS_KEY='a b' PGPASSWORD=x make", "sh -c AWS_SECRET_ACCESS_KEY=*** PGPASSWORD=*** make"),
        ("psql postgres://me:p@ss@db/x", "psql postgres://me:***@db/x"),
        ("curl https://h/x?access_token=abc&page=2", "curl https://h/x?access_token=***&page=2"),
        ("curl -H 'Authorization: Bearer abc' h", "curl -H 'Authorization: Bearer ***' h"),
        ("curl\0-H\0X-Api-Key: abc\0-u\0me:pw\0h", "curl\0-H\0X-Api-Key: ***\0-u\0me:***\0h"),
        ('post {"password": "a b", "user": "me"}', 'post {"password": ***, "user": "me"}'),
        ("mysql -u me -phunter2 db", "mysql -u me -p*** db"),
        ("docker login -u me -p hunter2", "docker login -u me -p ***"),
        (f"use ghp_{'a1' * 18} sk-ant-{'b2' * 12} AKIA{'C3' * 8}", "use *** *** ***"),
        ("sh -c echo DB=hunter2 >> app/.env", "sh -c *** app/.env"),
        ("sed -i s/old/hunter2/ .env", "sed -i *** .env"),
    ],
)
def test_secret_values_are_masked(command, shown):
    assert mask_command(command) == shown
    assert mask_command(shown) == shown


@pytest.mark.parametrize(
    "command",
    [
        "git commit -m Fix the token parser --author=me",
        "llm --max-tokens 100 --keyboard=us monkey=1",
        "pytest tests/test_auth.py::test_key -k password",
        "node --env-file=.env server.js",
        "rm -rf .env",
        "Take the port from process.env or import.meta.env",
        "mkdir -p task-runner-for-the-2nd-stage",
        "git clone ssh://git@host:22/x",
    ],
)
def test_other_commands_stay_as_they_are(command):
    assert mask_command(command) == command


def test_a_sentence_may_name_a_secret_file():
    assert mask("rotate .env, TOKEN=abc") == "rotate .env, TOKEN=***"
