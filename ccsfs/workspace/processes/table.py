"""Finds the agent behind a request, and tells the coordinator when one has ended.

Each known process has a pidfd. Ends are collected before every question, so a parent's next step already has what its
last child read, and a known pid can never be a reused one.
"""

import contextlib
import functools
import os
import select
import time
from collections.abc import Callable

import trio
from msgspec import Struct, field

from ccsfs.base import options, retry
from ccsfs.base.linux import proc, syscalls
from ccsfs.workspace.processes import programs, roles
from ccsfs.workspace.processes.exports import Export
from ccsfs.workspace.processes.identity import FILE_TOOLS, Identity, identify, set_traits
from ccsfs.workspace.processes.outputs import Output, output_of
from ccsfs.workspace.settings import LiveSettings
from coordinator.rules.agents import GITS, SHELLS, Agent, Role
from coordinator.rules.model import LONG_AGO, File, Moment, Spec
from coordinator.state.contents import digest_of
from coordinator.state.coordinator import Coordinator
from coordinator.store.interface import Batch, StoreError
from coordinator.text.masking import mask_command

BOOT = "boot"
_COMMAND_CHARACTERS = 300
_MASKED_BYTES = 1000  # What shows a value to be secret may come after it.
_THREADS_REMEMBERED = 256
_PROC_DESCRIPTORS = 48
_STAT_BYTES = 1024
MOST_ALIASES = 10_000
_NO_OUTPUT = Output()


def _as_typed(arguments: list[bytes]) -> str:
    """Without secret values. Two long paths before each `ccsfs txn` would crowd its command out of every listing."""
    script = 2 if arguments[1:2] == [b"-E"] else 1  # pipx adds that option.
    is_ours = len(arguments) > script and b"python" in arguments[0] and arguments[script].endswith(b"/bin/ccsfs")
    line = b"\0".join([b"ccsfs", *arguments[script + 1 :]] if is_ours else arguments)[:_MASKED_BYTES]
    return mask_command(line.decode(errors="replace"))[:_COMMAND_CHARACTERS].replace("\0", " ")


class Process(Struct, eq=False):
    pid: int
    pidfd: int
    agent: Agent | None = None  # None for the daemon and its children, which pass unguarded.
    facts: proc.Facts | None = None
    comm: bytes = b""
    identity: Identity | None = None
    output: Output = _NO_OUTPUT
    export: Export | None = None  # Of a shell whose last command had a name that the shell has not.
    started_under: Export | None = None  # Of such a command.
    threads: set[int] = field(default_factory=set)
    aliases: dict[str, Agent] = field(default_factory=dict)  # The names that it acts under, the last used at the end.


def _was_killed(process: Process) -> bool:
    """/proc knows until its parent has waited for it, and from then on its pidfd does."""
    return bool(proc.fatal_signals(process.pid)) or os.WIFSIGNALED(syscalls.exit_status(process.pidfd) or 0)


