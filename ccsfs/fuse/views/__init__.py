"""The private views under `.ccsfs/`: one for each transaction, snapshot and checkpoint."""

from ccsfs.fuse.views.files import FileRequests
from ccsfs.fuse.views.names import NameRequests
from ccsfs.fuse.views.shelves import ShelfRequests


class ViewTree(FileRequests, NameRequests, ShelfRequests):
    pass
