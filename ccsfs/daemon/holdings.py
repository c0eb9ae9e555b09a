"""All that the keeper holds for a mount. A restart hands it to the keeper's next code, which may be a later release."""

import dataclasses
import json
from dataclasses import dataclass

from ccsfs.base.mount_options import MountOptions, Shared
from ccsfs.workspace.inheritance import Inheritance
from ccsfs.workspace.kernel.notifier import NotifierProcess


@dataclass
class Holdings:
    """A later release may add fields with defaults, and must keep these."""

    options: MountOptions
    state_folder: str
    foreground: bool
    lock: int
    backing: int
    listener: int
    restart_listener: int
    inheritance: Inheritance
    device: int | None = None
    device_number: int = 0  # In the table of mounts.
    init: str = ""  # The kernel's first request, in hex.
    init_reply: bool = False  # Whether the kernel has had one. 0.3.0 hands over the reply itself.
    daemon_pid: int = 0
    line: int = 0  # To the daemon.
    asker: int = 0  # To `ccsfs restart`.

    def descriptors(self) -> list[int]:
        own = self.lock, self.backing, self.listener, self.restart_listener, self.device, self.line, self.asker
        return [*filter(None, own), *self.inheritance.descriptors()]

    def to_json(self) -> bytes:
        return json.dumps(dataclasses.asdict(self)).encode()

    @classmethod
    def from_json(cls, text: bytes) -> "Holdings":
        fields = json.loads(text)
        options, inheritance = MountOptions(*fields["options"]), Inheritance(**fields["inheritance"])
        inheritance.notifier = NotifierProcess(*inheritance.notifier)
        inheritance.held_files = {int(number): fd for number, fd in inheritance.held_files.items()}
        options = options._replace(shared=options.shared and Shared(*options.shared))
        return cls(**fields | {"options": options, "inheritance": inheritance})
