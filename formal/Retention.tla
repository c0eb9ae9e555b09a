------------------------------ MODULE Retention ------------------------------
(* Pruning goes on in slices while one file is read, saved, restored and put in a checkpoint. Any version that has   *)
(* been replaced may expire at once, and a content may come back. A foreign edit is journaled like a save.           *)
EXTENDS Naturals

CONSTANTS Agents, Contents

None == "none"

VARIABLES
    present, store,        \* The file's content, and those that the store has.
    view, saved,           \* Each agent's view, in memory and in the store.
    checkpoint, gathered,  \* What a checkpoint pins, and what the one being made has found in the store.
    step, pinned, doomed, mentioned
pruning == <<step, pinned, doomed>>
vars == <<present, store, view, saved, checkpoint, gathered, pruning, mentioned>>

Init ==
    /\ present \in Contents /\ store = {present} /\ view = [a \in Agents |-> None] /\ saved = view
    /\ checkpoint = {} /\ gathered = {} /\ step = "idle" /\ pinned = {} /\ doomed = {} /\ mentioned = {}

Of(views) == {views[a] : a \in Agents} \ {None}

Read(a) ==
    view' = [view EXCEPT ![a] = present] /\ UNCHANGED <<present, store, saved, checkpoint, gathered, pruning, mentioned>>
SaveViews == saved' = view /\ UNCHANGED <<present, store, view, checkpoint, gathered, pruning, mentioned>>

(* A save brings its bytes. A restore makes sure that the store has them, with nothing between that and the journal. *)
Commit(content) ==
    /\ present' = content /\ store' = store \cup {content} /\ saved' = view
    /\ mentioned' = IF step = "idle" THEN {} ELSE mentioned \cup {content}
    /\ UNCHANGED <<view, checkpoint, gathered, pruning>>

(* A checkpoint is made from a cut, which may show any content. Pruning and it take turns. *)
Gather(content) ==
    /\ step = "idle" /\ gathered = {} /\ gathered' = {content} /\ store' = store \cup {content}
    /\ UNCHANGED <<present, view, saved, checkpoint, pruning, mentioned>>
Keep ==
    /\ checkpoint' = gathered /\ gathered' = {}  \* With nothing gathered, it is dropped.
    /\ UNCHANGED <<present, store, view, saved, pruning, mentioned>>

(* It notes the pins in memory; surveys the store as it is at a later moment; and removes one content at a time. *)
Rest == step' = "idle" /\ pinned' = {} /\ doomed' = {} /\ mentioned' = {}
Prune ==
    /\ \/ /\ step = "idle" /\ gathered = {} /\ step' = "survey" /\ pinned' = {present} \cup Of(view)
          /\ UNCHANGED <<store, doomed, mentioned>>
       \/ /\ step = "survey" /\ step' = "remove" /\ doomed' = store \ (pinned \cup {present} \cup Of(saved) \cup checkpoint)
          /\ UNCHANGED <<store, pinned, mentioned>>
       \/ \E content \in doomed :
          /\ doomed' = doomed \ {content} /\ store' = IF content \in mentioned THEN store ELSE store \ {content}
          /\ UNCHANGED <<step, pinned, mentioned>>
       \/ step = "remove" /\ doomed = {} /\ Rest /\ UNCHANGED store
    /\ UNCHANGED <<present, view, saved, checkpoint, gathered>>

Restart == Rest /\ view' = saved /\ gathered' = {} /\ UNCHANGED <<present, store, saved, checkpoint>>

Next ==
    \/ SaveViews \/ Keep \/ Prune \/ Restart \/ \E a \in Agents : Read(a)
    \/ \E content \in Contents : Commit(content) \/ Gather(content)
Spec == Init /\ [][Next]_vars

-----------------------------------------------------------------------------
(* Whatever a reader can still ask for is there: the file, the base of a diff or a merge, a checkpoint's member. *)
NoCollectedRead == {present} \cup Of(view) \cup checkpoint \subseteq store
=============================================================================
