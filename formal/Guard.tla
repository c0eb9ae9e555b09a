------------------------------- MODULE Guard -------------------------------
(* One guarded file on one host: reads, saves in place and by rename, foreign edits, and the death of a writer or of *)
(* the daemon between any two steps. A content is a number, and every write brings a new one.                        *)
EXTENDS Integers, Sequences, FiniteSets

CONSTANTS Agents, Writes

None == -1
Torn == -2

VARIABLES
    disk, journal, applied, saved,  \* What outlives the daemon: the file, its versions, the applied mark, stored views.
    present, view, grant,           \* The daemon's memory. An EXCLUSIVE grant is "staged", then "closed" until release.
    base, step, job,                \* What each stage began on; how far the commit under way is, and what it is.
    made, seen, acknowledged, lost  \* Only for the properties: the contents so far, who has had which in hand, and more.
stored == <<journal, applied, saved>>
memory == <<present, view, grant, base>>
truth == <<made, seen, acknowledged, lost>>
vars == <<disk, stored, memory, step, job, truth>>

Last == journal[Len(journal)]
Version(content, agent) == [number |-> present.number + 1, content |-> content, by |-> agent]
Each(value) == [a \in Agents |-> value]
NoJob == [version |-> [number |-> 0, content |-> None, by |-> "nobody"], inPlace |-> FALSE]

Init ==
    /\ disk = 0 /\ present = [number |-> 1, content |-> 0, by |-> "creator"]
    /\ journal = <<present>> /\ applied = TRUE /\ acknowledged = present
    /\ view = Each(None) /\ saved = Each(None) /\ grant = Each("none") /\ base = Each(None) /\ seen = Each({})
    /\ step = "idle" /\ job = NoJob /\ made = 0 /\ lost = FALSE

(* Every call hashes the file first. If that differs, `Notice` runs before the call goes on. *)
Looked == step = "idle" /\ disk = present.content
Notice ==
    /\ step = "idle" /\ disk # present.content
    /\ present' = Version(disk, "foreign") /\ journal' = Append(journal, present') /\ saved' = view
    /\ UNCHANGED <<disk, applied, view, grant, base, step, job, truth>>

Busy(a) == \E b \in Agents \ {a} : grant[b] # "none"
Current(a) == IF view[a] = None THEN present.by = a ELSE view[a] = present.content
MayReplace(a) == Looked /\ grant[a] # "staged" /\ ~Busy(a) /\ Current(a)
IsRefused(a) == (step = "idle" /\ Busy(a)) \/ (Looked /\ ~Current(a))  \* EAGAIN, which changes nothing.

Read(a) ==
    /\ Looked /\ \A b \in Agents : grant[b] # "staged"
    /\ view' = [view EXCEPT ![a] = present.content] /\ seen' = [seen EXCEPT ![a] = @ \cup {disk}]
    /\ UNCHANGED <<disk, stored, present, grant, base, step, job, made, acknowledged, lost>>

SetGrant(a, state, content) ==
    /\ step = "idle" /\ grant' = [grant EXCEPT ![a] = state] /\ base' = [base EXCEPT ![a] = content]
    /\ UNCHANGED <<disk, stored, present, view, step, job, truth>>
Open(a) == MayReplace(a) /\ SetGrant(a, "staged", present.content)
Release(a) == grant[a] # "none" /\ SetGrant(a, "none", None)  \* Of a stage: its writer was killed.
RefuseClose(a) == Looked /\ grant[a] = "staged" /\ base[a] # present.content /\ Release(a)  \* ESTALE

(* A commit: the journal, with the views that it makes stale; the disk; memory and the mark; then the answer. *)
Journal(a, content, inPlace) ==
    /\ job' = [version |-> Version(content, a), inPlace |-> inPlace] /\ step' = "write"
    /\ journal' = Append(journal, job'.version) /\ applied' = FALSE /\ saved' = [view EXCEPT ![a] = saved[a]]
    /\ made' = made + 1 /\ seen' = [seen EXCEPT ![a] = @ \cup {content}]
    /\ UNCHANGED <<disk, memory, acknowledged, lost>>
