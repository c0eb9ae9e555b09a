// A lane for each agent, on a canvas. Only the lanes in sight are drawn.

const AXIS_HEIGHT = 24, MARGIN = 20, MOST_ARROWS = 150, REACH = 10, FEW_LANES = 20, TALL_LANES = 7;
const STEPS_SECONDS = [0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900,
  1800, 3600, 7200, 10800, 21600, 43200, 86400];
const position = (event) => event.position;

class Timeline {
  constructor(events, choose, painted) {
    Object.assign(this, { events, choose, painted, matches: () => true, hidden: new Set(), even: false, chosen: null });
    this.box = byId("lanes");
    this.canvas = byId("canvas");
    this.arrange();
    this.listen();
  }

  // Applies the filter, the switches and the spacing.
  arrange() {
    const lanes = new Map();
    this.shown = this.events.filter((event) => !this.hidden.has(GROUPS[event.kind]) && this.matches(event));
    for (const event of this.events) event.lane = null;
    this.shown.forEach((event, at) => {
      if (!lanes.has(event.agent)) lanes.set(event.agent, { name: event.agent, events: [] });
      Object.assign(event, { at, position: this.even ? at : event.time, lane: lanes.get(event.agent) });
      event.lane.events.push(event);
    });
    this.lanes = [...lanes.values()];
    const byName = new Intl.Collator("en", { numeric: true }).compare; // A few tell a story in the order of their entry.
    if (this.lanes.length > FEW_LANES) this.lanes.sort((one, other) => byName(one.name, other.name));
    this.lanes.forEach((lane, at) => Object.assign(lane, { at }));
    this.arrows = this.shown.filter((event) => event.message && event.other?.lane);
    this.bins = null;
    this.hasTracks = this.lanes.length <= TALL_LANES;
    this.laneHeight = clamp(Math.floor(340 / this.lanes.length), this.hasTracks ? TRACK_COUNT * TRACK_HEIGHT : 22, 100);
    this.first = this.shown[0]?.position ?? 0;
    this.last = Math.max(this.shown.at(-1)?.position ?? 0, this.first + this.narrowest);
    byId("extent").style.height = `${AXIS_HEIGHT + Math.max(1, this.lanes.length) * this.laneHeight}px`;
    this.look(this.first, Infinity);
  }

  get narrowest() { return this.even ? 1 : 0.002; }
  get left() { return Math.min(130, this.box.clientWidth / 4) + MARGIN; }
  get width() { return this.box.clientWidth - this.left - MARGIN; }
  x(value) { return this.left + ((value - this.start) / this.span) * this.width; }
  isInSight(event) { return Math.abs(this.x(event.position) - this.left - this.width / 2) <= this.width / 2 + 1; }
  valueAt(x) { return this.start + ((x - this.left) / this.width) * this.span; }

  y(lane, kind) {
    const inLane = this.hasTracks && kind ? (TRACKS[kind] + 0.5) / TRACK_COUNT : 0.5;
    return AXIS_HEIGHT + (lane.at + inLane) * this.laneHeight - this.box.scrollTop;
  }

  // A list for each of the lane's tracks.
  marks(lane) {
    const pixels = this.width / this.span;
    lane.tracks ??= this.hasTracks
      ? Array.from({ length: TRACK_COUNT }, (_, track) => lane.events.filter((event) => TRACKS[event.kind] === track))
      : [lane.events];
    if (lane.pixels !== pixels) Object.assign(lane, { pixels, marks: lane.tracks.map((events) => marksOf(events, pixels)) });
    return lane.marks;
  }

  markOf(event) {
    const marks = this.marks(event.lane)[this.hasTracks ? TRACKS[event.kind] : 0], at = firstFrom(marks, event.position, position);
    return marks[marks[at]?.position === event.position ? at : at - 1];
  }

  look(start, span) {
    this.span = clamp(span, this.narrowest, this.last - this.first);
    this.start = clamp(start, this.first, this.last - this.span);
    this.redraw();
  }

  zoom(factor, about) {
    about ??= this.chosen?.lane && this.isInSight(this.chosen) ? this.chosen.position : this.start + this.span / 2;
    const span = clamp(this.span * factor, this.narrowest, this.last - this.first);
    this.look(about - clamp((about - this.start) / this.span, 0, 1) * span, span);
  }

  reveal(event) {
    this.chosen = event;
    if (event?.lane) {
      const top = event.lane.at * this.laneHeight, room = this.box.clientHeight - AXIS_HEIGHT - this.laneHeight;
      this.box.scrollTop = clamp(this.box.scrollTop, top - room, top);
      if (!this.isInSight(event)) this.look(event.position - this.span / 2, this.span);
    }
    this.redraw();
  }

