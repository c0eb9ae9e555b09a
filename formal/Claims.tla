------------------------------- MODULE Claims -------------------------------
(* Claims and gates on one file. A holder may stall at any point, and its claim may lapse or be broken meanwhile.    *)
(* Claims, fences and gates are stored, and outlive the daemon. Waiters.tla has the queue, and Guard.tla the save.   *)
EXTENDS Naturals

CONSTANTS Agents, Epochs

VARIABLES
    holders, epoch,
    fence,    \* "standing" after a reclaim, "told" once its former holder has been refused.
    handle,   \* For writing: "open", or "barred" for good.
    publish,  \* "checked" or "journaled". The mount is served between these steps, and the file is at the barrier.
    gate,     \* "standing"; "moved" once a stamp has; "blind" after a restart. Only the first passes at its end.
    current,  \* The agents whose view is of what the disk holds.
    trusts, handleTrusts, faults  \* Only for the properties: the epoch that each takes for its own, or 0.
vars == <<holders, epoch, fence, handle, publish, gate, current, trusts, handleTrusts, faults>>

Each(value) == [a \in Agents |-> value]
Set(table, a, value) == [table EXCEPT ![a] = value]
Init ==
    /\ holders = {} /\ epoch = 0 /\ current = {} /\ trusts = Each(0) /\ handleTrusts = Each(0) /\ faults = {}
    /\ fence = Each("none") /\ handle = Each("none") /\ publish = Each("none") /\ gate = Each("none")

Gated == {a \in Agents : gate[a] \in {"standing", "moved", "blind"}}
AtBarrier == \E a \in Agents : publish[a] # "none"
Barred(a) == holders \ {a} # {} \/ Gated # {} \/ fence[a] # "none"

Claim(a) ==
    /\ holders = {} /\ Gated \subseteq {a} /\ epoch < Epochs
    /\ holders' = holders \cup {a} /\ epoch' = epoch + 1 /\ fence' = Set(fence, a, "none")
    /\ trusts' = Set(trusts, a, epoch')
    /\ handleTrusts' = IF handle[a] # "none" /\ handleTrusts[a] = 0 THEN Set(handleTrusts, a, epoch') ELSE handleTrusts
    /\ UNCHANGED <<handle, publish, gate, current, faults>>

Release(a) ==
    /\ holders' = holders \ {a} /\ fence' = Set(fence, a, "none") /\ trusts' = Set(trusts, a, 0)
    /\ handleTrusts' = IF handleTrusts[a] = epoch THEN Set(handleTrusts, a, 0) ELSE handleTrusts
    /\ UNCHANGED <<epoch, handle, publish, gate, current, faults>>

(* The lease has lapsed, or a person breaks the claim. Its holder is not told. *)
Reclaim(a) ==
    /\ a \in holders /\ holders' = holders \ {a} /\ epoch' = epoch + 1 /\ fence' = Set(fence, a, "standing")
    /\ handle' = IF handle[a] = "open" THEN Set(handle, a, "barred") ELSE handle
    /\ UNCHANGED <<publish, gate, current, trusts, handleTrusts, faults>>

IsRefused(a) ==
    /\ fence[a] = "standing" /\ fence' = Set(fence, a, "told")
    /\ UNCHANGED <<holders, epoch, handle, publish, gate, current, trusts, handleTrusts, faults>>

Read(a) ==
    /\ ~AtBarrier /\ current' = current \cup {a}
    /\ IF fence[a] = "told" THEN fence' = Set(fence, a, "none") /\ trusts' = Set(trusts, a, 0)
       ELSE UNCHANGED <<fence, trusts>>
    /\ UNCHANGED <<holders, epoch, handle, publish, gate, handleTrusts, faults>>

