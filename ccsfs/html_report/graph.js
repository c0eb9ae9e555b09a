// The lineage graph, from inputs on the left to outputs on the right. Of a large one, the part around one version.

const WHOLE_NODES = 40, AROUND_NODES = 25, STEP_NODES = 6;
const NODE_WIDTH = 148, NODE_HEIGHT = 38, COLUMN_WIDTH = 184, ROW_HEIGHT = 52;

class Graph {
  constructor(nodes, choose) {
    Object.assign(this, { nodes, choose });
    nodes.forEach((node, at) => Object.assign(node, { at, users: [] }));
    for (const node of nodes) {
      node.inputs = node.inputs.map((at) => nodes[at]);
      for (const input of node.inputs) input.users.push(node);
    }
  }

  // Step by step, with only a few of each step after the first, so that the picture is wide and not tall.
  reach(root, side, most) {
    const found = new Set([root]);
    for (let step = [root], room = most; step.length; room = most === Infinity ? most : STEP_NODES) {
      step = [...new Set(step.flatMap((node) => node[side]))].filter((node) => !found.has(node));
      step = step.slice(0, Math.min(room, most - found.size));
      for (const node of step) found.add(node);
    }
    return found;
  }

  show(chosen) {
    const box = byId("graph"), { nodes } = this, hadFocus = box.contains(document.activeElement);
    if (!nodes.length) return box.replaceChildren(html("p", { class: "quiet" }, "Nothing was written."));
    const root = (this.root = chosen ?? this.root ?? nodes.at(-1)), isWhole = nodes.length <= WHOLE_NODES;
    const before = this.reach(root, "inputs", isWhole ? Infinity : AROUND_NODES);
    const some = isWhole ? new Set(nodes) : new Set([...before, ...this.reach(root, "users", 2 * STEP_NODES)]);
    const places = layOut([...some].sort((one, other) => one.at - other.at)), all = [...places.values()];
    const edges = [...some].flatMap((node) =>
      node.inputs.filter((input) => some.has(input)).map((input) =>
        svg("path", { d: route(places.get(input), places.get(node)), class: chosen && before.has(node) ? "near" : "" })));
    const width = Math.max(...all.map((one) => one.x)) + NODE_WIDTH + 4, height = Math.max(...all.map((one) => one.y)) + ROW_HEIGHT;
    box.replaceChildren(svg("svg", { width, height }, edges, [...places].map(([node, place]) => this.draw(node, place, chosen, some))));
    box.scrollLeft = places.get(root).x - (box.clientWidth - NODE_WIDTH) / 2;
    box.scrollTop = places.get(root).y - box.clientHeight / 2;
    if (hadFocus) box.querySelector(".chosen")?.focus({ preventScroll: true });
    const part = isWhole ? "" : `${some.size} of ${counted(nodes.length, "version")}, around ${subject(root)}; choose one to go on from there. `;
    byId("graph-note").textContent = `${part}Inputs are on the left. Blue lines lead to the chosen version. Dashed: changed since. Amber: its inputs are not all known.`;
  }

  draw(node, { x, y }, chosen, some) {
    const kind = node.gaps.length ? "merged" : node.message ? "message" : node.agent ? "commit" : "read";
    const hasMore = node.more || node.inputs.some((input) => !some.has(input)), choose = () => this.choose(node);
    const name = subject({ ...node, sender: null }); // The second line has the sender.
    const attributes = {
      class: `${kind} ${node.changed ? "changed" : ""} ${node === chosen ? "chosen" : ""}`,
      transform: `translate(${x} ${y})`,
      tabindex: 0,
      role: "button",
      click: choose,
      keydown: (key) => ["Enter", " "].includes(key.key) && (key.preventDefault(), choose()),
    };
    return svg("g", attributes,
      svg("title", {}, subject(node)),
      svg("rect", { width: NODE_WIDTH, height: NODE_HEIGHT, rx: node.message ? 16 : 5 }),
      svg("text", { x: 10, y: 16 }, shortened(name.length > 19 ? name.replace(/^.*\//, "…/") : name, 20)),
      svg("text", { x: 10, y: 31, class: "quiet" }, shortened(`${node.agent ?? "found"}${hasMore ? " · and more" : ""}`, 23)));
  }
}

// Past other columns it runs between two rows, since behind a version it would seem to lead there.
function route(from, to) {
  const x = from.x + NODE_WIDTH, gap = COLUMN_WIDTH - NODE_WIDTH, [start, end] = [from.y, to.y].map((y) => y + NODE_HEIGHT / 2);
  const bend = (left, y, next) => `C${left + gap * 0.6} ${y} ${left + gap * 0.4} ${next} ${left + gap} ${next}`;
  if (to.x - x <= gap) return `M${x} ${start}${bend(x, start, end)}`;
  const between = start + (ROW_HEIGHT / 2) * (end < start ? -1 : 1) + ((from.x / COLUMN_WIDTH) % 3 | 0) * 3 - 3;
  return `M${x} ${start}${bend(x, start, between)}H${to.x - gap}${bend(to.x - gap, between, end)}`;
}

// Each goes one column after its last input, and as near to the row of its inputs as the others allow.
function layOut(nodes) {
  const depths = new Map(), columns = [], places = new Map();
  const known = (others, map) => others.filter((one) => map.has(one)).map((one) => map.get(one));
  for (const node of nodes) depths.set(node, Math.max(-1, ...known(node.inputs, depths)) + 1);
  for (const node of nodes) {
    const users = known(node.users, depths);
    if (users.length && !depths.get(node)) depths.set(node, Math.max(0, Math.min(...users) - 1));
    (columns[depths.get(node)] ??= []).push(node);
  }
  const tallest = Math.max(...columns.filter(Boolean).map((column) => column.length));
  columns.forEach((column, depth) => {
    const pull = (node) => known(node.inputs, places).reduce((sum, { y }, _, all) => sum + y / all.length, 0);
    column.sort((one, other) => pull(one) - pull(other)).forEach((node, row) => {
      places.set(node, { x: 2 + depth * COLUMN_WIDTH, y: 4 + (row + ((tallest - column.length) >> 1)) * ROW_HEIGHT });
    });
  });
  return places;
}
