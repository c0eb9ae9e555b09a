------------------------------- MODULE Trace -------------------------------
(* Is a recorded run of a real mount a behaviour of Guard? `Recorded` is written by scripts/check-specs. It has when *)
(* each call began and ended, with what its caller got, and the journal and the file as they were at the end.        *)
(* Each call must take effect, as a step of Guard with that very outcome, between its two events.                    *)
EXTENDS Guard, Recorded, TLC

VARIABLES
    done,    \* How many events are matched.
    pending  \* For each caller, its call that has not taken effect yet.

Callers == Agents \cup {"world"}
Nothing == [call |-> "nothing"]
Becomes(who, call) == pending' = [pending EXCEPT ![who] = call]

Step(a, call) ==
    CASE call.call = "read" -> Look(a) /\ (call.outcome = "ok" => disk = call.content)
      [] call.call = "glance" -> Glance(a)
      [] call.call = "open" -> Open(a)
      [] call.call = "close" -> Close(a, call.content, call.keeps)
      [] call.call = "rename" -> Rename(a, call.content, call.keeps)
      [] call.call = "die" -> Release(a)
      [] call.call = "edit" -> ForeignEdit(call.content)
      [] call.call = "kill" -> Crash
      [] call.call = "mount" -> Mount

Effect(a) ==
    LET call == pending[a] IN
    /\ call # Nothing /\ Becomes(a, Nothing) /\ UNCHANGED done
    /\ CASE call.outcome = "ok" -> Step(a, call) \/ (call.call = "die" /\ grant[a] = "none" /\ UNCHANGED vars)
         [] call.outcome = "cut off" -> Step(a, call) \/ (step = "dead" /\ UNCHANGED vars)
         [] call.outcome = "EAGAIN" -> call.call \in {"open", "rename"} /\ IsRefused(a, call.keeps) /\ UNCHANGED vars
         [] call.outcome = "ESTALE" -> call.call = "close" /\ RefuseClose(a, call.keeps)
         [] OTHER -> FALSE

IsAnswered(event) ==
    /\ pending[event.who] = Nothing
    /\ event.call \in {"close", "rename"} /\ event.outcome = "ok" =>
        \E n \in 1..acknowledged.number : journal[n].content = event.content

(* Putting off an event never helps, so steps of Guard are guessed only when the next event needs one. *)
IsDue == done < Len(Events) /\ (Events[done + 1].begins \/ IsAnswered(Events[done + 1]))
Event ==
    /\ done' = done + 1 /\ UNCHANGED vars
    /\ LET event == Events[done + 1] IN IF event.begins THEN Becomes(event.who, event) ELSE UNCHANGED pending

Finish ==
    /\ done = Len(Events) /\ done' = done + 1 /\ UNCHANGED <<vars, pending>>
    /\ journal = FinalJournal /\ disk = FinalDisk

Guess ==
    \/ \E a \in Callers : Effect(a)
    \/ UNCHANGED <<done, pending>> /\ (Unprompted \/ \E a \in Agents : grant[a] = "closed" /\ Release(a))

TraceInit == Init /\ done = 0 /\ pending = [who \in Callers |-> Nothing] /\ TLCSet(0, 0)
TraceNext == IF IsDue THEN Event ELSE Guess \/ Finish
TraceSpec == TraceInit /\ [][TraceNext]_<<vars, done, pending>>

(* Drops the guesses that the journal contradicts, and reports each new furthest point. *)
Plausible ==
    /\ applied => Len(journal) <= Len(FinalJournal) /\ Last = FinalJournal[Len(journal)]
    /\ done > TLCGet(0) => TLCSet(0, done) /\ PrintT(<<"matched", done>>)
=============================================================================
