#!/usr/bin/env python3
"""Three agents bid for a job in an open auction. The lowest price wins, even when a higher one is saved after it."""

import json

import ccsfs

PRICES = {"medium": 60, "small": 40, "large": 90}

auctioneer = ccsfs.Workspace(agent="auctioneer")
bidders = {name: ccsfs.Workspace(agent=name) for name in PRICES}
with auctioneer.transaction(why="opening price") as step:
    step.write("best.json", '{"price": 100}\n')
    for name in bidders:
        step.send(name, "call@1", {"job": "index the archive"}, conversation="lot-1")

# All look before anybody bids, so each believes that it has only 100 to beat.
seen = {name: bidder.read("best.json") for name, bidder in bidders.items() if bidder.inbox().messages}

try:
    bidders["large"].send("auctioneer", "bid@1", {"price": "cheap"}, conversation="lot-1")
except ccsfs.Rejected as rejected:
    print(rejected)

for name, bidder in bidders.items():
    best, bid = seen[name], {"price": PRICES[name]}
    while bid["price"] < json.loads(best.text)["price"]:
        try:
            bidder.write("best.json", json.dumps(bid) + "\n", why="a lower price")
        except ccsfs.Stale as stale:
            print(f"{name} had not seen the bid of {stale.author}, and looks again")
            best = bidder.read("best.json")
        else:
            bidder.send("auctioneer", "bid@1", bid, conversation="lot-1")
            break

with auctioneer.transaction(why="the lowest bid") as step:
    winner = min(step.inbox().messages, key=lambda bid: bid.content["price"])
    step.write("award.txt", f"{winner.sender} wins at {json.loads(step.read('best.json').text)['price']}\n")
    step.send(winner.sender, "award@1", {"job": "index the archive"}, conversation="lot-1")
print(auctioneer.read("award.txt").text, end="")
