"""Every threshold that a verdict rests on, each with its reason.

Use them as `tuning.NAME`, so that a test can change one in one place. Limits that only affect speed or storage stay
beside their code.
"""

# Ownership (rules/ownership.py, text/blame.py)

UNCOMMITTED_SECONDS = 24 * 3600.0
"""How long a change is work outside a repository, where nothing commits it. Last week's files must be replaceable."""

OUT_OF_SIGHT_SECONDS = 30 * 60.0
"""A writer behind the mount or on another host counts as running for this long after a change; no process tells."""

MOST_VERSIONS = 1000
"""How far back a file's owners are traced. What is older and uncommitted is guarded as the person's."""

BLAME_BYTES = 32 << 20
"""How much of a file's earlier texts is compared. Beyond that, the authors of the rest own its changes together."""

BLAME_LINES = 20_000
"""The same, in lines that differ from one text to the next. It bounds the time where whole files are rewritten."""

BLAME_STEPS = 32
"""The same at a save, for how often the author has changed. Each costs a diff, and a look makes the rest needless."""

HEADER_BYTES = 1000
"""A file says within this many bytes that it is generated. Further down, those words are about something else."""

NEARBY_LINES = 3
"""A removed line that comes back this near is put back. A diff may place the same edit a few lines up or down."""

SAME_LINE_SHARE = 0.5
"""A new line that shares more of its words with one that was removed at that place is an edit of that line, unless it
is more like a line that the save itself replaces."""

REWORDED_LINES = 50
"""How many lines of one hunk are compared so, which keeps the work linear."""

# Saves in several steps (rules/staleness.py, rules/knowledge.py)

RETRY_SECONDS = 1.0
"""A read and a new save this soon after a refusal come from a retry loop. A model or a person takes longer."""

JUST_REMOVED_SECONDS = 2.0
"""A file that is made again this soon after its removal is being saved: many editors remove or rename the old one."""

SECOND_BUFFER_SECONDS = 2.0
"""Two reads this close may be two calls at once, each with a buffer. The second saves within this of the first."""

# Open handles (rules/grants.py)

WAIT_SECONDS = 1.0
"""The longest wait of an open (twice that between a reader and a writer), and the age at which a handle counts as a
stream that nobody waits for. Saves are shorter, and a log that stays open must not block its readers."""

RELEASE_SECONDS = 0.05
"""The longest wait of a call that holds kernel locks. The grant's holder may need those locks to finish."""

STAGED_SECONDS = WAIT_SECONDS
"""A save that is still open after this is a stream if another handle has the file open, as `tail -f` does."""

LAST_FLUSH_SECONDS = 0.25
"""How long a close waits to learn if its opener can still write. After that the save may go on, and is not whole."""

INHERITED_HANDLE_SECONDS = 1.0
"""How long the close of an invalid save looks for a process that has inherited its handle. After that it is refused."""

ABOUT_TO_READ_SECONDS = 0.005
"""A handle whose agent has just asked for the attributes is about to read, so another's read sets its view too."""

# Views (rules/views.py, view_updates.py, view_history.py)

REAL_LOOK_SECONDS = 2.0
"""A read counts as seen once it is this old. Edit tools read a file just before they save, and show that to nobody."""

TOOL_READ_SECONDS = 0.3
"""A known agent that saves a file this soon after its own read has had a glance. No model answers in that time."""

POLL_SECONDS = 1.0
"""Reads less than this apart are polling, as for a live diff. They do not count as seen, however long they go on."""

COPY_SECONDS = 2.0
"""An editor that is refused a rename copies the file instead. Its read within this time refreshes no view."""

PASSED_UP_SECONDS = 24 * 3600.0
"""How long a parent keeps the view of a child that has ended. Last week's `cat` must not make a shell stale."""

TEMPORARY_SECONDS = 600.0
"""How long the view of a file lasts that its holder made and removed. Temporary names would fill the memory."""

OLDER_VERSIONS = 4
"""How many earlier versions a view remembers for the old-buffer check. Each costs a comparison at a save."""

