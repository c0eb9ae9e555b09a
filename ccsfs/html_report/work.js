// Each owner's uncommitted work. A diff gets its nodes when it is opened.

const OPEN_LINES = 14, MOST_OPEN_FILES = 3, FIRST_FILES = 50;

function showWork(page) {
  const { work } = page.facts, box = byId("owners"), button = byId("by-turn");
  byId("work").hidden = !work;
  if (!work) return;
  byId("head").textContent = work.head ? `against HEAD, ${work.head.slice(0, 8)}` : "before the first commit";
  const show = (byTurn) => {
    button.setAttribute("aria-pressed", byTurn);
    box.replaceChildren(...work.owners.map((owner) => ownerCard(owner, byTurn && owner.turns.length, page)));
    if (!work.owners.length) box.append(html("p", { class: "quiet" }, "There is none."));
  };
  button.hidden = !work.owners.some((owner) => owner.turns.length);
  button.onclick = () => show(button.getAttribute("aria-pressed") !== "true");
  show(true);
}

function ownerCard(owner, byTurn, page) {
  const state = { true: "running", false: "ended" }[owner.running];
  const whole = new Map(owner.files.map((file) => [file.path, file]));
  let opened = 0;
  const opens = (file) => file.diff?.text?.split("\n").length <= OPEN_LINES && file.diff.text && opened++ < MOST_OPEN_FILES;
  const rows = (files) => {
    const first = files.slice(0, FIRST_FILES).map((file) => fileRow(file, whole.get(file.path), opens(file)));
    const more = link(`${number(files.length - FIRST_FILES)} more`, () => more.replaceWith(...rows(files.slice(FIRST_FILES))));
    return files.length > FIRST_FILES ? [...first, more] : first;
  };
  const turnRows = ({ turn, files }) => [
    html("h4", {}, turn ? turnLink(turn, page) : html("span", { class: "quiet" }, "Before its first turn")), ...rows(files)];
  return html("article", {},
    html("div", { class: "bar" },
      html("h3", {}, owner.agent), state && html("span", { class: `badge ${owner.running ? "message" : "read"}` }, state),
      html("span", { class: "quiet" }, counted(owner.files.length, "file")), plusMinus(owner.files)),
    html("div", { class: "files" }, byTurn ? owner.turns.toReversed().flatMap(turnRows) : rows(owner.files)));
}

function turnLink(turn, page) {
  const { prompt } = page.turns.get(turn) ?? {};
  return [link(`Turn ${turn}`, () => page.showOnly(`turn:${turn}`, (event) => event.kind === "commit")), prompt && ` ${prompt}`];
}

function plusMinus(files) {
  const [added, removed] = ["added", "removed"].map((key) => files.reduce((sum, file) => sum + file[key], 0));
  return html("span", { class: "lines" },
    added && html("span", { class: "plus" }, `+${number(added)}`), removed && html("span", { class: "minus" }, ` −${number(removed)}`));
}

// `whole` is all of its owner's work on that file.
function fileRow(file, whole, isOpen) {
  const entangled = whole?.entangled_with.join(", "), shared = whole?.shared_with.join(", ");
  const action = file.from ? `moved from ${file.from}` : file.action !== "changed" && file.action;
  const title = [
    html("code", {}, file.path), action && html("span", { class: "quiet" }, action),
    shared && html("span", { class: entangled ? "overlap" : "quiet" }, entangled ? `same lines as ${entangled}` : `also ${shared}`),
    plusMinus([file]),
  ];
  if (!file.diff) return html("div", { class: "file" }, title);
  const fill = () => row.children.length > 1 || row.append(...excerpt(file.diff, true));
  const row = html("details", { toggle: fill }, html("summary", { class: "file" }, title));
  return Object.assign(row, { open: isOpen });
}
