// Unpacks the facts, shows the figures and the tables, and ties the parts together.

const MOST_OUTPUTS = 500;

class Page {
  constructor(facts) {
    this.facts = facts;
    this.graph = new Graph(facts.lineage, (node) => this.chooseNode(node));
    this.commits = new Map();
    this.turns = new Map(facts.turns.map((turn) => [turn.turn, turn]));
    this.connect();
    this.words = new Filter(facts.events);
    this.showHead();
    showWork(this);
    this.showFigures();
    this.showContended();
    document.querySelector("main").hidden = false;
    this.timeline = new Timeline(facts.events, (event) => this.choose(event), () => this.updatePager());
    this.showControls();
    this.filter(history.state?.filter ?? ""); // As it was, after Back or a reload.
    const events = this.timeline.shown.length ? this.timeline.shown : facts.events;
    const telling = events.findLast((one) => one.stale) ?? events.findLast((one) => one.kind === "commit") ?? events.at(-1);
    if (telling) this.show(telling, facts.lineage[telling.node]);
    else {
      byId("details").append(html("p", { class: "quiet" }, "Nothing happened in this time."));
      this.graph.show();
    }
  }

  // A read leads to its version's step, and a message's sending and taking to each other.
  connect() {
    const made = (this.made = new Map()), nodes = (this.nodes = new Map(this.facts.lineage.map((node) => [versionKey(node), node])));
    for (const node of this.facts.lineage) if (node.message) node.sender = node.agent;
    for (const event of this.facts.events) {
      if (event.kind === "commit") made.set(versionKey(event), event);
      else if (event.kind === "sent") made.set(event.path, event);
      else if (event.kind === "read") event.other = made.get(versionKey(event));
      else if (event.kind === "taken" && (event.other = made.get(event.path))) event.other.other = event;
      if (event.message) event.sender = (event.kind === "taken" ? event.other : event)?.agent;
      if (event.commit) {
        if (!this.commits.has(event.commit)) this.commits.set(event.commit, []);
        this.commits.get(event.commit).push(event);
      }
      if (event.node != null) Object.assign(this.facts.lineage[event.node], { event });
    }
    this.nodeOf = (event) => this.facts.lineage[event.node ?? event.other?.node] ?? nodes.get(versionKey(event));
  }

  show(event, node) {
    this.chosen = [event, node];
    this.timeline.reveal(event);
    showDetails(event, node, this);
    this.graph.show(node ?? this.nodeOf(event));
  }

  // Zooming splits and joins marks.
  updatePager() {
    const [event] = this.chosen ?? [], count = event?.lane ? this.timeline.markOf(event).events.length : 1;
    if (count !== Number(byId("pager")?.dataset.count ?? 1)) showDetails(...this.chosen, this);
  }

  choose(event) {
    this.show(event, this.facts.lineage[event.node]);
    this.scrollToMark(event);
  }

  chooseNode(node) {
    this.show(node.event, node);
    byId("details").scrollIntoView({ block: "nearest" });
  }

  // In a narrow window the details lie over the foot of the page, and the mark must stay above them.
  scrollToMark(event) {
    const details = byId("details"), isOver = getComputedStyle(details).position === "sticky";
    if (!isOver) details.scrollIntoView({ block: "nearest" });
    if (!event.lane) return;
    const y = byId("canvas").getBoundingClientRect().top + this.timeline.y(event.lane, event.kind);
    scrollBy(0, y - clamp(y, MARGIN, innerHeight - (isOver ? details.offsetHeight : 0) - MARGIN));
  }

  // Filters the timeline, and chooses its last event, or the last of those preferred.
  showOnly(text, isPreferred) {
    this.filter(text);
    if (!this.timeline.shown.some(isPreferred)) this.showAll(text);
    const { shown } = this.timeline, event = shown.findLast(isPreferred) ?? shown.at(-1);
    byId("timeline").scrollIntoView({ block: "nearest" });
    byId("lanes").focus({ preventScroll: true });
    if (event) this.choose(event);
  }

  showAll(text = "") {
    this.timeline.hidden.clear();
    for (const button of byId("kinds").children) button.setAttribute("aria-pressed", true);
    this.filter(text);
  }

  showHead() {
    const { workspace, path, events, agents, figures, now, cut, content, since, work } = this.facts;
    const title = [workspace.split("/").at(-1), path].filter(Boolean).join("/");
    byId("title").textContent = title;
    document.title = `${title}: ccsfs report`;
    const start = events[0]?.time, counts = ["commit", "read", "message", "refusal"].map((kind) => counted(figures[`${kind}s`], kind === "commit" ? "step" : kind));
    const time = start && `${duration(events.at(-1).time - start)} from ${day(start)}, ${clock(start)}`;
    byId("summary").textContent = [counted(agents.length, "agent"), ...counts, time].filter(Boolean).join(" · ");
    const unlisted = figures.reads - events.filter((event) => event.kind === "read").length;
    byId("notes").textContent = [
      `${workspace}, as of ${day(now)}, ${clock(now)}.`,
      since && `It starts at ${day(since)}, ${clock(since)}${cut ? ", since a report has no room for the whole history" : ""}.`,
      unlisted && `The timeline leaves out the first ${counted(unlisted, "read")}.`,
      content ? "This file holds content of the workspace; `ccsfs report --no-content` makes one without." : "Content, prompts and commands are left out.",
      !work && "Uncommitted work is left out, since that needs a git repository that works.",
    ].filter(Boolean).join(" ");
  }

