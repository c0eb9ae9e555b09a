"""A FUSE filesystem that refuses stale writes: everything that touches Linux or a person."""

TYPE_CHECKING = False  # Every command imports this file, so it imports nothing, not even `typing`.

if TYPE_CHECKING:
    from ccsfs.client.api import *  # noqa: F403
else:

    def __getattr__(name):
        """The Python API is imported at its first use. Its names are the only ones here with a capital."""
        if name[:1].isupper() or name == "__all__":
            import ccsfs.client.api

            if hasattr(ccsfs.client.api, name):
                return getattr(ccsfs.client.api, name)
        raise AttributeError(f"module 'ccsfs' has no attribute {name!r}")

    def __dir__():
        return [*globals(), *__getattr__("__all__")]
