"""What the help, the man page and the reference say of each command, beside its module's docstring and options."""

DESCRIPTION = "A filesystem that refuses stale writes, for folders that several coding agents share."

GROUPS: dict[str, dict[str, tuple[str, ...]]] = {
    "Every day": {
        "mount": ("guard a folder against stale writes", "ccsfs mount ~/project", "ccsfs mount --observe ~/project"),
        "setup": (
            "add hooks, the MCP server and instructions to an agent's settings",
            "ccsfs setup",
            "ccsfs setup codex --dry-run",
        ),
        "status": (
            "show each agent's uncommitted work, who is stale, and what was refused",
            "ccsfs status --watch",
            "ccsfs status src/app.py",
        ),
        "diff": (
            "print one agent's work, the recent changes, or those between two versions",
            "ccsfs diff --agent alice",
            'ccsfs diff --since "an hour ago" --stat',
            "ccsfs diff plan.md@2 plan.md@5",
        ),
        "try": (
            "run a command on HEAD plus one agent's work, and change nothing live",
            "ccsfs try --agent alice -- make test",
        ),
        "commit": (
            "commit one agent's work alone, also where others changed the same file",
            'ccsfs commit --agent alice -m "Add the parser"',
            'ccsfs commit -m "Fix the tests" tests/',
        ),
        "log": (
            "list the versions of a file or a folder, with who made each",
            "ccsfs log -p plan.md",
            "ccsfs log --agent alice --since 2pm",
        ),
        "undo": (
            "take out one agent's changes and keep everyone else's",
            "ccsfs undo --agent alice --turn",
            "ccsfs undo --agent alice --since 10m --except src/keep.py",
            "ccsfs undo --step 42 --dry-run",
        ),
        "restore": (
            "bring back files and folders, also after rm -rf or git reset --hard",
            'ccsfs restore src --at "yesterday 14:30"',
            "ccsfs restore plan.md@3 notes.md",
        ),
        "unmount": ("end a mount and leave plain files", "ccsfs unmount ~/project"),
    },
    "After a refused write": {
        "why": ("explain your last refusal, with the diff and the next step", "ccsfs why", "ccsfs why --draft plan.md"),
        "reacquire": (
            "print what changed in files since you read them, and let you write again",
            "ccsfs reacquire plan.md",
        ),
        "merge": ("merge your refused save of a file with the present version", "ccsfs merge plan.md"),
    },
    "History": {
        "show": (
            "print one version of a file",
            "ccsfs show plan.md@3",
            "ccsfs show plan.md --at 2pm",
            "ccsfs show plan.md@HEAD",
        ),
        "blame": ("print a file with the owner of each uncommitted line", "ccsfs blame src/app.py"),
        "report": (
            "write the run as one HTML page, with a timeline and each agent's work",
            "ccsfs report --since today -o report.html",
        ),
        "checkpoint": (
            "keep, list, restore or drop a named state of the workspace",
            "ccsfs checkpoint keep before-refactor",
            "ccsfs checkpoint restore before-refactor src",
        ),
        "lineage": (
            "show what a version was made from, or what was built on it",
            "ccsfs lineage summary.md",
            "ccsfs lineage --forward data.csv@2",
        ),
        "replay": (
            "write out the workspace as it was at a step, or check for lost updates",
            "ccsfs replay --to 42 ../then",
            "ccsfs replay --check",
        ),
        "purge": (
            "remove a path's content from the history for good",
            "ccsfs purge .env",
            "ccsfs purge --yes secrets/",
        ),
    },
    "Coordinating agents": {
        "run": ("run a command under an agent's name, or with force", "ccsfs run --as alice -- claude"),
        "claim": (
            "hold paths for yourself alone, across many saves",
            'ccsfs claim src/db --reason "new schema" --ttl 30m',
        ),
        "release": (
            "end a claim, hand it to another agent, or break it",
            "ccsfs release src/db",
            "ccsfs release --break src/db",
        ),
        "gate": (
            "run a command only if the files you read are current, and keep them so",
            "ccsfs gate plan.md -- ./deploy",
        ),
        "txn": (
            "run a command in a private view; all its changes land, or none",
            "ccsfs txn --retry 3 -- make generate",
        ),
        "cut": ("list the files of one moment, with their versions", "ccsfs cut src"),
        "inbox": ("print and clear your messages, and notices of files that have changed", "ccsfs inbox --timeout 5m"),
        "send": ("send a typed message to another agent's inbox", "ccsfs send --to bob --type review@1 < request.json"),
    },
    "Installation and upkeep": {
        "doctor": ("say what this machine lacks, and how to fix it", "ccsfs doctor"),
        "mounts": ("list the folders that are mounted or remembered, with their state", "ccsfs mounts"),
        "restart": ("replace a mount's daemon, as after an upgrade, without a failed call", "ccsfs restart --all"),
        "generate": (
            "print the completions for a shell, or the man page",
            "ccsfs generate fish > ~/.config/fish/completions/ccsfs.fish",
            "ccsfs generate man | man -l -",
        ),
        "hook": (
            "hand an agent's model its refusals and notices; `setup` installs this",
            "ccsfs hook claude-code < event.json",
        ),
        "mcp": ("serve guarded file tools to an MCP client", "ccsfs mcp ~/project"),
        "simulate": (
            "run the rules through seeded faults, or count each strategy's tokens",
            "ccsfs simulate --seed 7 --steps 5000",
        ),
    },
}
"""Each command's summary, and then its examples."""

