# shellcheck shell=bash
# What scripts/install and scripts/test both need from the system. To be sourced.

say() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }
fail() { say "$@"; exit 1; }
has() { command -v "$1" >/dev/null; }

missing=()
has_lists=false
PYTHON=${PYTHON:-}

# want PACKAGE COMMAND...: the package is to be installed unless the command succeeds.
want() { "${@:2}" >/dev/null 2>&1 || missing+=("$1"); }

install_missing() {
    ((${#missing[@]})) || return 0
    has apt-get || fail "these Debian packages are missing: ${missing[*]}; install your system's equivalents first."
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
    if ((EUID != 0)); then
        has sudo || fail "packages are missing; as root, run \`apt-get install ${missing[*]}\`, then try again."
        apt=(sudo "${apt[@]}")
    fi
    say "installing with apt-get: ${missing[*]}"
    $has_lists || "${apt[@]}" update || say "some package lists could not be fetched; trying with the rest."
    has_lists=true
    "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >/dev/null ||
        fail "apt-get could not install ${missing[*]}; fix what it reports above, then try again."
    missing=()
}

# Sets $python to the interpreter that $PYTHON names, or else to the first that works. Returns 1 if there is none.
choose_python() {
    local candidates=("$PYTHON") candidate
    [[ -n $PYTHON ]] || mapfile -t candidates < <(type -aP python3 python3.14 python3.13 python3.12 python3.11)
    # One that was built by hand often lacks these modules.
    local trial='import sys, sysconfig, ctypes, sqlite3, ssl, zlib
assert sys.version_info >= (3, 11) and sys.implementation.name == "cpython"
assert not sysconfig.get_config_var("Py_GIL_DISABLED")
print(sys.executable)'
    for candidate in "${candidates[@]}"; do
        python=$("$candidate" -c "$trial" 2>/dev/null) && return
    done
    python=
    return 1
}

# Chooses $python, and lists what is missing to use it and to build for it.
want_python() {
    choose_python || fail "ccsfs needs Python 3.11 or later, and ${PYTHON:-python3} is" \
        "$("${PYTHON:-python3}" -V 2>&1 || true); it must have ctypes, sqlite3, ssl and the GIL." \
        "Install one, then run \`PYTHON=python3.12 $0\`."
    local series headers
    series=$("$python" -c 'import sys; print("python%d.%d" % sys.version_info[:2])')
    headers=$("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')
    want "$series-venv" "$python" -c 'import ensurepip'
    want "$series-dev" test -e "$headers/Python.h"
}

# Lists what else is missing to build pyfuse3 and to mount.
want_essentials() {
    [[ $(uname) == Linux ]] || fail "ccsfs is for Linux; use a Linux machine or virtual machine."
    if [[ -z $PYTHON ]] && ! has python3; then
        missing+=(python3)
        install_missing
    fi
    want ca-certificates test -d /etc/ssl/certs
    want fuse3 has fusermount3
    want libfuse3-dev test -e /usr/include/fuse3/fuse.h
    want pkg-config has pkg-config
    want gcc has cc
    want libc6-dev test -e /usr/include/stdio.h
    want git has git
}