  showFigures() {
    const all = this.facts.figures, judged = all.outputs - all.unjudged_outputs;
    const gaps = Object.entries(all.gaps).map(([gap, outputs]) => `${number(outputs)} ${gap}`).join(", ");
    // Text that leads to the events of these figures, if there are any.
    const to = (text, ...keys) => {
      const wanted = keys.filter((key) => present.has(key)).map((key) => `in:${key}`);
      return wanted.length ? link(text, () => this.showOnly(wanted.join(" "), (event) => event.explanation)) : text;
    };
    const part = (key, words) => all[key] && to(`${number(all[key])} ${words}`, key);
    const present = new Set(this.facts.events.flatMap((event) => event.counted_in ?? []));
    const card = (kind, name, value, ...notes) =>
      html("div", { class: `card ${["0", "–"].includes(value) ? "" : kind}` }, html("p", {}, name), html("p", { class: "value" }, value),
        html("p", { class: "quiet" }, notes.filter(Boolean).flatMap((note, at) => [at && " · ", note])));
    byId("figures").append(
      card("refusal", "Stale saves stopped", to(number(all.stale_saves_stopped), "stale_saves_stopped"),
        all.stale_saves_stopped ? "Each would have overwritten unseen work" : "No save was refused as stale",
        part("merged_saves", "more merged")),
      card("commit", "Median time to recover", all.recoveries ? to(duration(all.median_recovery_seconds), "recoveries") : "–",
        `${number(all.recoveries)} recovered`,
        all.recoveries && to(`longest ${duration(all.longest_recovery_seconds)}`, "longest_recovery_seconds"),
        part("unrecovered", "did not")),
      card("merged", "Invalid messages", to(number(all.invalid_messages), "invalid_messages"),
        to(`${number(all.messages)} accepted`, "messages"),
        all.invalid_saves && to(counted(all.invalid_saves, "invalid save"), "invalid_saves"), part("out_of_scope", "out of scope")),
      card("message", "Outputs with complete lineage",
        judged ? to(`${Math.floor((100 * all.complete_outputs) / judged)}%`, "complete_outputs") : "–",
        `${number(all.complete_outputs)} of ${number(judged)}`, gaps && to(`gaps: ${gaps}`, "gaps"),
        part("unjudged_outputs", "more not followed")));
  }

  showContended() {
    const files = this.facts.contended, box = byId("contended");
    if (!files.length) return box.append(html("p", { class: "quiet" }, "No two agents met on a file."));
    const measure = files[0].collisions ? "collisions" : "handovers";
    const columns = {
      File: "Choose one to see only its events",
      Collisions: "Saves that were stale, merged, or kept out by another agent",
      Handovers: "Versions by another agent than the one before",
      Agents: "Those that wrote it or collided on it",
    };
    const rows = files.map((file) => {
      const share = html("div", { class: `share ${measure === "collisions" ? "refusal" : "commit"}` });
      share.style.width = `${(100 * file[measure]) / files[0][measure]}%`;
      const only = () => this.showOnly(JSON.stringify(file.path), (event) => event.explanation);
      return html("tr", {}, html("td", {}, link(file.path, only), share),
        [file.collisions, file.handovers, file.agents].map((value) => html("td", {}, number(value))));
    });
    box.append(html("table", {}, html("tr", {}, Object.entries(columns).map(([name, title]) => html("th", { title }, name))), rows));
  }

  filter(text) {
    if (byId("filter").value !== text) byId("filter").value = text;
    history.replaceState({ filter: text }, "");
    this.timeline.matches = this.words.parse(text);
    this.arrange();
  }

  arrange() {
    this.timeline.arrange();
    this.timeline.reveal(this.timeline.chosen);
    if (this.chosen) showDetails(...this.chosen, this);
  }

  showControls() {
    const { timeline } = this, present = new Set(this.facts.events.map((event) => GROUPS[event.kind]));
    const toggle = (change) => ({ currentTarget: button }) => {
      const isOn = button.getAttribute("aria-pressed") !== "true";
      button.setAttribute("aria-pressed", isOn);
      change(isOn);
      this.arrange();
    };
    for (const group of new Set(Object.values(GROUPS).filter((one) => present.has(one)))) {
      const click = toggle((isOn) => timeline.hidden[isOn ? "delete" : "add"](group));
      byId("kinds").append(html("button", { class: group, "aria-pressed": true, click }, GROUP_NAMES[group]));
    }
    byId("even").onclick = toggle((even) => Object.assign(timeline, { even }));
    byId("filter").oninput = ({ target }) => this.filter(target.value);
    for (const [id, key] of [["in", "+"], ["out", "-"], ["fit", "0"]]) byId(id).onclick = () => timeline.press(key);
    const outputs = this.facts.lineage.filter((node) => node.event && !node.changed && !node.message).slice(-MOST_OUTPUTS).reverse();
    byId("outputs").append(html("option", {}, "Go to an output…"), ...outputs.map((node) => html("option", {}, subject(node))));
    byId("outputs").hidden = !outputs.length;
    byId("outputs").onchange = ({ target }) => target.selectedIndex && this.chooseNode(outputs[target.selectedIndex - 1]);
  }
}

async function unpack() {
  const text = atob(byId("facts").textContent), bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

const ready = unpack().then((facts) => new Page(facts));
