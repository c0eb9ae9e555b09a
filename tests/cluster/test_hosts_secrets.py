"""No secret reaches the database, or another host."""

import pytest

PLANTED = "planted-0123456789"


def test_secrets_and_their_copies_stay_on_their_host(cluster):
    a = cluster.host()
    a.put({"id_rsa": f"{PLANTED}-a\n", "mine/db.ini": f"{PLANTED}-b\n"})
    a.join({"ccsfs.toml": 'files = [{ match = "mine/", secret = true }]\n', ".npmrc": f"one=1\nauth={PLANTED}\n"})
    b, alice = cluster.host().join(), a.shell("alice")
    alice.run(f"echo {PLANTED}-c > credentials.json; sed -i s/0/1/ id_rsa; grep -v one .npmrc > t; mv t .npmrc")
    alice.run(
        "cp id_rsa id_rsa.bak; cp id_rsa copy; cat mine/db.ini > other; mv credentials.json moved; ln .npmrc link"
    )
    alice.run(f"echo more >> copy; sh -c 'echo plain > t' --token={PLANTED}")
    alice.run("echo notes > over; echo notes > longer")
    b.gets("longer", "notes\n")
    alice.run("cp id_rsa over; cat .npmrc >> longer; echo plain again > t")
    b.gets("t", "plain again\n")
    assert {path for path in b.tree() if not (b.disk / path).is_dir()} == {"ccsfs.toml", "t"}
    assert b"planted" not in cluster.stored()
    assert "planted" not in b.shell().run("ccsfs log --json; ccsfs report --json")

    alice.run(f"cat .npmrc; sh -c 'echo last > u' {PLANTED}")
    assert b"planted" in cluster.stored()  # Nothing told that this word is a secret.
    alice.run("ccsfs purge .npmrc")
    assert b"planted" not in cluster.stored()
    assert a.on_disk("copy") == f"{PLANTED}-a\nmore\n".replace("0", "1")


def test_a_key_does_not_take_a_tracked_file_from_the_other_hosts(cluster):
    a, b = cluster.pair({"app.py": "import os\n"}, git=True)
    a.shell("alice").run(f"echo API_KEY={PLANTED} > .env; cat .env >> app.py; cat app.py > new.py; echo done > t")
    b.gets("t", "done\n")
    assert b.on_disk("app.py") == f"import os\nAPI_KEY={PLANTED}\n"
    assert not {".env", "new.py"} & set(b.tree())

    alice = a.shell("alice")
    alice.run("echo one > notes")
    b.gets("notes", "one\n")
    alice.run("git add t; cat .env >> notes; git rm -q --cached t; echo $(cat .env) >> app.py; echo again > t")
    b.gets("t", "again\n")
    assert "notes" not in b.tree() and b.on_disk("app.py").count(PLANTED) == 2

    # Git's index changes while the save is under way.
    alice.run("echo API_KEY=$(sed s/.*=// .env)-new > .env; text=$(cat app.py .env)")
    alice.run('exec 3> app.py; echo import re >&3; git add t; echo "$text" >&3; exec 3>&-; echo last > t')
    b.gets("t", "last\n")
    assert b.on_disk("app.py").endswith(f"{PLANTED}-new\n")


@pytest.mark.parametrize("then", ["true", "cat app.py old.py", "echo >> app.py; echo >> old.py", "chmod +x *.py"])
def test_a_key_pasted_behind_the_mount_is_shared_only_in_a_file_that_git_still_tracks(cluster, then):
    a, b = cluster.pair({"app.py": "import os\n", "old.py": "import re\n"}, git=True)
    alice = a.shell("alice")
    alice.run(f"echo API_KEY={PLANTED}-a > .env; echo TOKEN=other-9876543210 >> .env; echo done > t")
    b.gets("t", "done\n")
    alice.run("git rm -q --cached old.py")
    a.put({"app.py": f"import os\nKEY = '{PLANTED}-a'\n", "old.py": "import re\nKEY = 'other-9876543210'\n"})
    alice.run(then)
    b.gets("app.py", a.on_disk("app.py"))
    b.gets("old.py", None)
    assert b"other-9876543210" not in cluster.stored()
