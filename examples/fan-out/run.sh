#!/usr/bin/env bash
# A lead hands three chapters to a pool of counters. They work at once, on one shared tally, and no count is lost.
set -euo pipefail

# A message that one transaction has taken is held for it, so each counter gets another chapter.
count() {
    chapter=$(ccsfs inbox --json --limit 1 | jq -r '.messages[0].content.chapter')
    words=$(wc -w <"$chapter")
    tally=$(jq --arg chapter "$chapter" --argjson words "$words" '.[$chapter] = $words' tally.json)
    echo "$tally" >tally.json
    echo "{\"words\": $words}" | ccsfs send --to lead --type counted@1 --conversation book >/dev/null
}
export -f count
export CCSFS_AGENT=lead

for chapter in chapters/*; do
    jq -n --arg chapter "$chapter" '{$chapter}' | ccsfs send --to counter --type count@1 --conversation book >/dev/null
done

# Whoever finds the tally changed at its commit runs again. Its message goes back, and its answer is not sent.
for _ in chapters/*; do
    ccsfs run --as counter -- ccsfs txn --retry 5 -- bash -ec count &
done
wait

ccsfs txn -- sh -c 'ccsfs inbox --json | jq "[.messages[].content.words] | add" >total.txt'
echo "The messages add up to $(cat total.txt) words, and the tally to $(jq add tally.json)"
echo "The total was made from $(ccsfs lineage --json total.txt | jq '.versions[0].inputs | length') messages"
