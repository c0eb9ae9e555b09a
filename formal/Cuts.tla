-------------------------------- MODULE Cuts --------------------------------
(* Transactions and snapshots. A cut only notes the time. A file whose ctime is no later is read from the disk, and  *)
(* the daemon copies any other before it changes it. Publish.tla has a commit's steps in full.                       *)
EXTENDS Naturals

CONSTANTS Files, Transactions, Writes

None == 99

VARIABLES
    disk,     \* A content is a number, and every write brings a new one.
    state,    \* Each transaction is "new", "open" or "over".
    newer,    \* For each, the files with a ctime after its cut.
    kept,     \* For each, its copies.
    read,     \* For each, what it has been shown.
    placing,  \* The files that the commit under way has yet to write.
    made, whole, then, edited, skewed  \* Only for the properties. `whole` is the workspace with each commit in full.
vars == <<disk, state, newer, kept, read, placing, made, whole, then, edited, skewed>>

Nothing == [f \in Files |-> None]
Each(value) == [t \in Transactions |-> value]
Init ==
    /\ disk = [f \in Files |-> 0] /\ whole = disk /\ made = 0 /\ placing = {} /\ skewed = FALSE
    /\ state = Each("new") /\ newer = Each({}) /\ edited = Each({})
    /\ kept = Each(Nothing) /\ read = Each(Nothing) /\ then = Each(Nothing)

Begin(t) ==
    /\ state[t] = "new" /\ placing = {}
    /\ state' = [state EXCEPT ![t] = "open"] /\ then' = [then EXCEPT ![t] = whole]
    /\ UNCHANGED <<disk, newer, kept, read, placing, made, whole, edited, skewed>>

(* ASSUMPTION: a change after a cut has begun gets a later ctime. The daemon waits for the clock to tick first. *)
Note(table, f) == [t \in Transactions |-> IF state[t] = "open" THEN table[t] \cup {f} ELSE {}]
Changes(f, content) == disk' = [disk EXCEPT ![f] = content] /\ newer' = Note(newer, f)
KeepsFirst(f) ==
    kept' = [t \in Transactions |-> IF state[t] = "open" /\ f \notin newer[t] THEN [kept[t] EXCEPT ![f] = disk[f]]
                                    ELSE kept[t]]

(* None is an error, which also fails the commit. *)
Shows(t, f) == IF kept[t][f] # None THEN kept[t][f] ELSE IF f \notin newer[t] THEN disk[f] ELSE None
Read(t, f) ==
    /\ state[t] = "open" /\ Shows(t, f) # None /\ read' = [read EXCEPT ![t][f] = Shows(t, f)]
    /\ UNCHANGED <<disk, state, newer, kept, placing, made, whole, then, edited, skewed>>

(* An abort, a conflict, a lease that lapses, or the daemon's death. *)
Ends(t) ==
    /\ state[t] = "open" /\ state' = [state EXCEPT ![t] = "over"]
    /\ kept' = [kept EXCEPT ![t] = Nothing] /\ read' = [read EXCEPT ![t] = Nothing]
    /\ newer' = [newer EXCEPT ![t] = {}] /\ edited' = [edited EXCEPT ![t] = {}] /\ then' = [then EXCEPT ![t] = Nothing]
End(t) == Ends(t) /\ UNCHANGED <<disk, placing, made, whole, skewed>>

(* Nothing comes between the check of the premises and the journal. *)
WasRead(t) == {f \in Files : read[t][f] # None}
Commit(t, written) ==
    /\ placing = {} /\ made < Writes /\ made' = made + 1
    /\ \A f \in WasRead(t) \cup written : disk[f] = Shows(t, f)
    /\ Ends(t) /\ placing' = written /\ whole' = [f \in Files |-> IF f \in written THEN made' ELSE whole[f]]
    /\ skewed' = (skewed \/ \E f \in WasRead(t) : read[t][f] # whole[f]) /\ UNCHANGED disk
Place(f) ==
    /\ f \in placing /\ placing' = placing \ {f} /\ KeepsFirst(f) /\ Changes(f, whole[f])
    /\ UNCHANGED <<state, read, made, whole, then, edited, skewed>>

Rewrites(f) ==
    /\ f \notin placing /\ made < Writes /\ made' = made + 1 /\ Changes(f, made') /\ whole' = [whole EXCEPT ![f] = made']
    /\ UNCHANGED <<state, read, placing, then, skewed>>
Save(f) == KeepsFirst(f) /\ Rewrites(f) /\ UNCHANGED edited
ForeignEdit(f) == Rewrites(f) /\ edited' = Note(edited, f) /\ UNCHANGED kept

Next ==
    \/ \E f \in Files : Save(f) \/ ForeignEdit(f) \/ Place(f)
    \/ \E t \in Transactions :
        Begin(t) \/ End(t) \/ (\E f \in Files : Read(t, f)) \/ \E written \in SUBSET Files \ {{}} : Commit(t, written)
Spec == Init /\ [][Next]_vars

-----------------------------------------------------------------------------
(* All that a cut shows is of one moment between two commits: never live content, nor half a commit. *)
NoReadSkewWithinCut == \A t \in Transactions : \A f \in WasRead(t) : read[t][f] = then[t][f]

(* Only a foreign edit can take a file from an open cut. *)
PinAlwaysRetained == \A t \in Transactions : state[t] = "open" => \A f \in Files \ edited[t] : Shows(t, f) # None

(* Each commit could have run whole at its moment. *)
NoWriteSkew == ~skewed
=============================================================================