class Processes:
    def __init__(self, coordinator: Coordinator, settings: LiveSettings, mountpoint: str) -> None:
        self._coordinator = coordinator
        self._settings = settings
        self._inside = mountpoint.rstrip("/") + "/"
        self._exits = select.epoll()
        self._by_pidfd: dict[int, Process] = {}
        self._by_thread: dict[int, Process] = {}
        self._proc_fds: dict[tuple[Process, str], int] = {}
        self._own_pid = os.getpid()
        self.on_end: Callable[[str, Callable[[], bool]], None] = lambda *_: None  # Its key; and was it killed?
        # The kernel gives pid 0 for a process outside the daemon's PID namespace.
        self._unknown = coordinator.agents.start(Agent("0:0", Role.PROGRAM, "unknown"), None)
        self._resume(coordinator.restored)

    def exits_fd(self) -> int:
        """Readable when there is something to `reap`."""
        return self._exits.fileno()

    def agent(self, thread: int, waiting: bool = True) -> Agent | None:
        """The agent whose thread is waiting in a request. Of one that runs on, what may block is read in a thread."""
        self.reap()
        process = self._by_thread.get(thread)
        try:
            if process and self._is_as_known(process, thread, waiting):
                return process.agent
            return self._identify(thread, waiting) if thread else self._unknown
        except (FileNotFoundError, ProcessLookupError):
            return self._unknown

    def alias(self, caller: Agent, name: str) -> Agent:
        """The agent that a running process is while it acts under `name`: like a child started with that name.

        It has views of its own, ends with the process, and has the process as its launcher.
        """
        process = self._process(caller.started.pid)
        if name == caller.name or process is None:
            return caller
        agent = process.aliases.pop(name, None)
        if agent is None:
            if len(process.aliases) >= MOST_ALIASES:
                oldest = process.aliases.pop(next(iter(process.aliases)))
                oldest.files_read = 0  # It is no scan: its name keeps all of its views.
                self._coordinator.end(oldest)
            agent = Agent(f"{caller.key}@{name}", Role.PROGRAM, name, caller.started, name)
            above = (self._process(ancestor.started.pid) for ancestor in caller.lineage())
            # A fork has in memory what its parent read under that name.
            elder = next((one.aliases[name] for one in above if one and name in one.aliases), None)
            self._coordinator.agents.start(agent, elder or caller)
        agent.launcher, agent.command, agent.is_top = caller, caller.command, True
        agent.forced, agent.reason, agent.spec = caller.forced, caller.reason, caller.spec
        process.aliases[name] = agent
        return agent

    def facts_of(self, agent: Agent) -> proc.Facts | None:
        process = self._process(agent.started.pid)
        return process.facts if process else None

    def signal_tree(self, top: Agent, number: int) -> None:
        """Signals the process and those of its descendants that are known, where the daemon may."""
        for process in self._by_pidfd.values():
            if process.agent and process.agent.descends_from(top):
                with contextlib.suppress(OSError):
                    syscalls.send_signal(process.pidfd, number)

    def stranger(self) -> Agent:
        """Stands for each process that cannot be told."""
        return self._unknown

    def known(self, thread: int) -> Agent | None:
        process = self._by_thread.get(thread)
        return process.agent if process else None

    def reap(self) -> None:
        if self._exits.poll(0, 1):
            ended = [self._by_pidfd[pidfd] for pidfd, _ in self._exits.poll(0, len(self._by_pidfd))]
            for process in ended:
                if process.agent:
                    self.on_end(process.agent.key, functools.partial(_was_killed, process))
                    if process.started_under:
                        process.started_under.end_command(process.agent, self._coordinator.views)
                self._release(process)
            self._end([agent for process in ended for agent in (*process.aliases.values(), process.agent) if agent])

    def drain_pipeline(self, agent: Agent, file: File) -> bool:
        """Passes up what earlier commands of a pipeline read, if they have closed their output but not yet ended."""
        drained = False
        for holder in list(file.views):
            shell = holder.parent.heir() if holder.parent and not holder.ended else None
            is_sibling = shell and shell.role in SHELLS and agent.descends_from(shell)
            if is_sibling and not agent.descends_from(holder) and proc.has_closed_output(holder.started.pid):
                self._coordinator.views.pass_up(holder)
                drained = True
        return drained

    def is_own_job(self, writer: Agent, remover: Agent) -> bool:
        """Is `writer` a background job of the remover's, or a tool's daemon?"""
        facts = self.facts_of(writer) if writer.parent is None else None
        return writer.is_job_beside(remover) or bool(facts and programs.names_of(facts)[0] in programs.DAEMONS)

    def take_jobs_view(self, remover: Agent, file: File) -> None:
        """What one's own job has written may be removed as if that job had ended."""
        job = file.version.authors[-1].heir() if file.version.authors else None
        if job and (view := file.views.get(job)) and self.is_own_job(job, remover):
            self._coordinator.views.offer(remover, file, view)

    def is_exiting(self, agent: Agent) -> bool:
        """A process gives up its memory before it closes its files."""
        process = self._process(agent.started.pid)
        return process is not None and (self._read(process, "statm") or b"").startswith(b"0 ")

    def _is_as_known(self, process: Process, thread: int, waiting: bool) -> bool:
        if process.facts is None:
            return False
        if thread != process.pid:
            return syscalls.has_thread(process.pid, thread)  # An exec would have ended it.
        if not waiting:
            return not process.facts.stat.forked and not self._runs_another_program(process)
        text = self._read(process, "stat")
        return text is None or proc.runs_the_same(text, process.facts.stat)

    def _runs_another_program(self, process: Process) -> bool:
        return self._read(process, "comm") not in (None, process.comm)

    def _read(self, process: Process, name: str) -> bytes | None:
        """Opening a file in /proc costs several times as much as reading it, so the latest stay open."""
        try:
            fd = self._proc_fds.get((process, name))
            if fd is None:
                if len(self._proc_fds) >= _PROC_DESCRIPTORS:
                    os.close(self._proc_fds.pop(next(iter(self._proc_fds))))
                # The `stat` of the whole process would add up the times of all its threads.
                path = f"/proc/{process.pid}/task/{process.pid}/{name}"
                fd = self._proc_fds[process, name] = os.open(path, os.O_RDONLY)
            return os.pread(fd, _STAT_BYTES, 0)
        except (FileNotFoundError, ProcessLookupError):
            return None

    def _identify(self, thread: int, waiting: bool) -> Agent | None:
        pid = thread if syscalls.has_thread(thread, thread) else proc.process_of(thread)
        process = self._process(pid)
        if process is None or not self._is_as_known(process, pid, waiting):
            lineage = self._facts_of_lineage(pid, waiting)
            if lineage and lineage[-1].stat.program == options.READING_SPEC:
                return None
            for facts, output in zip(lineage, self._outputs(lineage), strict=True):
                with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                    self._learn(facts, output)
            process = self._process(pid)
            if process is None:
                return self._unknown
        if thread != process.pid:
            if len(process.threads) >= _THREADS_REMEMBERED:
                self._forget_threads(process)
            process.threads.add(thread)
            self._by_thread[thread] = process
        return process.agent

    def _outputs(self, lineage: list[proc.Facts]) -> list[Output]:
        """This may raise `Retry`, so it comes before anything is learnt."""
        outputs: list[Output] = []
        parent = self._process(lineage[0].stat.parent) if lineage else None
        above, output = (parent.facts, parent.output) if parent else (None, _NO_OUTPUT)
        for facts in lineage:
            process = self._process(facts.pid)
            if process and process.output.target == facts.output:
                output = process.output
            else:
                is_new = facts.output != output.target
                in_shell = is_new and above is not None and roles.role_of(above, self._settings.current) in SHELLS
                output = output_of(facts, output, in_shell, self._inside)
            outputs.append(output)
            above = facts
        return outputs

    def _process(self, pid: int) -> Process | None:
        process = self._by_thread.get(pid)
        return process if process and process.pid == pid else None

    def _facts_of_lineage(self, newest: int, waiting: bool) -> list[proc.Facts]:
        """The process and those of its ancestors that are not known yet, oldest first."""
        # An exec takes the lock that guards `stat` only once the other threads are gone, the waiting one included.
        stat = proc.stat(newest) if waiting else None
        parent = self._process(stat.parent) if stat and stat.threads == 1 else None
        if stat and parent and parent.facts and not self._runs_another_program(parent):
            if not stat.forked:
                return [proc.facts(newest, stat)]
            if (stat.program, stat.layout) == (parent.facts.stat.program, parent.facts.stat.layout):
                return [parent.facts._replace(pid=newest, stat=stat, output=proc.link(newest, 1))]

        def is_known(pid: int) -> bool:
            process = self._process(pid)
            return pid == 0 or bool(process and process.facts and proc.read(f"/proc/{pid}/comm") == process.comm)

        def read_lineage() -> list[proc.Facts]:
            lineage: list[proc.Facts] = []
            pid = newest
            with contextlib.suppress(OSError):  # An ancestor has just ended, or is hidden.
                while not lineage or not is_known(pid):
                    lineage.append(proc.facts(pid, proc.stat(pid)))
                    pid = lineage[-1].stat.parent
            return lineage[::-1]

        return retry.answer(("lineage", newest), lambda: trio.to_thread.run_sync(read_lineage))

    def _learn(self, facts: proc.Facts, output: Output) -> None:
        process = self._process(facts.pid) or self._watch(facts.pid)
        was_restored = process.facts is None and process.agent is not None
        process.facts, process.comm = facts, facts.stat.program + b"\n"
        parent = self._process(facts.stat.parent)
        if facts.pid == self._own_pid or (parent and parent.agent is None):
            return
        above = parent.identity if parent else None
        is_orphan = above and above.role is Role.INIT and facts.stat.session != facts.pid
        if is_orphan and (leader := self._process(facts.stat.session)) and leader.identity:
            # An orphan, as of `(job &)`, is still its terminal's, but any program there may have started it.
            parent, above = leader, leader.identity._replace(is_person=False, in_agent=True)
        earlier = process.identity
        identity = identify(facts, above, self._settings.current, (facts.folder + "/").startswith(self._inside))
        if earlier and earlier.is_product and not identity.is_product:
            identity = earlier._replace(role=identity.role)  # It has changed its title, or handed over to a runtime.
        process.identity = identity
        agent = self._place(process, facts, identity, parent.agent if parent else None, was_restored)
        set_traits(agent, facts, identity, output.is_shown, bool(output.feeds))
        if identity.is_product and not agent.wide_reads:
            agent.note_wide_read(LONG_AGO, time.time())  # It may have resumed a conversation that read anything.
        if output is not process.output:
            process.output = output
            self._coordinator.trails.feed(agent, output.consumers)
        agent.feeds = output.feeds
        if parent and not facts.stat.forked:
            self._note_export(parent, process, facts)

    def _note_export(self, parent: Process, process: Process, facts: proc.Facts) -> None:
        """`ccsfs run` gives its name to one command only, and leaves `within`."""
        shell, command, name = parent.agent, process.agent, facts.options.name
        if not (shell and command and name and name != shell.name and shell.role in SHELLS and not facts.within):
            parent.export = None
            return
        if parent.export is None or (parent.export.shell, parent.export.name) != (shell, name):
            parent.export = Export(shell, name)
        process.started_under = parent.export
        if command.role in GITS or programs.names_of(facts)[0] in FILE_TOOLS:
            parent.export.start_tool(command, self._coordinator.views)

    def _place(
        self, process: Process, facts: proc.Facts, identity: Identity, above: Agent | None, was_restored: bool
    ) -> Agent:
        """Brings the process's agent up to date, or starts one."""
        command = _as_typed(facts.arguments)
        name, forced, reason, spec_text = facts.options
        agent, role, label = process.agent, identity.role, identity.label
        spec = self._spec_of(facts.pid, spec_text, (None if was_restored else agent, above)) if spec_text else None
        if agent and name in (None, agent.name) and not (identity.starts_tree and agent.parent and not agent.name):
            agent.outer_names |= facts.within
            agent.role, agent.command, agent.label = role, command, agent.name or label
            agent.forced, agent.reason = agent.forced or forced, reason or agent.reason
            agent.spec = spec or agent.spec
            if (
                was_restored
                and above
                and above.role is not Role.INIT
                and (agent.name != above.name or not agent.parent)
            ):
                agent.launcher = above  # That is not stored.
            return agent
        if above and above in self._coordinator.conversations.hosts:
            above = self._coordinator.conversations.parent_for(above, facts.arguments)
        if agent:
            # By exec it has taken a name, or become an agent. What it did before belongs to the tree that it leaves.
            self._coordinator.end(agent)
        started = Moment(facts.stat.tick, facts.pid)
        successor = Agent(f"{facts.pid}:{started.tick}", role, label, started, name, command, forced, reason)
        successor.outer_names, successor.spec = facts.within, spec
        process.agent = self._coordinator.agents.start(successor, agent or above, identity.starts_tree)
        return successor

    def _spec_of(self, pid: int, text: str, relatives: tuple[Agent | None, ...]) -> Spec | None:
        for relative in relatives:
            if relative and relative.spec and str(relative.spec) == text:
                return relative.spec
        spec = Spec.parse(text)
        if spec and (data := proc.spec_content(pid)) is not None and digest_of(data) == spec.digest:
            with contextlib.suppress(StoreError):
                spec.data = None if self._coordinator.store.was_purged(spec.digest) else data
        return spec

    def _watch(self, pid: int) -> Process:
        pidfd = syscalls.open_pidfd(pid)
        process = Process(pid, pidfd)
        self._exits.register(pidfd, select.EPOLLIN)
        self._by_pidfd[pidfd] = self._by_thread[pid] = process
        return process

    def _release(self, process: Process) -> None:
        self._exits.unregister(process.pidfd)
        os.close(process.pidfd)
        del self._by_pidfd[process.pidfd]
        process.threads.add(process.pid)
        self._forget_threads(process)

    def _forget_threads(self, process: Process) -> None:
        for thread in process.threads:
            if self._by_thread.get(thread) is process:
                del self._by_thread[thread]
        process.threads.clear()

    def _end(self, agents: list[Agent]) -> None:
        """Children before their parents, and earlier commands before later ones."""
        for agent in sorted(agents, key=lambda agent: (-sum(1 for _ in agent.lineage()), agent.started)):
            self._coordinator.end(agent)

    def _resume(self, agents: list[Agent]) -> None:
        """Takes up the processes of the last mount that still run."""
        store, boot = self._coordinator.store, proc.boot_id()
        same_boot = store.fact(BOOT) == boot
        ended = []
        for agent in agents:
            with contextlib.suppress(OSError):
                if same_boot and proc.stat(agent.started.pid).tick == agent.started.tick:
                    process = self._process(agent.started.pid) or self._watch(agent.started.pid)
                    if agent.name and "@" in agent.key:
                        process.aliases[agent.name] = agent
                    else:
                        process.agent = agent
                    continue
            ended.append(agent)
        self._end(ended)
        if not same_boot:
            store.write(Batch(facts={BOOT: boot}))