COMMANDS = {name: texts for group in GROUPS.values() for name, texts in group.items()}

MEANT = {
    **dict.fromkeys(("revert", "rollback", "reset"), ("undo", "restore")),
    **dict.fromkeys(("checkout", "recover", "undelete"), ("restore",)),
    **dict.fromkeys(("stop", "umount", "down"), ("unmount",)),
    **dict.fromkeys(("start", "init", "up"), ("mount",)),
    **dict.fromkeys(("unlock", "unclaim"), ("release",)),
    **dict.fromkeys(("history", "reflog"), ("log",)),
    **dict.fromkeys(("list", "ls"), ("mounts", "status")),
    **dict.fromkeys(("stash", "snapshot", "tag"), ("checkpoint",)),
    **dict.fromkeys(("completion", "completions", "man"), ("generate",)),
    "lock": ("claim",),
    "cat": ("show",),
    "add": ("commit",),
    "install": ("setup",),
}
"""The commands to suggest for a word that other tools have taught people."""

EXIT_CODES = {
    "0": "Done.",
    "1": "Failed, with the cause on stderr: for example no mount here, or a path or an agent that matches nothing.",
    "2": "Misuse: an unknown option, a value that cannot be read, or `purge` of a folder without `--yes`.",
    "75": "Stale or in conflict: read again, then retry.",
    "126, 127": "`run`, `try`, `gate` or `txn` cannot start, or cannot find, its command. Else they pass on its code.",
    "130, 141": "Ctrl-C, or a closed pipe.",
}

TIMES = {
    "A length": "`90s`, `10m`, `1h30m`, `2 days`, `1w`. A bare number counts seconds, except in `ccsfs.toml`. `1M` is "
    "refused, since it could be a minute or a month.",
    "So long ago": "Any length with a unit, `an hour ago`, `2.days.ago`, `3 months ago`, `last week`.",
    "A day and a time": "`2pm`, `14:30`, `yesterday 14:30`, `monday noon`, `May 1`, `2026-05-01T14:30`. A time alone "
    "is today's, a day alone is its start, and the zone is local unless one is given.",
    "As git prints it": "`Fri May 1 14:30:00 2026 +0200`, the ISO and RFC 2822 forms, and seconds since 1970.",
    "A time ahead": "Only `--until` takes one. Without `--json`, a command says on stderr how it understood a time.",
}

VARIABLES = {
    "CCSFS_AGENT": "The agent's name, as `ccsfs run --as` sets it.",
    "CCSFS_PAGER, PAGER": "The pager for long output on a terminal: `less` by default, and none if it is empty or with "
    "`ccsfs --no-pager COMMAND`.",
    "NO_COLOR": "Turns colour off. Output to a pipe or a file has no colour, pager or progress line in any case.",
}
