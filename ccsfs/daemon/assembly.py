"""Puts the daemon together. Each part gets the others that it needs here, and nowhere else."""

import os
import socket
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from msgspec import Struct

from ccsfs.base import state_paths
from ccsfs.daemon.maintenance import Maintenance
from ccsfs.daemon.upkeep import Upkeep
from ccsfs.engine.batch import Publisher
from ccsfs.engine.check import Judge, LiveFacts
from ccsfs.engine.claims import LiveClaims
from ccsfs.engine.commit import Committer
from ccsfs.engine.discards import Discards
from ccsfs.engine.drafts import DraftKeeper
from ccsfs.engine.entries import Entries
from ccsfs.engine.git.aside_records import AsideRecords
from ccsfs.engine.git.settling import Settler
from ccsfs.engine.git.steps import GitSteps
from ccsfs.engine.git.watch import GitWatch
from ccsfs.engine.incidentals import Incidentals
from ccsfs.engine.interrupted_saves import put_back_begun
from ccsfs.engine.large_overwrites import LargeOverwrites
from ccsfs.engine.metadata import Metadata
from ccsfs.engine.names import Names
from ccsfs.engine.open_files import OpenFiles
from ccsfs.engine.path_checks import PathChecks
from ccsfs.engine.refusals import Refusals
from ccsfs.engine.rename import Renames
from ccsfs.engine.reopening import Reopener
from ccsfs.engine.replication import Replication
from ccsfs.engine.retry_queue import RetryQueue
from ccsfs.engine.save import Saves
from ccsfs.engine.scopes import Scopes
from ccsfs.engine.settings_mistakes import SettingsMistakes
from ccsfs.engine.submission import Submissions
from ccsfs.engine.trashed import Trashed
from ccsfs.features.claims.claims import Claiming
from ccsfs.features.claims.gates import Gates
from ccsfs.features.files.merge import Merging
from ccsfs.features.files.reacquire import Reacquiring
from ccsfs.features.files.reading import Reading
from ccsfs.features.files.symlinks import Symlinks
from ccsfs.features.files.writing import Writing
from ccsfs.features.git_monitor.monitor import GitMonitor
from ccsfs.features.history.routes.purge import Purger
from ccsfs.features.history.routes.replay import ReplayRoutes
from ccsfs.features.history.routes.reverting import RevertRoutes
from ccsfs.features.history.routes.store import StoreRoutes
from ccsfs.features.history.routes.versions import VersionRoutes
from ccsfs.features.history.routes.watch import WatchRoutes
from ccsfs.features.history.selector import Selector
from ccsfs.features.history.worker import Workers
from ccsfs.features.hooks.delegates import Delegates
from ccsfs.features.hooks.hook import Hooks
from ccsfs.features.inbox.broadcasts import Broadcasts
from ccsfs.features.inbox.cursors import InboxCursors
from ccsfs.features.inbox.delivery import Delivery
from ccsfs.features.inbox.inbox import Inboxes
from ccsfs.features.inbox.messages import Messages
from ccsfs.features.inbox.resuming import resume
from ccsfs.features.inbox.sending import Sending
from ccsfs.features.lineage import lineage
from ccsfs.features.lineage.lineage import Lineages
from ccsfs.features.router import Router
from ccsfs.features.status.invalid import InvalidFiles
from ccsfs.features.status.observe_mode import Observations
from ccsfs.features.status.status import Status
from ccsfs.features.status.why import Explainer
from ccsfs.features.transactions.commit import TransactionCommitter
from ccsfs.features.transactions.cut_versions import CutVersions
from ccsfs.features.transactions.drafts import TransactionDrafts
from ccsfs.features.transactions.lifecycle import Lifecycle
from ccsfs.features.transactions.registry import Transactions
from ccsfs.features.transactions.routes.checkpoints import CheckpointRoutes
from ccsfs.features.transactions.routes.files import TransactionFileRoutes
from ccsfs.features.transactions.routes.lifecycle import TransactionRoutes
from ccsfs.features.transactions.runners import Runners
from ccsfs.features.work.overview import OverviewRoutes
from ccsfs.features.work.review import ReviewRoutes
from ccsfs.features.work.routes import WorkRoutes
from ccsfs.features.work.scans import Scanner
from ccsfs.features.work.survey import Surveyor
from ccsfs.fuse import session
from ccsfs.fuse.control import ControlTree
from ccsfs.fuse.fence import Fence
from ccsfs.fuse.held_opens import HeldOpens
from ccsfs.fuse.live import LiveTree
from ccsfs.fuse.loop import RequestLoop
from ccsfs.fuse.open_table import OpenTable
from ccsfs.fuse.operations import Operations
from ccsfs.fuse.overlay_access import OverlayAccess
from ccsfs.fuse.overlay_tree import OverlayTree
from ccsfs.server.socket import Server
from ccsfs.workspace.backing import Backing
from ccsfs.workspace.barrier import Barrier
from ccsfs.workspace.classes import Classifier
from ccsfs.workspace.clock import Clock, JumpLog
from ccsfs.workspace.disk_space import DiskSpace
from ccsfs.workspace.drain import Drain
from ccsfs.workspace.foreign_edits import Inspector
from ccsfs.workspace.git import Git
from ccsfs.workspace.handles import Handle
from ccsfs.workspace.hard_links import HardLinks
from ccsfs.workspace.inheritance import Inheritance
from ccsfs.workspace.kernel.cache import KernelCache, NothingCached
from ccsfs.workspace.kernel.handle_table import HandleTable
from ccsfs.workspace.kernel.name_log import NameLog
from ccsfs.workspace.kernel.notifier import Notifier, NotifierProcess
from ccsfs.workspace.kernel.watcher import Watcher
from ccsfs.workspace.moved_stamps import MovedStamps
from ccsfs.workspace.nodes import ById, Nodes
from ccsfs.workspace.notes import Notes
from ccsfs.workspace.processes import Processes
from ccsfs.workspace.replacements import Replacements
from ccsfs.workspace.schemas.checks import SchemaChecks
from ccsfs.workspace.schemas.validator import Validator
from ccsfs.workspace.settings import LiveSettings
from ccsfs.workspace.trash import Trash
from coordinator.rules import ages
from coordinator.state.coordinator import Coordinator
from coordinator.state.observe_mode import ObserveMode
from coordinator.store.sqlite.database import SqliteStore