(* The moment at which a change by `a` is decided, when it takes `trusted` for its epoch. *)
Decided(a, trusted) ==
    faults' = faults \cup (IF trusted \notin {0, epoch} THEN {"stale"} ELSE {})
                     \cup (IF holders \ {a} # {} THEN {"claimed"} ELSE {})

Open(a) ==
    /\ ~AtBarrier /\ handle[a] = "none" /\ a \in current /\ ~Barred(a)
    /\ handle' = Set(handle, a, "open") /\ handleTrusts' = Set(handleTrusts, a, trusts[a])
    /\ UNCHANGED <<holders, epoch, fence, publish, gate, current, trusts, faults>>
Write(a) ==
    /\ ~AtBarrier /\ handle[a] = "open" /\ ~Barred(a) /\ Decided(a, handleTrusts[a]) /\ current' = {a}
    /\ UNCHANGED <<holders, epoch, fence, handle, publish, gate, trusts, handleTrusts>>
Close(a) ==
    /\ handle' = Set(handle, a, "none") /\ handleTrusts' = Set(handleTrusts, a, 0)
    /\ UNCHANGED <<holders, epoch, fence, publish, gate, current, trusts, faults>>

Publish(a) ==
    /\ \/ ~AtBarrier /\ a \in current /\ ~Barred(a) /\ publish' = Set(publish, a, "checked")
          /\ UNCHANGED <<current, faults>>
       \/ publish[a] = "checked" /\ UNCHANGED current /\
          IF Barred(a) THEN publish' = Set(publish, a, "none") /\ UNCHANGED faults
          ELSE publish' = Set(publish, a, "journaled") /\ Decided(a, trusts[a])
       \/ publish[a] = "journaled" /\ publish' = Set(publish, a, "none") /\ current' = {a} /\ UNCHANGED faults
    /\ UNCHANGED <<holders, epoch, fence, handle, gate, trusts, handleTrusts>>

OnlyGate(a, state) ==
    gate' = Set(gate, a, state) /\ UNCHANGED <<holders, epoch, fence, handle, publish, current, trusts, handleTrusts>>
BeginGate(a) ==
    /\ gate[a] = "none" /\ ~AtBarrier /\ holders \subseteq {a} /\ fence[a] = "none"
    /\ a \in current /\ OnlyGate(a, "standing") /\ UNCHANGED faults
EndGate(a) ==
    /\ a \in Gated /\ OnlyGate(a, "none")
    /\ faults' = IF gate[a] = "standing" /\ a \notin current THEN faults \cup {"passed"} ELSE faults

ForeignEdit ==
    /\ current' = {} /\ gate' = [a \in Agents |-> IF gate[a] = "standing" THEN "moved" ELSE gate[a]]
    /\ UNCHANGED <<holders, epoch, fence, handle, publish, trusts, handleTrusts, faults>>

(* The daemon dies, and the next one completes what was journaled. A gate's stamps were only in memory. *)
Restart ==
    /\ handle' = Each("none") /\ handleTrusts' = Each(0) /\ publish' = Each("none")
    /\ current' = IF \E a \in Agents : publish[a] = "journaled" THEN {} ELSE current
    /\ gate' = [a \in Agents |-> IF a \in Gated THEN "blind" ELSE "none"]
    /\ UNCHANGED <<holders, epoch, fence, trusts, faults>>

Next ==
    \/ ForeignEdit \/ Restart
    \/ \E a \in Agents :
        \/ Claim(a) \/ Release(a) \/ Reclaim(a) \/ IsRefused(a) \/ Read(a)
        \/ Open(a) \/ Write(a) \/ Close(a) \/ Publish(a) \/ BeginGate(a) \/ EndGate(a)
Spec == Init /\ [][Next]_vars

-----------------------------------------------------------------------------
(* One holder at a time, and nobody else writes. *)
ClaimIsExclusive == "claimed" \notin faults /\ \A a, b \in holders : a = b

(* Nothing lands on the strength of a claim that has been reclaimed, even if the content never changed. *)
NoStaleApply == "stale" \notin faults

(* A gate begins on a current view, and nothing through the mount outdates that. *)
GateHolds == \A a \in Agents : gate[a] = "standing" => a \in current

(* A gate whose file has changed, by whatever way, does not end as if it had not. *)
GateTellsOfChange == "passed" \notin faults
=============================================================================
