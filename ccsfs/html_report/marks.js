// Where a lane's events are drawn. Those that would overlap become one mark, which shows their count.

const MARK_RADIUS = 6, DIGIT_WIDTH = 7, TRACK_HEIGHT = 16;
// A tall lane has a track for each sort of event, so that a step's files and messages stay apart.
const TRACKS = { sent: 0, taken: 0, refusal: 1, merged: 1, commit: 2, read: 3 }, TRACK_COUNT = 4;
const RANKS = Object.fromEntries(Object.keys(GROUPS).map((kind, rank) => [kind, rank]));

const countLabel = (count) => (count < 1000 ? `${count}` : `${Math.floor(count / 1000)}k`);
const markWidth = (count) => 2 * MARK_RADIUS + 2 + DIGIT_WIDTH * (count < 10 ? 0 : count < 100 ? 1 : 2);

// Each mark lies at its first event, and has the look of its `top` event. Panning changes none.
function marksOf(events, pixels) {
  const marks = [];
  let mark = null;
  for (const event of events) {
    if (!mark || (event.position - mark.position) * pixels > markWidth(mark.events.length)) {
      marks.push((mark = { position: event.position, events: [], top: event }));
    }
    mark.events.push(event);
    if (RANKS[event.kind] > RANKS[mark.top.kind]) mark.top = event;
  }
  return marks;
}
