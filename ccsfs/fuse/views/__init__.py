"""The private views under `.ccsfs/`: one for each transaction, snapshot and checkpoint."""

from ccsfs.fuse.views.directories import DirectoryRequests
from ccsfs.fuse.views.files import FileRequests
from ccsfs.fuse.views.names import NameRequests


class ViewTree(FileRequests, NameRequests, DirectoryRequests):
    pass
