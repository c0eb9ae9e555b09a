"""The addresses of messages."""

import random

from coordinator.state.messages import Address


def test_any_address_is_one_path_and_comes_back_from_it():
    chance = random.Random(9)
    for _ in range(500):
        address = Address(*("".join(chance.choices("./%2EFé @", k=chance.randint(1, 4))) for _ in range(4)))
        assert Address.of(address.path) == address
        assert not {b".", b".."} & set(address.path.split(b"/"))
