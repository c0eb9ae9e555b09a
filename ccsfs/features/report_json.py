"""Encodes a long report in slices, between which the mount is served."""

import json

from ccsfs.base.pacing import SLICE_ITEMS, slices
from ccsfs.features.requests import Reply


async def encode(report: Reply) -> bytes:
    """The report as one line of JSON."""
    if not any(isinstance(value, list) and len(value) > SLICE_ITEMS for value in report.values()):
        return f"{json.dumps(report)}\n".encode()
    fields = []
    for key, value in report.items():
        if isinstance(value, list):
            text = f"[{', '.join([json.dumps(some)[1:-1] async for some in slices(value)])}]"
        else:
            text = json.dumps(value)
        fields.append(f"{json.dumps(key)}: {text}")
    return f"{{{', '.join(fields)}}}\n".encode()
