"""The live tree of a shared workspace. A change takes EXCLUSIVE in the database first, and waits for its verdict last.

In between it is judged and made as on one host, which by then has caught up with the others.
"""

from ccsfs.cluster.tree.files import FileRequests
from ccsfs.cluster.tree.names import NameRequests


class SharedTree(FileRequests, NameRequests):
    pass
