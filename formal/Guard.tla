------------------------------- MODULE Guard -------------------------------
(* One guarded file on one host: looks and glances, saves in place and by rename, foreign edits, and the death of a  *)
(* writer or of the daemon between any two steps. A content is a number, and every write brings a new one. A save    *)
(* either keeps the changes of others that the file holds, or destroys them.                                         *)
EXTENDS Integers, Sequences, FiniteSets

CONSTANTS Agents, Glancers, Writes  \* Glancers are the agents that also glance. Each multiplies the states.

None == -1
Torn == -2

VARIABLES
    disk, journal, applied, saved,  \* What outlives the daemon: the file, its versions, the applied mark, stored views.
    present, view, grant,           \* The daemon's memory. An EXCLUSIVE grant is "staged", then "closed" until release.
    base, step, job,                \* What each stage began on; how far the commit under way is, and what it is.
    made, seen, acknowledged, lost  \* Only for the properties: the contents so far, who was shown which, and more.
stored == <<journal, applied, saved>>
memory == <<present, view, grant, base>>
truth == <<made, seen, acknowledged, lost>>
vars == <<disk, stored, memory, step, job, truth>>

Last == journal[Len(journal)]
Version(content, agent, keeps) == [number |-> present.number + 1, content |-> content, by |-> agent, keeps |-> keeps]
View(content, isLook) == [content |-> content, isLook |-> isLook]
NoView == View(None, FALSE)
Each(value) == [a \in Agents |-> value]
NoJob == [version |-> [number |-> 0, content |-> None, by |-> "nobody", keeps |-> FALSE], inPlace |-> FALSE]

Init ==
    /\ disk = 0 /\ present = [number |-> 1, content |-> 0, by |-> "creator", keeps |-> FALSE]
    /\ journal = <<present>> /\ applied = TRUE /\ acknowledged = present
    /\ view = Each(NoView) /\ saved = Each(NoView) /\ grant = Each("none") /\ base = Each(None) /\ seen = Each({})
    /\ step = "idle" /\ job = NoJob /\ made = 0 /\ lost = FALSE