if TYPE_CHECKING:
    from ccsfs.cluster.hosting import Hosting
    from ccsfs.cluster.hosts import Hosts

_SERIAL_BITS = 24


class Daemon(Struct, eq=False):
    """What `ccsfs.daemon.serve` mounts and runs."""

    operations: Operations
    loop: RequestLoop
    notifier: Notifier
    open_table: OpenTable
    held_opens: HeldOpens
    runners: Runners
    server: Server
    router: Router
    processes: Processes
    maintenance: Maintenance
    hosts: "Hosts | None"
    tasks: Sequence[Callable[[], Awaitable[None]]]  # They run for as long as the mount does.
    obstacles: Sequence[Callable[[], object]]  # To a restart.


def assemble(
    backing: Backing,
    settings: LiveSettings,
    store: SqliteStore,
    mountpoint: str,
    state_folder: str,
    listener: socket.socket,
    inheritance: Inheritance | None = None,
    hold: Callable[[int, int | None], None] = lambda *_: None,
    hosting: "Hosting | None" = None,
    observe: bool = False,
    allow_other: bool = False,
) -> Daemon:
    """Without an inheritance, the folder is not mounted."""
    cache = KernelCache if inheritance else NothingCached
    inheritance = inheritance or Inheritance.new(NotifierProcess.none())

    # The workspace
    clock, barrier, handles, restarts = Clock(), Barrier(), ById[Handle](), inheritance.earlier_daemons
    notes, drain = Notes(inheritance.notes), Drain()
    moved_stamps = MovedStamps(store)
    trash = Trash(backing, settings, moved_stamps, state_folder)
    nodes = Nodes(backing, NameLog(inheritance.name_logs), restarts, trash.links)
    uncertain = nodes.resume()
    jump_log = JumpLog(store)
    ages.jumps = jump_log.jumps
    coordinator = Coordinator(store, clock.now())
    coordinator.secrets.declared = lambda path: settings.current.secrets.declared(path)
    coordinator.secrets.scopes = lambda: settings.current.scopes
    files, git, space = coordinator.files, Git(backing, mountpoint), DiskSpace(backing.fd, state_folder)
    classes = hosting.classifier(backing, settings, git, coordinator) if hosting else Classifier(backing, settings, git)
    processes = Processes(coordinator, settings, mountpoint)
    kernel = cache(backing, nodes, Notifier(mountpoint, inheritance.notifier))
    schemas = SchemaChecks(settings, backing, coordinator.contents, Validator(backing))
    committer = Committer(coordinator, clock, space, backing, classes, kernel)
    inspector = Inspector(
        coordinator, clock, backing, barrier, classes, moved_stamps, committer.record_foreign, inheritance.mounted_ns
    )

    # The verdict
    observe_mode, retry_queue = ObserveMode(coordinator), RetryQueue()
    scopes = Scopes(
        settings, backing, coordinator.secrets, schemas.validator, Incidentals(settings, backing, classes, files)
    )
    records = hosting.claim_records() if hosting else None
    claims = LiveClaims(coordinator, backing, nodes, classes, processes, handles.values(), records=records)
    processes.on_end = claims.note_end
    refusals = Refusals(coordinator, settings, observe_mode)
    mistakes = SettingsMistakes(settings, refusals.remark)
    coordinator.on_change.append(mistakes.note_commit)
    facts = LiveFacts(settings, coordinator, processes, git, observe_mode, scopes, claims, schemas)
    judge = Judge(facts, coordinator, classes, claims, observe_mode, refusals, retry_queue)

    # The other hosts, and what they need
    large = LargeOverwrites(judge, trash)
    saves = Saves(
        coordinator, backing, nodes, kernel, barrier, processes, space, inspector, judge, refusals, committer, large
    )
    drafts = DraftKeeper(coordinator, inspector, os.path.join(state_folder, state_paths.UNLANDED))
    transactions, messages = Transactions(backing), Messages(coordinator, barrier)
    purger = Purger(
        store, coordinator, backing, space, processes, inspector, scopes, refusals, drafts, transactions, trash, barrier
    )
    hosts = None
    if hosting:
        hosts = hosting.hosts(settings, clock, claims, saves, messages, purger.purge_here, state_folder)
    replication = hosts.replication if hosts else Replication()

    # The entrances
    branches = coordinator.git_warnings.branches
    git_steps = GitSteps(files, backing, git, processes, inspector, judge, coordinator.git_warnings)
    git_watch = GitWatch(coordinator.git_commands, backing, git, classes, processes, git_steps)
    path_checks = PathChecks(
        settings, backing, nodes, processes, schemas, scopes, claims, judge, git_watch, replication
    )
    open_files = OpenFiles(
        coordinator,
        backing,
        nodes,
        kernel,
        classes,
        processes,
        inspector,
        barrier,
        schemas,
        claims,
        judge,
        path_checks,
        retry_queue,
        saves,
        replication,
        handles,
    )
    entries = Entries(files, backing, nodes, classes, inspector, judge, committer, trash)
    metadata = Metadata(nodes, barrier, classes, processes, inspector, path_checks, committer, replication)
    discards = Discards(files, backing, nodes, classes, processes, inspector, committer, trash)
    names = Names(
        backing,
        nodes,
        classes,
        processes,
        inspector,
        claims,
        judge,
        path_checks,
        committer,
        entries,
        open_files,
        metadata,
        discards,
        replication,
    )
    renames = Renames(
        coordinator,
        backing,
        nodes,
        kernel,
        barrier,
        classes,
        processes,
        inspector,
        judge,
        path_checks,
        committer,
        entries,
        discards,
        open_files,
        retry_queue,
        replication,
    )
    trashed = Trashed(trash, backing, nodes, moved_stamps)
    publisher = Publisher(
        coordinator, backing, nodes, kernel, barrier, inspector, schemas, judge, committer, replication, trashed
    )
    settler = Settler(
        coordinator.git_commands,
        kernel,
        git,
        classes,
        processes,
        inspector,
        facts,
        git_watch,
        branches,
        publisher,
        AsideRecords(coordinator),
        coordinator.agents.foreign,
    )
    submissions = Submissions(coordinator, inspector, refusals, publisher, drafts, retry_queue)

    def host_name() -> str | None:
        return hosts.name if hosts else None

    # History and transactions
    workers = Workers(coordinator, backing, inspector, trash)
    selector = Selector(coordinator.conversations, workers, host_name)
    scanner = Scanner(git, workers, mountpoint == backing.folder)
    surveyor = Surveyor(coordinator, git, scanner, inspector, facts, workers, host_name)
    cut_versions = CutVersions(coordinator, classes, inspector)
    transaction_drafts = TransactionDrafts(coordinator, backing, space, classes, drafts, transactions)
    transaction_committer = TransactionCommitter(
        coordinator, backing, nodes, kernel, classes, inspector, publisher, cut_versions
    )
    lifecycle = Lifecycle(nodes, barrier, inspector, saves, transactions, transaction_drafts)

    # What the last daemon or a replay has left
    put_back_begun(coordinator, backing, schemas, committer)
    resume(backing, coordinator, committer)
    if observe:
        observe_mode.begin()

    # The features
    symlinks, cursors = Symlinks(backing, mountpoint), InboxCursors(coordinator)
    claiming = Claiming(coordinator, backing, processes, claims, symlinks)
    router = Router(claims, transactions, scopes, partial(hosts.routes.answer, claiming) if hosts else None)
    merging = Merging(coordinator, backing, processes, inspector, schemas, publisher)
    explainer = Explainer(coordinator, processes, inspector, merging)
    broadcasts = Broadcasts(settings, coordinator, clock, barrier, cursors)
    delivery = Delivery(coordinator, publisher, transactions, messages)
    inboxes = Inboxes(
        settings,
        coordinator,
        classes,
        processes,
        inspector,
        cursors,
        broadcasts,
        delivery,
        explainer,
        branches,
        mistakes,
    )
    branches.on_switch = cursors.wake
    status = Status(
        mountpoint,
        restarts,
        settings,
        coordinator,
        backing,
        nodes,
        classes,
        processes,
        inspector,
        claiming,
        surveyor,
        InvalidFiles(settings, coordinator, backing, inspector, schemas, saves),
        Observations(mountpoint, settings, coordinator, observe_mode),
        hosts.routes.status if hosts else None,
    )
    router.add(merging, explainer, inboxes, status, claiming)
    router.add(
        Reading(coordinator, scopes, nodes, inspector, retry_queue, symlinks),
        Writing(submissions, symlinks),
        Reacquiring(coordinator, backing, nodes, classes, inspector),
        Gates(backing, barrier, processes, inspector, claims, claiming),
        Sending(settings, coordinator, classes, schemas, publisher, transactions),
        Hooks(coordinator, classes, processes, inspector, judge, inboxes),
        Delegates(coordinator, processes, inspector, symlinks),
        Lineages(coordinator, processes, workers),
    )

    purger.elsewhere = hosts.upkeep.purge_elsewhere if hosts else None
    reverter = RevertRoutes(store, workers, publisher, selector, surveyor, git)
    transaction_files = TransactionFileRoutes(
        coordinator, classes, scopes, path_checks, symlinks, transactions, cut_versions
    )
    router.add(
        VersionRoutes(coordinator.secrets, workers, selector),
        StoreRoutes(
            mountpoint, settings, coordinator, backing, workers, partial(lineage.store_reads, coordinator, processes)
        ),
        ReplayRoutes(coordinator, backing, classes, inspector, workers),
        WatchRoutes(settings, coordinator, barrier, cursors, inspector),
        reverter,
        purger,
        transaction_files,
        TransactionRoutes(
            inspector,
            transactions,
            cut_versions,
            transaction_drafts,
            transaction_committer,
            lifecycle,
            transaction_files,
            drain,
        ),
        CheckpointRoutes(coordinator, space, scopes, transactions, cut_versions, lifecycle, workers, reverter),
        ReviewRoutes(store, coordinator.secrets, git, inspector, surveyor, workers, selector),
        WorkRoutes(coordinator.secrets, surveyor, transactions, lifecycle, workers, reverter),
        OverviewRoutes(coordinator.secrets, surveyor, workers),
    )

    # Background work, the socket and the mount
    upkeep = Upkeep(settings, coordinator, store, space, classes, drafts, trash, jump_log, barrier)
    after_exits = hosts.after_exits if hosts else None
    maintenance = Maintenance(
        settings, coordinator, space, barrier, processes, inspector, saves, upkeep, after_exits, replication.has_peers
    )
    server = Server(router, processes, listener, maintenance.notice_activity)
    loop = RequestLoop(maintenance.notice_activity)
    loop.wake_for(server.arrivals.fileno())
    first_serial = restarts << _SERIAL_BITS  # The kernel still has the numbers that earlier daemons made up.
    reopener = Reopener(settings, saves, open_files)
    open_table = OpenTable(nodes, HandleTable(inheritance.handle_table), reopener, handles, hold)
    held_opens = HeldOpens(
        drain, saves, open_files, notes, lambda: transactions.open or coordinator.git_commands.running
    )
    on_news = hosts.scan.notice if hosts else lambda _: None
    watcher = Watcher(files, backing, nodes, kernel, barrier, classes, inspector, on_news)
    monitor = GitMonitor(backing, nodes, kernel, watcher, classes)
    control = ControlTree(router, processes, monitor, state_folder, first_serial, server.connect_pipes)
    hard_links = HardLinks(files, backing, nodes, inspector, watcher.cover)
    if not restarts:
        hard_links.recall()
    live = LiveTree(
        backing,
        nodes,
        kernel,
        barrier,
        watcher,
        inspector,
        schemas,
        hard_links,
        open_files,
        names,
        renames,
        metadata,
        settler,
        replication.has_peers,
        control.folder_entry,
        control.git_query_entry,
        open_table,
        held_opens,
        session.disk_clears_privileges(allow_other),
        Replacements(inspector, backing, nodes),
    )
    access = OverlayAccess(settings, classes, processes, scopes, path_checks, cut_versions)
    overlays = OverlayTree(coordinator, kernel, transactions, access, control, first_serial)
    operations = Operations([live, control, overlays], loop, live.statfs, allow_other)
    fence = Fence(mountpoint, settings, nodes, classes, processes, transactions)
    runners = Runners(transactions, processes, notes)

    def on_commands(any_runs: bool) -> None:
        operations.set_fence(fence if any_runs else None)
        runners.note()

    transactions.on_commands = on_commands
    tasks = [
        maintenance.run,
        maintenance.run_upkeep,
        watcher.run,
        kernel.run,
        server.run,
        lifecycle.end_abandoned,
        settler.run,
        trash.run,
    ]
    if restarts:
        tasks += kernel.refresh_inherited_pages, watcher.catch_up, partial(open_table.expire_names, kernel, uncertain)
    obstacles: list[Callable[[], object]] = [
        maintenance.before_restart,
        lambda: transactions.open and "a transaction is open",
        lambda: coordinator.git_commands.running and "a git command is still at work",
        lambda: barrier.paths and "a step is still being written",
        *(part.under_way for part in (open_table, control, server)),
        lambda: loop.under_way(held_opens.count),
    ]
    return Daemon(
        operations,
        loop,
        kernel.notifier,
        open_table,
        held_opens,
        runners,
        server,
        router,
        processes,
        maintenance,
        hosts,
        tasks,
        obstacles,
    )
