// Draws a `Timeline`.

function pen(canvas, width, height) {
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  canvas.style.height = `${height}px`;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  return Object.assign(context, { font: "12px system-ui, sans-serif", textBaseline: "middle" });
}

function paintTimeline(view) {
  const style = getComputedStyle(document.body), colour = (name) => style.getPropertyValue(`--${name}`);
  const { box, laneHeight, left, width, start, span } = view, height = box.clientHeight, whole = box.clientWidth;
  const context = pen(view.canvas, whole, height), pixels = width / span;
  const fill = (name, ...rectangle) => Object.assign(context, { fillStyle: colour(name) }).fillRect(...rectangle);
  const write = (name, ...text) => Object.assign(context, { fillStyle: colour(name) }).fillText(...text);
  const top = Math.floor(box.scrollTop / laneHeight), lanes = view.lanes.slice(top, top + height / laneHeight + 1);
  const inSight = (events) => [start - MARGIN / pixels, start + span + MARGIN / pixels].map((end) => firstFrom(events, end, position));
  const count = (events) => inSight(events).reduce((from, to) => to - from);
  const ticks = view.shown.length ? ticksOf(view) : [];

  for (const lane of lanes) {
    const stripe = lane === view.chosen?.lane ? "chosen" : lane.at % 2 ? "card" : "stripe";
    fill(stripe, 0, view.y(lane) - laneHeight / 2, whole, laneHeight);
    write("text", shortened(lane.name, 18), 6, view.y(lane), left - MARGIN - 10);
  }
  if (!lanes.length) write("quiet", "No events.", 6, AXIS_HEIGHT + laneHeight / 2);
  for (const [x] of ticks) fill("line", Math.round(x), AXIS_HEIGHT, 1, height);

  context.save();
  context.beginPath();
  context.rect(left - MARGIN, 0, whole, height);
  context.clip();
  const messages = view.arrows.slice(...inSight(view.arrows));
  const arrows = messages.length <= 2 * MOST_ARROWS ? messages : messages.filter((event) => event === view.chosen);
  Object.assign(context, { strokeStyle: colour("message"), globalAlpha: 0.5 }).beginPath();
  for (const { position: from, lane, other } of arrows) {
    context.moveTo(view.x(from), view.y(lane, "sent"));
    context.lineTo(view.x(other.position), view.y(other.lane, "sent"));
  }
  context.stroke();
  context.globalAlpha = 1;
  Object.assign(context, { font: "600 10px system-ui, sans-serif", textAlign: "center" });
  for (const lane of lanes) {
    for (const { position: at, events, top: { kind } } of view.marks(lane).flatMap((marks) => marks.slice(...inSight(marks)))) {
      const x = view.x(at), y = view.y(lane, kind);
      context.fillStyle = context.strokeStyle = colour(GROUPS[kind]);
      if (events.length === 1) shape(context, kind, x, y, MARK_RADIUS);
      else {
        context.fillStyle = colour(kind === "read" ? "line" : GROUPS[kind]);
        outline(context, x, y, events.length, 0).fill();
        write(kind === "read" ? "text" : "card", countLabel(events.length), x + (markWidth(events.length) - markWidth(1)) / 2, y + 0.5);
      }
    }
  }
  if (view.chosen?.lane) {
    const { position: at, events } = view.markOf(view.chosen);
    Object.assign(context, { strokeStyle: colour("text"), lineWidth: 1.5 });
    outline(context, view.x(at), view.y(view.chosen.lane, view.chosen.kind), events.length, 3.5).stroke();
  }
  context.restore();

  fill("card", 0, 0, whole, AXIS_HEIGHT);
  context.textAlign = "center";
  for (const [x, label] of ticks) write("quiet", label, Math.min(x, whole - 44), AXIS_HEIGHT / 2);
  paintOverview(view, colour, count(view.shown));
}

// Begins the path around a mark of so many events.
function outline(context, x, y, count, padding) {
  const radius = markWidth(1) / 2 + padding;
  context.beginPath();
  context.roundRect(x - radius, y - radius, markWidth(count) + 2 * padding, 2 * radius, radius);
  return context;
}

function shape(context, kind, x, y, size) {
  if (kind === "read") return context.fillRect(x - 0.75, y - size, 1.5, 2 * size);
  context.beginPath();
  if (kind === "commit") context.arc(x, y, size, 0, 2 * Math.PI);
  else {
    const corners = GROUPS[kind] === "message" ? [[-0.9, -1], [1.1, 0], [-0.9, 1]] : [[-1.2, 0], [0, -1.2], [1.2, 0], [0, 1.2]];
    for (const [across, down] of corners) context.lineTo(x + across * size, y + down * size);
    context.closePath();
  }
  return kind === "taken" ? context.stroke() : context.fill();
}

// Pairs of a place and a label.
function ticksOf(view) {
  const least = (view.span * 110) / view.width, ticks = [];
  if (view.even) {
    const step = Math.ceil(least), isBrief = view.shown.at(-1).time - view.shown[0].time < 60;
    for (let at = Math.ceil(view.start / step) * step; at <= view.start + view.span && view.shown[at]; at += step) {
      ticks.push([view.x(at), clock(view.shown[at].time, isBrief)]);
    }
    return ticks;
  }
  const step = STEPS_SECONDS.find((one) => one >= least) ?? Math.ceil(least / 86400) * 86400;
  const zone = new Date(view.start * 1000).getTimezoneOffset() * 60;
  for (let count = Math.ceil((view.start - zone) / step); count * step + zone <= view.start + view.span; count++) {
    const time = count * step + zone, isMidnight = step >= 86400 || (step >= 1 && clock(time) === "00:00:00");
    ticks.push([view.x(time), isMidnight ? day(time) : clock(time, step < 1)]);
  }
  return ticks;
}

function binned({ shown, first, last }, count) {
  const all = new Array(count).fill(0), refused = new Array(count).fill(0);
  for (const event of shown) {
    const bin = Math.min(count - 1, Math.floor(((event.position - first) / (last - first)) * count));
    all[bin]++;
    if (event.kind === "refusal") refused[bin]++;
  }
  return [all, refused];
}

// The whole run as bars of activity, with the part in sight framed.
function paintOverview(view, colour, inSight) {
  const height = 38, context = pen(byId("overview"), view.box.offsetWidth, height);
  const { left, width, first, last } = view, count = Math.max(1, Math.floor(width / 4));
  if (view.bins?.[0].length !== count) view.bins = binned(view, count);
  const [all, refused] = view.bins;
  const from = left + ((view.start - first) / (last - first)) * width, across = Math.max(2, (view.span / (last - first)) * width);
  Object.assign(context, { fillStyle: colour("chosen"), strokeStyle: colour("commit") }).fillRect(from - 2, 1, across + 4, height - 2);
  const most = Math.max(...all);
  for (const [bins, name] of [[all, "read"], [refused, "refusal"]]) {
    context.fillStyle = colour(name);
    bins.forEach((events, bin) => {
      const tall = events && Math.max(1.5, (events / most) * (height - 8));
      context.fillRect(left + (bin * width) / count, height - 2 - tall, 3, tall);
    });
  }
  if (across < width - 1) context.strokeRect(from - 2, 1, across + 4, height - 2);
  Object.assign(context, { fillStyle: colour("quiet") }).fillText(counted(inSight, "event"), 6, height / 2, left - MARGIN - 10);
}