  // The nearest to a point.
  markAt(x, y) {
    const lane = this.lanes[Math.floor((y + this.box.scrollTop - AXIS_HEIGHT) / this.laneHeight)];
    if (!lane || y < AXIS_HEIGHT) return null;
    const across = (mark) => {
      const left = this.x(mark.position), right = left + markWidth(mark.events.length) - markWidth(1);
      return Math.abs(x - clamp(x, left, right));
    };
    const distance = (mark) => Math.hypot(across(mark), this.y(lane, mark.top.kind) - y);
    const near = this.marks(lane).flatMap((marks) => {
      const next = firstFrom(marks, this.valueAt(x), position);
      return marks.slice(Math.max(0, next - 1), next + 1).filter((mark) => across(mark) <= REACH);
    });
    return near.sort((one, other) => distance(one) - distance(other))[0];
  }

  press(key) {
    const { shown } = this, chosen = this.chosen?.lane ? this.chosen : null, at = chosen?.at ?? -1;
    const isRefusal = (event) => event.kind === "refusal";
    const beside = (step) => {
      const events = this.lanes[chosen ? chosen.lane.at + step : 0]?.events ?? [], value = chosen?.position ?? 0;
      const next = firstFrom(events, value, position), before = events[next - 1], after = events[next];
      return before && (!after || value - before.position < after.position - value) ? before : after;
    };
    const actions = {
      ArrowRight: () => shown[at + 1],
      ArrowLeft: () => shown[at - 1],
      ArrowDown: () => beside(1),
      ArrowUp: () => beside(-1),
      Home: () => shown[0],
      End: () => shown.at(-1),
      n: () => shown.slice(at + 1).find(isRefusal),
      p: () => shown.slice(0, Math.max(0, at)).findLast(isRefusal),
      "+": () => this.zoom(0.5),
      "=": () => this.zoom(0.5),
      "-": () => this.zoom(2),
      0: () => this.look(this.first, Infinity),
    };
    const event = actions[key]?.();
    if (event) this.choose(event);
    return key in actions;
  }

  listen() {
    const { box, canvas } = this, overview = byId("overview"), tip = byId("tip");
    let drag = null;
    box.onscroll = () => this.redraw();
    box.onkeydown = (key) => {
      if (!(key.ctrlKey || key.metaKey || key.altKey) && this.press(key.key)) key.preventDefault();
    };
    canvas.onpointerdown = (pointer) => {
      canvas.setPointerCapture(pointer.pointerId);
      drag = { x: pointer.clientX, y: pointer.clientY, start: this.start, top: box.scrollTop, moved: false };
    };
    canvas.onpointermove = (pointer) => {
      if (drag && (drag.moved ||= Math.hypot(pointer.clientX - drag.x, pointer.clientY - drag.y) > 4)) {
        box.scrollTop = drag.top + drag.y - pointer.clientY;
        this.look(drag.start + ((drag.x - pointer.clientX) / this.width) * this.span, this.span);
      }
      const mark = drag ? null : this.markAt(pointer.offsetX, pointer.offsetY), others = mark?.events.length - 1;
      canvas.style.cursor = mark ? "pointer" : drag ? "grabbing" : "grab";
      tip.hidden = !mark;
      tip.textContent = mark ? `${mark.top.agent}: ${verb(mark.top)} ${subject(mark.top)}${others ? `, and ${number(others)} more` : ""}` : "";
      tip.style.left = `${Math.min(pointer.clientX + 12, innerWidth - tip.offsetWidth - 20)}px`;
      tip.style.top = `${pointer.clientY + 16}px`;
    };
    canvas.onpointerup = (pointer) => {
      const mark = drag && !drag.moved && this.markAt(pointer.offsetX, pointer.offsetY);
      drag = null;
      if (!mark) return;
      const at = mark.events.indexOf(this.chosen); // Each further click chooses the mark's next event.
      this.choose(at < 0 ? mark.top : mark.events[(at + 1) % mark.events.length]);
    };
    canvas.onpointercancel = canvas.onpointerleave = () => { drag = null; tip.hidden = true; };
    canvas.ondblclick = (pointer) => this.zoom(0.25, this.valueAt(pointer.offsetX));
    canvas.onwheel = (wheel) => {
      const sideways = wheel.shiftKey ? wheel.deltaX || wheel.deltaY : wheel.deltaX;
      if (wheel.ctrlKey || wheel.metaKey) this.zoom(Math.exp(clamp(wheel.deltaY, -60, 60) / 100), this.valueAt(wheel.offsetX));
      else if (wheel.shiftKey || Math.abs(sideways) > Math.abs(wheel.deltaY)) this.look(this.valueAt(this.left + sideways), this.span);
      else return;
      wheel.preventDefault();
    };
    overview.onpointerdown = overview.onpointermove = (pointer) => {
      if (!pointer.buttons) return;
      overview.setPointerCapture(pointer.pointerId);
      const middle = this.first + ((pointer.offsetX - this.left) / this.width) * (this.last - this.first);
      this.look(middle - this.span / 2, this.span);
    };
    new ResizeObserver(() => this.redraw()).observe(box);
    matchMedia("(prefers-color-scheme: dark)").onchange = () => this.redraw();
  }

  redraw() {
    this.frame ||= requestAnimationFrame(() => {
      this.frame = null;
      paintTimeline(this);
      this.painted();
    });
  }
}
