"""What a file's name says: that it holds secrets, or that it is a copy of another file."""

import re
from collections.abc import Iterator
from typing import Final

_DATA: Final = rb"(?:json|ya?ml|toml|ini|cfg|conf|properties|xml|csv|txt)"
_SECRET: Final = re.compile(
    rb"""\.env.* | .*\.env | \.flaskenv | \.dev\.vars(?:\..*)?
    | id_(?:rsa|dsa|ecdsa|ed25519)[\w-]* | ssh_host_\w+_key | .*\.(?:pem|key|p8|p12|pfx|ppk|jks|keystore|ovpn)
    | \.(?:npm|net|pypi)rc | _netrc | \.(?:pgpass|htpasswd|git-credentials|vault-token|s3cfg) | kubeconfig
    | .*\.(?:tfvars(?:\.json)? | tfstate)
    | \.?(?:credentials|secrets) | .*(?:client_secret|service[_-]?account).*\.json
    | (?:.*[._-])?(?:credentials|secrets)(?:[._-].*)?\.%b"""
    % _DATA,
    re.DOTALL | re.IGNORECASE | re.VERBOSE,
)
_TEMPLATE: Final = re.compile(rb"(?:\A|[._-])(?:example|sample|template|tmpl|tpl|dist|schema)(?:\.|\Z)", re.IGNORECASE)
_COPY: Final = re.compile(
    rb"""(?: \#(.+)\#
    | (.+?) (?: \.te?mp(?:[._-].*|\d*) | \.(?:bak|backup|orig|old|new|save|part|rej|copy)(?:[._-]?\d[\d._-]*)?
        | \.sw[a-px] | \.kate-swp | ___jb_\w+___ | \.~\d+~ | ~ | \.\d+ ) )""",
    re.DOTALL | re.VERBOSE,
)
_MOST_SUFFIXES: Final = 3


def is_secret_name(name: bytes) -> bool:
    return _SECRET.fullmatch(name) is not None and not is_template(name)


def is_template(name: bytes) -> bool:
    return _TEMPLATE.search(name) is not None


def originals(path: bytes) -> Iterator[bytes]:
    """The paths of which this may be a backup or a temporary copy: `.keys.json.tmp.412` gives `keys.json`."""
    folder, slash, name = path.rpartition(b"/")
    for _ in range(_MOST_SUFFIXES):
        if not (copy := _COPY.fullmatch(name)):
            return
        name = copy[1] or copy[2]
        names = dict.fromkeys((name, name.removeprefix(b".")))
        yield from (folder + slash + one for one in names if one not in (b"", b".", b".."))