BULK_FILES = 1000
"""A program with more views, such as a formatter, has not shown its parent the files that it wrote."""

MOST_VIEWS = 64_000
"""Bounds one agent's memory. Past it the oldest views go, and the agent must read those files again if they change."""

STANDING_REFUSALS = 10_000
"""Bounds the refusals that one agent has not yet answered with a read. Past it the oldest goes."""

GIT_WARNINGS = 100_000
"""Bounds what agents are remembered to have been warned of by git. Past it, each warning may come once more."""

FILES_IN_MEMORY = 25_000
"""With more files in memory, the views that only checkouts and other bulk writes made are dropped."""

# Agents and searches (rules/agents.py, rules/attention.py)

SCAN_FILES = 20
"""A process that reads more files is a scan, like `grep -r` or a build. Its parent has not seen what it read."""

PAUSE_SECONDS = 0.25
"""More than `SCAN_FILES` reads with no such pause between them are a search. A model takes longer to choose a file."""

ENDED_ANCESTORS = 32
"""How many ended ancestors in a row an agent keeps. A script that starts its own successor would add them for ever."""

# Authors (rules/model.py, state/journal.py)

MOST_AUTHORS = 8
"""How many of its latest authors a version names. Each append adds one, and every journal entry stores them all."""

MOST_APPENDERS = 512
"""With this many agents in a run of appends, those that have ended are counted as their heirs, to bound the memory."""

# Conversations (rules/conversations.py)

ABANDONED_SECONDS = 10.0
"""A conversation's next tool call closes its calls that are older. No hook reports a call that a person declined."""

MOST_CONVERSATIONS = 200
"""Bounds the conversations of one process, since no hook need report their end. The least recently used one ends."""

RESUMABLE_CONVERSATIONS = 500
"""Bounds those whose process has ended, since nothing tells that one is over. The earliest is forgotten."""

MOST_CALLS = 100
"""Bounds the open tool calls of one process. The oldest is closed."""

COMMAND_WORDS = 200
"""How many words of a tool call's command are compared with a new process's. A here-document may have thousands."""

# Claims (rules/claims.py)

CLAIM_LEASE_SECONDS = 600.0
"""A claim's default lease. It outlasts a model's long turn, and frees the paths of an agent that hangs."""

RECLAIM_REMEMBERED_SECONDS = 24 * 3600.0
"""How long a lost claim fences a former holder that still runs. It may wake up late, and believe that it holds it."""

# The old-buffer check (rules/old_buffer.py). "Their change" leads from an older version to the present one.

UNDONE_SHARE = 0.3
"""A save undoes their change above this: the share of removed runs put back, times the share of added runs taken out.
An edit of their lines takes runs out, but seldom puts the old ones back."""

ONE_SIDED_SHARE = 0.85
"""The same, for a change that only added runs or only removed them. It is higher, since there is half the evidence."""

REWORDED_SHARE = 0.3
"""A line that keeps this share of their words is an edit of their line, so its writer has seen that."""

RESEMBLING_SHARE = 0.4
"""A save that keeps less of the older version's bytes is a rewrite, and was not made from that version."""

STRAY_LINES = 2
"""A save that removes more lines besides theirs may have meant to remove theirs too."""

DOUBTFUL_VERSIONS = 64
"""How far back a save with no sure look is compared. The first line of another's that it keeps ends the search."""

LONG_LINE_BYTES = 200
"""A text whose mean line is longer, such as minified code, is also broken at spaces, commas and semicolons."""

RESUME_LINES = 32
"""How many last lines of an unfinished save are tried to find its place in the file. Each costs a search."""

SAMPLE_BYTES = 256 * 1024
"""Of a longer stretch with no equal part only the start is compared, which bounds the time that a save waits."""

# Git commands (rules/git_commands.py)

SETTLE_SECONDS = 10.0
"""How long an open waits while a git command is taken back. 2,000 small files take under a second."""

# Merging drafts (state/drafts.py)

SURE_ENDING_LINES = 3
"""A draft that dropped lines near its end counts as whole only if this many last lines match. Fewer may be chance."""
