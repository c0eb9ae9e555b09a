// The panel about one event, or about a version that has none in this report.

const MOST_MEMBERS = 8;
const MISSING = {
  "not kept": "This content is not kept: it has expired, was purged, or was never read through the mount.",
  "too big": "This is too big for the report.",
  binary: "This is binary, or text in UTF-16 or UTF-32.",
  secret: "This is a secret, or a copy of one, so its content is left out.",
  "over budget": "The report had no room for this. Narrow it with --since or a path.",
};

function verb(event) {
  if (event.kind === "refusal") return "refused";
  return event.other_path ? "moved" : event.action ?? event.kind;
}

function excerpt(found, isDiff) {
  if (found.missing) return [html("p", { class: "quiet" }, MISSING[found.missing])];
  if (!found.text) return [html("p", { class: "quiet" }, "No lines differ.")];
  const classes = isDiff ? { "+": "added", "-": "removed", "@": "quiet", "\\": "quiet" } : {};
  const lines = found.text.replace(/\n$/, "").split("\n").map((line) => html("span", { class: classes[line[0]] ?? "" }, line));
  return [html("pre", {}, lines), ...(found.cut ? [html("p", { class: "quiet hint" }, "The rest is left out.")] : [])];
}

const quoted = (title, found, isDiff) => (found ? [html("h3", {}, title), ...excerpt(found, isDiff)] : []);

function missedVersions({ path, missed, more_missed: hasMore }, page) {
  const rows = missed.map(({ version, agent }) => {
    const key = versionKey({ path, version }), made = page.made.get(key), node = page.nodes.get(key);
    const name = made ? link(key, () => page.choose(made)) : node ? link(key, () => page.chooseNode(node)) : key;
    return html("div", {}, name, agent ? ` by ${agent}` : ", as it was found");
  });
  return [hasMore && "Earlier versions, and", ...rows];
}

// Steps through the events that share the chosen one's mark.
function markPager(event, page) {
  const events = event?.lane ? page.timeline.markOf(event).events : [], at = events.indexOf(event);
  const step = (text, label, by) => html("button", { "aria-label": label, click: () => page.choose(events.at((at + by) % events.length)) }, text);
  return events.length > 1 && html("p", { id: "pager", class: "quiet", "data-count": events.length },
    step("‹", "Previous in this mark", -1), step("›", "Next in this mark", 1), `${number(at + 1)} of ${number(events.length)} in this mark`);
}

function showDetails(event, node, page) {
  const one = event ?? node, other = event?.other, isRefusal = Boolean(event?.explanation);
  const links = (nodes) => nodes.map((input) => html("div", {}, link(subject(input), () => page.chooseNode(input))));
  const relation = { read: "Written", sent: "Taken", taken: "Sent" }[event?.kind];
  const together = (page.commits.get(event?.commit) ?? []).filter((member) => member !== event);
  const members = together.slice(0, MOST_MEMBERS).map((member) =>
    html("div", {}, `${verb(member)} `, link(subject(member), () => page.choose(member))));
  const rows = [
    ["Agent", one.agent],
    ["Missed", event?.missed?.length && missedVersions(event, page)],
    ["Turn", event?.turn && turnLink(event.turn, page)],
    ["Step", event?.commit && `${event.commit}${event.cause ? `, ${event.cause}` : ""}${event.forced ? ", forced" : ""}`],
    [event?.action === "moved to" ? "To" : "From", event?.other_path],
    ["Conversation", one.message?.conversation],
    [relation, other && link(`by ${other.agent} at ${clock(other.time, true)}`, () => page.choose(other))],
    ["Reason", event?.reason],
    ["Command", event?.command && html("code", {}, event.command)],
    ["Spec", node?.spec && `${node.spec.name} (${node.spec.digest.slice(0, 8)})`],
    ["Made from", node?.inputs.length && [...links(node.inputs), node.more && "and more"]],
    ["Same step", members.length && [...members, together.length > MOST_MEMBERS && "and more"]],
    ["Incomplete", node?.gaps.map((gap) => page.facts.gap_texts[gap]).join("; ")],
  ].filter(([, value]) => value);
  const texts = event?.kind === "taken" ? other : event;
  const parts = [
    markPager(event, page),
    event && html("p", { class: "quiet" },
      html("span", { class: `badge ${GROUPS[event.kind]}` }, verb(event)), `${day(event.time)}, ${clock(event.time, true)}`),
    event && !event.lane && html("p", { class: "quiet hint" }, "The timeline hides this event. ", link("Show all", () => page.showAll())),
    html("h2", {}, isRefusal && !one.message ? one.path : subject(one)),
    isRefusal && html("p", {}, event.explanation),
    !event && html("p", { class: "quiet" }, "No event in this report made this version."),
    html("dl", {}, rows.flatMap(([name, value]) => [html("dt", {}, name), html("dd", {}, value)])),
    ...quoted(isRefusal ? `What ${event.agent} had missed` : "Diff", texts?.diff, true),
    ...quoted("What the save would have done to the file", texts?.draft, true),
    ...quoted("Body", texts?.body, false),
  ];
  const panel = byId("details"), hadFocus = panel.contains(document.activeElement), label = document.activeElement.ariaLabel;
  panel.replaceChildren(...parts.filter(Boolean));
  panel.scrollTop = 0;
  const button = [...panel.querySelectorAll("#pager button")].find((one) => one.ariaLabel === label);
  if (hadFocus) (button ?? panel).focus({ preventScroll: true });
}
