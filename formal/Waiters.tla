------------------------------- MODULE Waiters -------------------------------
(* The queue for claims. An agent asks for several paths at once, and may ask for more while it holds some. *)
EXTENDS Naturals, Sequences

CONSTANTS Agents, Paths

VARIABLES held, wish, queue, served
vars == <<held, wish, queue, served>>

Init == held = [a \in Agents |-> {}] /\ wish = [a \in Agents |-> {}] /\ queue = <<>> /\ served = TRUE

(* <<a, b>> says that a waits for b. *)
ForHolders == {pair \in Agents \X Agents : pair[1] # pair[2] /\ wish[pair[1]] \cap held[pair[2]] # {}}

RECURSIVE Closure(_, _)
Closure(some, waits) ==
    LET more == some \cup {a \in Agents : \E b \in some : <<a, b>> \in waits}
    IN IF more = some THEN some ELSE Closure(more, waits)
WaitingFor(b, waits) == Closure({a \in Agents : <<a, b>> \in waits}, waits)

(* Each also waits for the earlier waiters that it overlaps, but for those that wait for it anyway. *)
RECURSIVE Waits(_)
Waits(count) ==
    IF count = 0 THEN ForHolders
    ELSE LET waits == Waits(count - 1)
             a == queue[count]
             ahead == {queue[n] : n \in 1..count - 1} \ WaitingFor(a, waits)
         IN waits \cup {<<a, b>> : b \in {b \in ahead : wish[a] \cap wish[b] # {}}}

OnCycle == {n \in DOMAIN queue : queue[n] \in WaitingFor(queue[n], ForHolders)}
Free == LET waits == Waits(Len(queue)) IN {n \in DOMAIN queue : \A b \in Agents : <<queue[n], b>> \notin waits}

Leaves(a) == wish' = [wish EXCEPT ![a] = {}] /\ queue' = SelectSeq(queue, LAMBDA b : b # a)
RefuseNewest == \E n \in OnCycle : (\A m \in OnCycle : m <= n) /\ Leaves(queue[n]) /\ UNCHANGED held
GrantFirst == \E n \in Free :
    (\A m \in Free : n <= m) /\ Leaves(queue[n]) /\ held' = [held EXCEPT ![queue[n]] = @ \cup wish[queue[n]]]

Ask(a, paths) == wish[a] = {} /\ wish' = [wish EXCEPT ![a] = paths] /\ queue' = Append(queue, a) /\ UNCHANGED held

(* It releases, it ends, or its lease lapses. *)
LetGo(a) == wish[a] = {} /\ held[a] # {} /\ held' = [held EXCEPT ![a] = {}] /\ UNCHANGED <<wish, queue>>

(* The queue is served after each event, before the next. *)
Serve ==
    IF OnCycle # {} THEN RefuseNewest /\ UNCHANGED served
    ELSE IF Free # {} THEN GrantFirst /\ UNCHANGED served
    ELSE served' = TRUE /\ UNCHANGED <<held, wish, queue>>
Event == served' = FALSE /\ \E a \in Agents : LetGo(a) \/ \E paths \in SUBSET Paths \ {{}} : Ask(a, paths)
Next == IF served THEN Event ELSE Serve

(* ASSUMPTION: no holder keeps its claim for ever, unless it is waiting for ever itself. *)
HoldersLetGo == \A a \in Agents : []<>(wish[a] = {}) => []<>(held[a] = {})
Spec == Init /\ [][Next]_vars /\ []<>served /\ HoldersLetGo

-----------------------------------------------------------------------------
NoPathHeldTwice == \A a, b \in Agents : a # b => held[a] \cap held[b] = {}

(* It gets its claim, or is told that it has closed a cycle. All agents are alike, so one stands for all. *)
WaiterIsServed == LET a == CHOOSE a \in Agents : TRUE IN []<>(wish[a] = {})
=============================================================================
