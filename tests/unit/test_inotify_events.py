"""The rate of inotify events, on a virtual clock."""

import trio
import trio.testing

from ccsfs.workspace.kernel.inotify_events import InotifyEvents, News


def test_a_busy_file_is_told_of_five_times_a_second_and_after_its_last_write_and_delays_no_other():
    inotify_events, told = InotifyEvents(None, None), {b"busy": [], b"other": []}

    async def write():
        for turn in range(95):
            inotify_events.add(None, b"busy", News.WRITTEN)
            if turn == 50:
                inotify_events.add(None, b"other", News.WRITTEN)
            await trio.sleep(0.01)

    async def listen():
        with trio.move_on_after(10):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(write)
                while True:
                    for event in await inotify_events.take():
                        told[event.name].append(round(trio.current_time(), 2))

    trio.run(listen, clock=trio.testing.MockClock(autojump_threshold=0))
    assert told == {b"busy": [0, 0.2, 0.4, 0.5, 0.6, 0.8, 1], b"other": [0.5]}
