-------------------------------- MODULE Hosts --------------------------------
(* One file on several hosts, with an agent on each. The database has the log. A host commits locally, pushes its    *)
(* outbox, and acknowledges a save when it meets it in the log. No step has to follow soon on another, so that       *)
(* notifications are late or lost, and a host is cut off, for any length of time. A lease may lapse at any moment.   *)
EXTENDS Naturals, Sequences, TLC

CONSTANTS Hosts, Writes, Lapses

VARIABLES
    log, asks, term, lapsed,          \* The database.
    sent,                             \* Each host's last push, which may run at any later time, again, or never.
    disk, position, outbox, drafts,   \* Each host's files and state, which outlive its daemon.
    view, grant,                      \* Its agent's view, and its daemon's memory of a grant.
    made, acknowledged, fenced        \* Only for the properties.
database == <<log, asks, term, lapsed>>
local == <<disk, position, outbox, drafts>>
truth == <<made, acknowledged, fenced>>
vars == <<database, sent, local, view, grant, truth>>

Each(value) == [h \in Hosts |-> value]
NoGrant == [state |-> "none", term |-> 0, length |-> 0]
NoPush == [items |-> <<>>, position |-> 0]
Contents(items) == {items[n].content : n \in DOMAIN items}
Without(h) == SelectSeq(asks, LAMBDA other : other # h)

Init ==
    /\ log = <<[content |-> 0, base |-> 0, term |-> 0]>> /\ asks = <<>> /\ term = Each(1) /\ lapsed = {}
    /\ sent = Each(NoPush) /\ disk = Each(0) /\ position = Each(1) /\ outbox = Each(<<>>) /\ drafts = {}
    /\ view = Each(0) /\ grant = Each(NoGrant) /\ made = {} /\ acknowledged = {} /\ fenced = FALSE

Present(h) == IF outbox[h] = <<>> THEN log[position[h]].content ELSE outbox[h][Len(outbox[h])].content
Looked(h) == disk[h] = Present(h)
Fresh == CHOOSE content \in 1..Writes + 1 : content \notin made /\ \A other \in made : other < content
Queues(h, content, its) == outbox' = [outbox EXCEPT ![h] = Append(@, [content |-> content, base |-> Present(h), term |-> its])]

Read(h) == Looked(h) /\ view' = [view EXCEPT ![h] = disk[h]] /\ UNCHANGED <<database, sent, local, grant, truth>>

(* The lease. Others pass over a lapsed host's ask, and it comes back with a new term. *)
Lapse(h) ==
    /\ lapsed = {} /\ \A g \in Hosts : term[g] <= Lapses
    /\ lapsed' = {h} /\ UNCHANGED <<log, asks, term, sent, local, view, grant, truth>>
Return(h) ==
    /\ h \in lapsed /\ lapsed' = lapsed \ {h} /\ term' = [term EXCEPT ![h] = @ + 1] /\ asks' = Without(h)
    /\ UNCHANGED <<log, sent, local, view, grant, truth>>

(* An open: the database grants it, the host catches up with the log as of that answer, and then the rules judge. *)
Grant(h) ==
    /\ grant[h] = NoGrant /\ h \notin lapsed /\ \A n \in DOMAIN asks : asks[n] \in lapsed
    /\ asks' = Append(asks, h)
    /\ grant' = [grant EXCEPT ![h] = [state |-> "granted", term |-> term[h], length |-> Len(log)]]
    /\ UNCHANGED <<log, term, lapsed, sent, local, view, truth>>
Open(h) ==
    /\ grant[h].state = "granted" /\ position[h] >= grant[h].length /\ Looked(h) /\ view[h] = Present(h)
    /\ grant' = [grant EXCEPT ![h].state = "open"] /\ UNCHANGED <<database, sent, local, view, truth>>
Close(h) ==
    /\ grant[h].state = "open" /\ Looked(h) /\ view[h] = Present(h) /\ Fresh <= Writes
    /\ Queues(h, Fresh, grant[h].term) /\ disk' = [disk EXCEPT ![h] = Fresh] /\ view' = [view EXCEPT ![h] = Fresh]
    /\ made' = made \cup {Fresh} /\ grant' = [grant EXCEPT ![h].state = "closed"]
    /\ UNCHANGED <<database, sent, position, drafts, acknowledged, fenced>>
(* The call has ended, or the daemon has died. *)
Drop(h) ==
    /\ grant[h] # NoGrant /\ grant' = [grant EXCEPT ![h] = NoGrant] /\ asks' = Without(h)
    /\ UNCHANGED <<log, term, lapsed, sent, local, view, truth>>

(* A foreign edit has no grant, and no term. *)
ForeignEdit(h) ==
    /\ Looked(h) /\ Fresh <= Writes /\ disk' = [disk EXCEPT ![h] = Fresh] /\ made' = made \cup {Fresh}
    /\ UNCHANGED <<database, sent, position, outbox, drafts, view, grant, acknowledged, fenced>>
Notice(h) ==
    ~Looked(h) /\ Queues(h, disk[h], 0) /\ UNCHANGED <<database, sent, disk, position, drafts, view, grant, truth>>

Send(h) ==
    /\ outbox[h] # <<>> /\ sent' = [sent EXCEPT ![h] = [items |-> outbox[h], position |-> position[h]]]
    /\ UNCHANGED <<database, local, view, grant, truth>>
(* One transaction, which appends the items up to the first that is fenced. *)
Push(h) ==
    /\ h \notin lapsed /\ sent[h].position = Len(log)
    /\ \E count \in DOMAIN sent[h].items :
        /\ \A n \in 1..count : sent[h].items[n].term \in {0, term[h]}
        /\ log' = log \o SubSeq(sent[h].items, 1, count)
        /\ fenced' = (fenced \/ \E n \in 1..count : sent[h].items[n].term \in 1..term[h] - 1)
    /\ UNCHANGED <<asks, term, lapsed, sent, local, view, grant, made, acknowledged>>

(* The outbox, and any bytes that the host has not seen, become drafts. *)
TakesBack(h, content) ==
    /\ drafts' = drafts \cup Contents(outbox[h]) \cup (IF Looked(h) THEN {} ELSE {disk[h]})
    /\ outbox' = [outbox EXCEPT ![h] = <<>>] /\ disk' = [disk EXCEPT ![h] = content]
Follow(h) ==
    /\ position[h] < Len(log) /\ position' = [position EXCEPT ![h] = @ + 1]
    /\ LET entry == log[position[h] + 1] IN
        IF entry.content \in Contents(outbox[h])
        THEN /\ outbox' = [outbox EXCEPT ![h] = Tail(@)] /\ acknowledged' = acknowledged \cup {entry.content}
             /\ UNCHANGED <<disk, drafts>>
        ELSE TakesBack(h, entry.content) /\ UNCHANGED acknowledged
    /\ UNCHANGED <<database, sent, view, grant, made, fenced>>
(* It is fenced, or no verdict has come in time. Its push may still run. *)
GiveUp(h) ==
    /\ outbox[h] # <<>> /\ outbox[h][1].term # 0 /\ TakesBack(h, log[position[h]].content)
    /\ UNCHANGED <<database, sent, position, view, grant, truth>>

Next == \E h \in Hosts :
    \/ Read(h) \/ Lapse(h) \/ Return(h) \/ Grant(h) \/ Open(h) \/ Close(h) \/ Drop(h)
    \/ ForeignEdit(h) \/ Notice(h) \/ Send(h) \/ Push(h) \/ Follow(h) \/ GiveUp(h)
Spec == Init /\ [][Next]_vars
Alike == Permutations(Hosts)

-----------------------------------------------------------------------------
SingleWriter == \A g, h \in Hosts \ lapsed : grant[g].term = term[g] /\ grant[h].term = term[h] => g = h

NoLostUpdate == \A n \in 2..Len(log) : log[n].base = log[n - 1].content

(* A stale open is refused, whether or not the notification has arrived. *)
NoStaleOpen == \A h \in Hosts : grant[h].state = "open" => \A n \in 1..grant[h].length - 1 : log[n].content # view[h]

NoStaleApply == ~fenced

AcknowledgedIsInLog == acknowledged \subseteq Contents(log)

NothingVanishes == made \subseteq Contents(log) \cup drafts \cup UNION {Contents(outbox[h]) \cup {disk[h]} : h \in Hosts}

(* A host with nothing to push holds the log's content at its position, or a foreign edit that it has yet to see. *)
HostsAgree == \A h \in Hosts : outbox[h] = <<>> => Looked(h) \/ disk[h] \notin Contents(log) \cup drafts
=============================================================================
