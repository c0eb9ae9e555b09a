"""The addresses of messages."""

import random

from coordinator.rules.addresses import Address


def test_any_address_is_one_path_and_comes_back_from_it():
    chance = random.Random(9)
    for _ in range(500):
        address = Address(*("".join(chance.choices("./%2EFé @", k=chance.randint(1, 4))) for _ in range(4)))
        assert Address.of(address.path) == address
        assert not {b".", b".."} & set(address.path.split(b"/"))


def test_only_the_path_of_one_message_has_an_address():
    assert Address.of(b".ccsfs/messages/talk/task/bob/1") == Address("talk", "task", "bob", "1")
    for path in b"", b"a/b/c/d", b".ccsfs/messages/talk/task", b"src/.ccsfs/messages/talk/task/bob/1":
        assert Address.of(path) is None