Close(a, content) == Looked /\ grant[a] = "staged" /\ base[a] = present.content /\ Journal(a, content, TRUE)
Rename(a, content) == MayReplace(a) /\ Journal(a, content, FALSE)

Buries(a) == disk \notin seen[a] \cup {Torn}
Write ==
    /\ step = "write"
    /\ disk' = IF job.inPlace /\ disk # Torn THEN Torn ELSE job.version.content
    /\ step' = IF disk' = Torn THEN "write" ELSE "accept"
    /\ lost' = (lost \/ Buries(job.version.by))
    /\ UNCHANGED <<stored, memory, job, made, seen, acknowledged>>
Accept ==
    /\ step = "accept" /\ step' = "idle" /\ job' = NoJob
    /\ present' = job.version /\ applied' = TRUE /\ acknowledged' = job.version
    /\ LET a == job.version.by IN
        /\ view' = [view EXCEPT ![a] = job.version.content]
        /\ grant' = [grant EXCEPT ![a] = IF job.inPlace THEN "closed" ELSE @] /\ base' = [base EXCEPT ![a] = None]
    /\ UNCHANGED <<disk, journal, saved, made, seen, lost>>

SaveViews == step = "idle" /\ saved' = view /\ UNCHANGED <<disk, journal, applied, memory, step, job, truth>>

(* ASSUMPTION: no foreign edit falls between a commit's last hash and the end of its write. Nothing can lock it out. *)
OutsideWindow == step # "write"
ForeignEdit(content) ==
    /\ OutsideWindow /\ disk' = content /\ made' = made + 1
    /\ UNCHANGED <<stored, memory, step, job, seen, acknowledged, lost>>

Crash ==
    /\ step # "dead" /\ step' = "dead" /\ job' = NoJob
    /\ present' = NoJob.version /\ view' = Each(None) /\ grant' = Each("none") /\ base' = Each(None)
    /\ UNCHANGED <<disk, stored, truth>>

(* The next mount completes a torn file, withdraws a commit that never reached the disk, and leaves all else alone. *)
Recover ==
    /\ step = "dead" /\ ~applied /\ applied' = TRUE
    /\ disk' = IF disk = Torn THEN Last.content ELSE disk
    /\ journal' = IF disk = journal[Len(journal) - 1].content THEN SubSeq(journal, 1, Len(journal) - 1) ELSE journal
    /\ lost' = (lost \/ (disk' # disk /\ Buries(Last.by)))
    /\ UNCHANGED <<saved, memory, step, job, made, seen, acknowledged>>
Mount ==
    /\ step = "dead" /\ applied /\ step' = "idle" /\ present' = Last
    /\ view' = [a \in Agents |-> IF Last.by = a /\ saved[a] # None THEN Last.content ELSE saved[a]]
    /\ UNCHANGED <<disk, stored, grant, base, job, truth>>

Unprompted == Notice \/ Write \/ Accept \/ SaveViews \/ Recover
Next ==
    \/ Unprompted \/ Crash \/ Mount
    \/ \E a \in Agents : Read(a) \/ Open(a) \/ RefuseClose(a) \/ Release(a)
    \/ made < Writes /\ (ForeignEdit(made + 1) \/ \E a \in Agents : Close(a, made + 1) \/ Rename(a, made + 1))
Spec == Init /\ [][Next]_vars

-----------------------------------------------------------------------------
SingleWriter == Cardinality({a \in Agents : grant[a] # "none" \/ job.version.by = a}) <= 1

MonotonicVersion ==
    /\ Len(journal) > 1 => Last.number > journal[Len(journal) - 1].number
    /\ step # "dead" => present.number >= acknowledged.number

(* You can only destroy what you have seen. *)
NoLostUpdate == ~lost

NoLostSave == Len(journal) >= acknowledged.number /\ journal[acknowledged.number] = acknowledged

NoTornRead == \A a \in Agents : Torn \notin seen[a]
=============================================================================
