"""The parts that the features have not been given one by one yet."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ccsfs.engine.batch import Publisher
from ccsfs.engine.check import Judge
from ccsfs.engine.claims import LiveClaims
from ccsfs.engine.commit import Committer
from ccsfs.engine.drafts import DraftKeeper
from ccsfs.engine.path_checks import PathChecks
from ccsfs.engine.refusals import Refusals
from ccsfs.engine.retry_queue import RetryQueue
from ccsfs.engine.save import Saves
from ccsfs.engine.scopes import Scopes
from ccsfs.engine.submission import Submissions
from ccsfs.features.claims.claims import Claiming
from ccsfs.features.files.symlinks import Symlinks
from ccsfs.features.history.routes.purge import Purger
from ccsfs.features.history.worker import Workers
from ccsfs.features.inbox.cursors import InboxCursors
from ccsfs.features.inbox.messages import Messages
from ccsfs.features.transactions.cut_versions import CutVersions
from ccsfs.features.transactions.lifecycle import Lifecycle
from ccsfs.features.transactions.registry import Transactions
from ccsfs.workspace.backing import Backing
from ccsfs.workspace.barrier import Barrier
from ccsfs.workspace.classes import Classifier
from ccsfs.workspace.clock import Clock
from ccsfs.workspace.disk_space import DiskSpace
from ccsfs.workspace.foreign_edits import Inspector
from ccsfs.workspace.kernel.cache import KernelCache
from ccsfs.workspace.nodes import Nodes
from ccsfs.workspace.processes import Processes
from ccsfs.workspace.schemas.checks import SchemaChecks
from ccsfs.workspace.settings import LiveSettings
from coordinator.state.coordinator import Coordinator
from coordinator.state.observe_mode import ObserveMode

if TYPE_CHECKING:
    from ccsfs.cluster.hosts import Hosts


@dataclass(eq=False)
class Guard:
    mountpoint: str
    settings: LiveSettings
    coordinator: Coordinator
    clock: Clock
    backing: Backing
    space: DiskSpace
    nodes: Nodes
    kernel: KernelCache
    barrier: Barrier
    classes: Classifier
    processes: Processes
    inspector: Inspector
    schemas: SchemaChecks
    observe_mode: ObserveMode
    scopes: Scopes
    claims: LiveClaims
    refusals: Refusals
    retry_queue: RetryQueue
    judge: Judge
    path_checks: PathChecks
    committer: Committer
    saves: Saves
    publisher: Publisher
    drafts: DraftKeeper
    submissions: Submissions
    transactions: Transactions
    cursors: InboxCursors
    messages: Messages
    workers: Workers
    cut_versions: CutVersions
    purger: Purger
    lifecycle: Lifecycle
    symlinks: Symlinks
    claiming: Claiming
    hosts: "Hosts | None" = None
