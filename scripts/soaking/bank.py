"""Accounts between which agents move money. A transfer changes two of them, and adds a line to its agent's book.

`read` is a function from a path to its text, so the same checks serve a snapshot and the disk.
"""

from collections import Counter
from typing import NamedTuple

OPENING_BALANCE = 100
_TIMES_IN_BOOK = {"acknowledged": [1], "unknown": [0, 1], "refused": [0]}

# One account is rewritten in place and the other replaced by a rename.
_SCRIPT = """set -e
source=$(cat "$3"); target=$(cat "$4")
echo $((source - $5)) > "$3"
sed -i "s/.*/$((target + $5))/" "$4"
echo "$2 $3 $4 $5" >> "$1"
"""


class Transfer(NamedTuple):
    book: str
    turn: int
    source: str
    target: str
    amount: int

    def make(self, transaction):
        for account, change in (self.source, -self.amount), (self.target, self.amount):
            transaction.write(account, f"{int(transaction.read(account).text) + change}\n")
        transaction.write(self.book, transaction.read(self.book).text + " ".join(map(str, self[1:])) + "\n")

    def command(self):
        """The same, by programs that know nothing of ccsfs."""
        return ["sh", "-c", _SCRIPT, "transfer", *map(str, self)]


class Bank:
    def __init__(self, accounts, names):
        self.accounts = [f"accounts/{number}" for number in range(accounts)]
        self.books = {name: f"books/{name}" for name in names}

    def opening_files(self):
        return dict.fromkeys(self.accounts, f"{OPENING_BALANCE}\n") | dict.fromkeys(self.books.values(), "")

    def transfer(self, name, turn, choose):
        return Transfer(self.books[name], turn, *choose.sample(self.accounts, 2), choose.randint(1, 20))

    def faults_in_total(self, balances):
        """`balances` has the text of each account."""
        try:
            total = sum(map(int, balances))
        except ValueError:
            return [f"an account is torn: {balances}"]
        return [] if total == OPENING_BALANCE * len(self.accounts) else [f"the accounts hold {total} in all"]

    def faults(self, read, outcomes):
        """`outcomes` has a pair of turn and outcome for each transfer that is known to have ended, by agent."""
        balances = {account: read(account) for account in self.accounts}
        faults, moved = self.faults_in_total(list(balances.values())), Counter()
        for name, book in self.books.items():
            turns = Counter()
            for line in read(book).splitlines():
                try:
                    turn, source, target, amount = line.split()
                    moved.update({source: -int(amount), target: int(amount)})
                except ValueError:
                    return [*faults, f"{book} is torn"]
                turns[turn] += 1
            for turn, outcome in outcomes.get(name, ()):
                if turns[turn] not in _TIMES_IN_BOOK[outcome]:
                    faults.append(f"transfer {turn} was {outcome}, and is {turns[turn]} times in {book}")
        wrong = [account for account, text in balances.items() if text != f"{OPENING_BALANCE + moved[account]}\n"]
        return faults + [f"{account} does not match the books" for account in wrong]
