#!/usr/bin/env bash
# Three agents in a row weigh a parcel, and get it wrong. Lineage leads to the step, and the spec, that caused it.
set -euo pipefail

clean() { grep -v -e '^#' -e '^$' "$1"; }
convert() { awk -F, 'NR == FNR { grams[$1] = $2; next } { print $1 "," $2 * grams[$3] ",g" }' units.csv "$1"; }
add() { awk -F, '{ sum += $2 } END { print "parcel," sum ",g" }' "$1"; }
announce() { jq -n --arg file "$1" '{$file}' | ccsfs send --to "$2" --type ready@1 --conversation parcel >/dev/null; }

# step WORK OUTPUT NEXT. Inside `txn`, the message taken, the file and the message sent are one commit.
step() {
    input=$(ccsfs inbox --json --limit 1 | jq -r '.messages[0].content.file')
    "$1" "$input" >"$2" && announce "$2" "$3"
}
export -f clean convert add announce step

weigh() {
    CCSFS_AGENT=lead announce parcel.csv cleaner
    ccsfs run --as cleaner -- ccsfs txn -- bash -c 'step clean clean.csv converter'
    ccsfs run --as converter --reason "all in grams" --spec units.csv -- ccsfs txn -- bash -c 'step convert grams.csv adder'
    ccsfs run --as adder -- ccsfs txn -- bash -c 'step add answer.csv lead'
    echo "The answer is $(cat answer.csv)"
}
weigh
ccsfs lineage answer.csv

# No step should change the parcel's weight. Go through the answer's ancestors, oldest first, to the first that does.
scale() { awk -F, '{ sum += $2 * ($3 == "kg" ? 1000 : $3 == "lb" ? 454 : 1) } END { print sum }'; }
truth=$(scale <parcel.csv)
ancestors=$(ccsfs lineage --json answer.csv |
    jq -r '.versions | map(select(.commit and (.message | not))) | sort_by(.commit)[] | "\(.id) \(.agent)"')
while read -r version agent; do
    weight=$(ccsfs show "$version" | scale)
    ((weight == truth)) || break
done <<<"$ancestors"
echo "The first wrong step is $version by $agent: $weight g, not $truth g"
echo "Its spec said $(ccsfs lineage --spec "$version" | grep lb)"

ccsfs run --as lead --reason "a pound is 454 g" -- sed -i s/544/454/ units.csv
ccsfs lineage --forward units.csv | tail -n 1
weigh
