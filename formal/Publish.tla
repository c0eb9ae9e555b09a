------------------------------ MODULE Publish ------------------------------
(* One commit of several files by the daemon: a transaction, an atomic publish, a restore or an undo. The mount is   *)
(* served between its steps. A foreign edit, a disk error or the daemon's death may come between any two of them.    *)
EXTENDS Naturals, FiniteSets

CONSTANT Files

VARIABLES
    disk,       \* Each file is "old", "torn", "new" or "foreign".
    journal,    \* The commit is "absent", "unapplied" or "applied".
    step, todo, \* What the daemon is doing, and the files that it has yet to do it to.
    writing,    \* The file that it is writing, with the side that it is to get; or nothing.
    barrier,    \* Calls on these files wait.
    edited, read  \* Only for the properties: the files with a foreign edit, and the worst that a reader has met.
vars == <<disk, journal, step, todo, writing, barrier, edited, read>>

Init ==
    /\ disk = [f \in Files |-> "old"] /\ journal = "absent" /\ step = "check" /\ todo = Files /\ barrier = {}
    /\ writing = <<>> /\ edited = {} /\ read = "old"

Go(next, files) == step' = next /\ todo' = files
End(outcome) == Go("serve", {}) /\ journal' = outcome /\ barrier' = {} /\ UNCHANGED <<disk, writing>>
Only(next, files) == Go(next, files) /\ UNCHANGED <<disk, journal, writing, barrier>>

(* A write in place takes two steps. Before the first, the daemon makes sure that nobody else has been at the file. *)
Untouched(f) == disk[f] # "foreign"
Put(f, side) ==
    /\ writing' = <<f, side>> /\ disk' = [disk EXCEPT ![f] = "torn"]
    /\ Go(step, todo \ {f}) /\ UNCHANGED <<journal, barrier>>
Finish ==
    /\ writing # <<>> /\ writing' = <<>> /\ disk' = [disk EXCEPT ![writing[1]] = writing[2]]
    /\ UNCHANGED <<journal, step, todo, barrier>>
Skip(f) == Only(step, todo \ {f})

Check ==
    /\ step = "check"
    /\ \/ \E f \in todo :
            IF disk[f] # "old" THEN End("absent")
            ELSE Go(step, todo \ {f}) /\ barrier' = barrier \cup {f} /\ UNCHANGED <<disk, journal, writing>>
       \/ todo = {} /\ journal' = "unapplied" /\ Go("place", Files) /\ UNCHANGED <<disk, writing, barrier>>

Place == step = "place" /\ IF todo = {} THEN End("applied") ELSE \E f \in todo : Untouched(f) /\ Put(f, "new")

(* A file has changed since the check, or the disk fails, perhaps in the middle of a write. *)
Fail == step = "place" /\ Go("take back", Files \ todo) /\ writing' = <<>> /\ UNCHANGED <<disk, journal, barrier>>
TakeBack ==
    /\ step = "take back"
    /\ IF todo = {} THEN End("absent") ELSE \E f \in todo : IF Untouched(f) THEN Put(f, "old") ELSE Skip(f)

Crash == step # "dead" /\ Go("dead", {}) /\ writing' = <<>> /\ barrier' = {} /\ UNCHANGED <<disk, journal>>

(* Before it mounts, the next daemon withdraws a commit that has left no trace, and completes any other. *)
Recover ==
    /\ step = "dead"
    /\ IF journal # "unapplied" THEN End(journal)
       ELSE IF \A f \in Files : disk[f] = "old" THEN End("absent")
       ELSE Only("complete", {f \in Files : disk[f] \in {"old", "torn"}})
Complete ==
    /\ step = "complete"
    /\ IF todo = {} THEN End("applied") ELSE \E f \in todo : IF Untouched(f) THEN Put(f, "new") ELSE Skip(f)

(* ASSUMPTION: no foreign edit falls between the last look at a file and the end of the write that follows it. *)
OutsideWindow(f) == IF writing = <<>> THEN TRUE ELSE writing[1] # f
ForeignEdit(f) ==
    /\ OutsideWindow(f) /\ disk' = [disk EXCEPT ![f] = "foreign"] /\ edited' = edited \cup {f}
    /\ UNCHANGED <<journal, step, todo, writing, barrier, read>>

Read(f) ==
    /\ step \notin {"dead", "complete"} /\ f \notin barrier /\ Untouched(f) /\ read # "mixed"
    /\ read' = IF disk[f] = "torn" \/ (read = "new" /\ disk[f] = "old") THEN "mixed" ELSE disk[f]
    /\ UNCHANGED <<disk, journal, step, todo, writing, barrier, edited>>

Daemon == Finish \/ Fail \/ Crash \/ (writing = <<>> /\ (Check \/ Place \/ TakeBack \/ Recover \/ Complete))
Spec == Init /\ [][(Daemon /\ UNCHANGED <<edited, read>>) \/ \E f \in Files : ForeignEdit(f) \/ Read(f)]_vars

-----------------------------------------------------------------------------
(* On the disk, and as the journal has it. A foreign edit counts as made after the commit. *)
NoPartialPublish ==
    step = "serve" => \A f \in Files \ edited : disk[f] = IF journal = "applied" THEN "new" ELSE "old"

(* No reader of the mount sees a new member and then an old one, or half of one. *)
NoMixedRead == read # "mixed"

NoBuriedForeignEdit == \A f \in edited : disk[f] = "foreign"
=============================================================================
