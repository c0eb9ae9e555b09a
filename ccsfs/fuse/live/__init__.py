"""The live tree: the backing folder, through the guard."""

from ccsfs.fuse.live.files import FileRequests
from ccsfs.fuse.live.inodes import InodeRequests
from ccsfs.fuse.live.listings import ListingRequests
from ccsfs.fuse.live.names import NameRequests


class LiveTree(InodeRequests, NameRequests, FileRequests, ListingRequests):
    pass
