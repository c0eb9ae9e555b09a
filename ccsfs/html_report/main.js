// Unpacks the facts, shows the figures and the tables, and ties the parts together.

const MOST_OUTPUTS = 500;

class Page {
  constructor(facts) {
    this.facts = facts;
    this.graph = new Graph(facts.lineage, (node) => this.chooseNode(node));
    this.commits = new Map();
    this.connect();
    this.showHead();
    this.showFigures();
    this.showContended();
    document.querySelector("main").hidden = false;
    this.timeline = new Timeline(facts.events, (event) => this.choose(event));
    this.showControls();
    const { events } = facts;
    const telling = events.findLast((one) => one.stale) ?? events.findLast((one) => one.kind === "commit") ?? events.at(-1);
    if (telling) this.choose(telling);
    else {
      byId("details").append(html("p", { class: "quiet" }, "Nothing happened in this time."));
      this.graph.show();
    }
  }

  // A read leads to its version's commit, and a message's sending and taking to each other.
  connect() {
    const made = new Map(), nodes = new Map(this.facts.lineage.map((node) => [versionKey(node), node]));
    for (const event of this.facts.events) {
      if (event.kind === "commit") made.set(versionKey(event), event);
      else if (event.kind === "sent") made.set(event.path, event);
      else if (event.kind === "read") event.other = made.get(versionKey(event));
      else if (event.kind === "taken" && (event.other = made.get(event.path))) event.other.other = event;
      if (event.commit) {
        if (!this.commits.has(event.commit)) this.commits.set(event.commit, []);
        this.commits.get(event.commit).push(event);
      }
      if (event.node != null) Object.assign(this.facts.lineage[event.node], { event });
    }
    this.nodeOf = (event) => this.facts.lineage[event.node ?? event.other?.node] ?? nodes.get(versionKey(event));
  }

  choose(event) {
    showDetails(event, this.facts.lineage[event.node], this);
    this.timeline.reveal(event);
    this.graph.show(this.nodeOf(event));
  }

  chooseNode(node) {
    showDetails(node.event, node, this);
    this.timeline.reveal(node.event);
    this.graph.show(node);
  }

  showHead() {
    const { workspace, path, events, agents, figures, now, cut, content, since } = this.facts;
    const title = [workspace.split("/").at(-1), path].filter(Boolean).join("/");
    byId("title").textContent = title;
    document.title = `${title}: ccsfs report`;
    const start = events[0]?.time, counts = ["commit", "read", "message", "refusal"].map((kind) => counted(figures[`${kind}s`], kind));
    const time = start && `${duration(events.at(-1).time - start)} from ${day(start)}, ${clock(start)}`;
    byId("summary").textContent = [counted(agents.length, "agent"), ...counts, time].filter(Boolean).join(" · ");
    const unlisted = figures.reads - events.filter((event) => event.kind === "read").length;
    byId("notes").textContent = [
      `${workspace}, as of ${day(now)}, ${clock(now)}.`,
      since && `It starts at ${day(since)}, ${clock(since)}${cut ? ", since a report has no room for the whole history" : ""}.`,
      unlisted && `The timeline leaves out the first ${counted(unlisted, "read")}.`,
      content ? "This file holds content of the workspace; `ccsfs report --no-content` makes one without." : "Content and commands are left out.",
    ].filter(Boolean).join(" ");
  }

  showFigures() {
    const all = this.facts.figures, judged = all.outputs - all.unjudged_outputs;
    const gaps = Object.entries(all.gaps).map(([gap, outputs]) => `${number(outputs)} ${gap}`).join(", ");
    const card = (kind, name, value, ...notes) =>
      html("div", { class: `card ${["0", "–"].includes(value) ? "" : kind}` }, html("p", {}, name), html("p", { class: "value" }, value),
        html("p", { class: "quiet" }, notes.filter(Boolean).join(" · ")));
    byId("figures").append(
      card("refusal", "Stale saves stopped", number(all.stale_saves_stopped),
        all.stale_saves_stopped ? "Each would have overwritten unseen work" : "No save was refused as stale",
        all.merged_saves && `${number(all.merged_saves)} more merged`),
      card("commit", "Median time to recover", all.recoveries ? duration(all.median_recovery_seconds) : "–",
        `${number(all.recoveries)} recovered`, all.recoveries && `longest ${duration(all.longest_recovery_seconds)}`,
        all.unrecovered && `${number(all.unrecovered)} did not`),
      card("merged", "Invalid messages", number(all.invalid_messages),
        `${number(all.messages)} accepted`, all.invalid_saves && counted(all.invalid_saves, "invalid save"),
        all.out_of_scope && `${number(all.out_of_scope)} out of scope`),
      card("message", "Outputs with complete lineage", judged ? `${Math.floor((100 * all.complete_outputs) / judged)}%` : "–",
        `${number(all.complete_outputs)} of ${number(judged)}`, gaps && `gaps: ${gaps}`,
        all.unjudged_outputs && `${number(all.unjudged_outputs)} more not followed`));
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
      const only = () => {
        this.filter((byId("filter").value = file.path));
        this.choose(this.timeline.shown.findLast((event) => event.explanation) ?? this.timeline.shown.at(-1) ?? this.timeline.chosen);
        byId("lanes").focus();
      };
      return html("tr", {}, html("td", {}, link(file.path, only), share),
        [file.collisions, file.handovers, file.agents].map((value) => html("td", {}, number(value))));
    });
    box.append(html("table", {}, html("tr", {}, Object.entries(columns).map(([name, title]) => html("th", { title }, name))), rows));
  }

  filter(text) {
    this.timeline.text = text;
    this.timeline.arrange();
  }

  showControls() {
    const { timeline } = this, present = new Set(this.facts.events.map((event) => GROUPS[event.kind]));
    const toggle = (change) => ({ currentTarget: button }) => {
      const isOn = button.getAttribute("aria-pressed") !== "true";
      button.setAttribute("aria-pressed", isOn);
      change(isOn);
      timeline.arrange();
    };
    for (const group of new Set(Object.values(GROUPS).filter((one) => present.has(one)))) {
      const click = toggle((isOn) => timeline.hidden[isOn ? "delete" : "add"](group));
      byId("kinds").append(html("button", { class: group, "aria-pressed": true, click }, group === "merged" ? "merged saves" : `${group}s`));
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