(* Every call hashes the file first. If that differs, `Notice` runs before the call goes on. *)
Looked == step = "idle" /\ disk = present.content
Notice ==
    /\ step = "idle" /\ disk # present.content
    /\ present' = Version(disk, "foreign", FALSE) /\ journal' = Append(journal, present') /\ saved' = view
    /\ UNCHANGED <<disk, applied, view, grant, base, step, job, truth>>

Busy(a) == \E b \in Agents \ {a} : grant[b] # "none"
Current(a) == IF view[a] = NoView THEN present.by = a ELSE view[a].content = present.content
MayReplace(a) == Looked /\ grant[a] # "staged" /\ ~Busy(a) /\ Current(a)
Knows(a) == view[a].isLook \/ (present.by = a /\ ~present.keeps)
BytesPass(a, keeps) == keeps \/ Knows(a)
BytesMayFail(a, keeps) == ~keeps /\ ~view[a].isLook
IsRefused(a, keeps) ==  \* EAGAIN, which changes nothing.
    (step = "idle" /\ Busy(a)) \/ (Looked /\ (~Current(a) \/ BytesMayFail(a, keeps)))

(* Both make a view fresh. A look shows the file to the agent. In a glance, such as a test run, a command opens it. *)
Read(a, isLook) ==
    /\ Looked /\ \A b \in Agents : grant[b] # "staged"
    /\ view' = [view EXCEPT ![a] = View(present.content, isLook \/ @ = View(present.content, TRUE))]
    /\ UNCHANGED <<disk, stored, present, grant, base, step, job, made, acknowledged, lost>>
Look(a) == Read(a, TRUE) /\ seen' = [seen EXCEPT ![a] = {disk}]
Glance(a) == Read(a, FALSE) /\ UNCHANGED seen

SetGrant(a, state, content) ==
    /\ step = "idle" /\ grant' = [grant EXCEPT ![a] = state] /\ base' = [base EXCEPT ![a] = content]
    /\ UNCHANGED <<disk, stored, present, view, step, job, truth>>
Open(a) == MayReplace(a) /\ SetGrant(a, "staged", present.content)
Release(a) == grant[a] # "none" /\ SetGrant(a, "none", None)  \* Of a stage: its writer was killed.
RefuseClose(a, keeps) ==  \* ESTALE
    Looked /\ grant[a] = "staged" /\ (base[a] # present.content \/ BytesMayFail(a, keeps)) /\ Release(a)

(* A commit: the journal, with the views that it makes stale; the disk; memory and the mark; then the answer. *)
Journal(a, content, keeps, inPlace) ==
    /\ BytesPass(a, keeps)
    /\ job' = [version |-> Version(content, a, keeps), inPlace |-> inPlace] /\ step' = "write"
    /\ journal' = Append(journal, job'.version) /\ applied' = FALSE /\ saved' = [view EXCEPT ![a] = saved[a]]
    /\ made' = made + 1 /\ seen' = [seen EXCEPT ![a] = IF keeps /\ disk \notin @ THEN {} ELSE (@ \cap {disk}) \cup {content}]
    /\ UNCHANGED <<disk, memory, acknowledged, lost>>
Close(a, content, keeps) ==
    Looked /\ grant[a] = "staged" /\ base[a] = present.content /\ Journal(a, content, keeps, TRUE)
Rename(a, content, keeps) == MayReplace(a) /\ Journal(a, content, keeps, FALSE)

(* The last version in the journal goes to the disk. What it keeps is in the one before. *)
Buries == disk \notin seen[Last.by] \cup {Torn} /\ ~(Last.keeps /\ disk = journal[Len(journal) - 1].content)
Write ==
    /\ step = "write"
    /\ disk' = IF job.inPlace /\ disk # Torn THEN Torn ELSE job.version.content
    /\ step' = IF disk' = Torn THEN "write" ELSE "accept"
    /\ lost' = (lost \/ Buries)
    /\ UNCHANGED <<stored, memory, job, made, seen, acknowledged>>
Accept ==
    /\ step = "accept" /\ step' = "idle" /\ job' = NoJob
    /\ present' = job.version /\ applied' = TRUE /\ acknowledged' = job.version
    /\ LET a == job.version.by IN
        /\ view' = [view EXCEPT ![a] = View(job.version.content, @.isLook)]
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
    /\ present' = NoJob.version /\ view' = Each(NoView) /\ grant' = Each("none") /\ base' = Each(None)
    /\ UNCHANGED <<disk, stored, truth>>

(* The next mount completes a torn file, withdraws a commit that never reached the disk, and leaves all else alone. *)
Recover ==
    /\ step = "dead" /\ ~applied /\ applied' = TRUE
    /\ disk' = IF disk = Torn THEN Last.content ELSE disk
    /\ journal' = IF disk = journal[Len(journal) - 1].content THEN SubSeq(journal, 1, Len(journal) - 1) ELSE journal
    /\ lost' = (lost \/ (disk' # disk /\ Buries))
    /\ UNCHANGED <<saved, memory, step, job, made, seen, acknowledged>>
Mount ==
    /\ step = "dead" /\ applied /\ step' = "idle" /\ present' = Last
    /\ view' = [a \in Agents |->
        IF Last.by = a /\ saved[a].content \notin {None, Last.content} THEN View(Last.content, FALSE) ELSE saved[a]]
    /\ UNCHANGED <<disk, stored, grant, base, job, truth>>

Unprompted == Notice \/ Write \/ Accept \/ SaveViews \/ Recover
Next ==
    \/ Unprompted \/ Crash \/ Mount
    \/ \E a \in Agents : Look(a) \/ Open(a) \/ Release(a)  \* A refusal at `close` is a release too.
    \/ made < Writes /\ ForeignEdit(made + 1)
    \/ made < Writes /\ \E a \in Agents : Close(a, made + 1, FALSE) \/ Rename(a, made + 1, FALSE)
    \/ \E a \in Glancers : Glance(a) \/ (made < Writes /\ ~Knows(a) /\ Rename(a, made + 1, TRUE))
Spec == Init /\ [][Next]_vars

(* No content comes back, and no step reads further back than two versions. TLC takes states for one that differ *)
(* only in older versions, or in which of those a stale view is of.                                              *)
Recent == SubSeq(journal, IF applied THEN Len(journal) ELSE Len(journal) - 1, Len(journal))
Live == {None, disk, present.content} \cup {Recent[n].content : n \in DOMAIN Recent}
Blurred(views) == [a \in Agents |-> IF views[a].content \in Live THEN views[a] ELSE View(Torn, FALSE)]
Essence == <<
    disk, Len(journal), Recent, applied, Blurred(saved), present, Blurred(view), grant, base, step, job,
    made, [a \in Agents |-> seen[a] \cap (Live \cup {Torn})], acknowledged, lost
>>

-----------------------------------------------------------------------------
SingleWriter == Cardinality({a \in Agents : grant[a] # "none" \/ job.version.by = a}) <= 1

MonotonicVersion ==
    /\ Len(journal) > 1 => Last.number > journal[Len(journal) - 1].number
    /\ step # "dead" => present.number >= acknowledged.number

(* You can only destroy what you have seen, and a glance shows nothing. *)
NoLostUpdate == ~lost

NoLostSave == Len(journal) >= acknowledged.number /\ journal[acknowledged.number] = acknowledged

NoTornRead == \A a \in Agents : Torn \notin seen[a]
=============================================================================
