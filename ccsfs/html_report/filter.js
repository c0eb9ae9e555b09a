// The timeline's filter. Each word narrows it, but whole names of one kind are alternatives, as in `alice bob plan.md`.

// A word, or a whole agent's name or path as a JSON string.
const FILTER_WORD = /"(?:[^"\\]|\\.)*"|\S+/g;

function unquoted(word) {
  try {
    return word.startsWith('"') ? JSON.parse(word) : null;
  } catch {
    return null;
  }
}

class Filter {
  constructor(events) {
    this.agents = new Set(events.map((event) => event.agent));
    this.paths = new Set(events.map((event) => event.path));
  }

  // Returns whether an event is wanted.
  parse(text) {
    const groups = new Map();
    for (const word of text.match(FILTER_WORD) ?? []) {
      const [kind, test] = this.meaning(word);
      groups.set(kind, [...(groups.get(kind) ?? []), test]);
    }
    const all = [...groups.values()];
    return (event) => all.every((tests) => tests.some((test) => test(event)));
  }

  // The word's kind, and its test.
  meaning(word) {
    const exact = unquoted(word), name = exact ?? word, [, key, value] = word.match(/^(in|turn):(\w+)$/) ?? [];
    const [, path, version] = word.match(/^(.+)@(\d+)$/) ?? [];
    const kind = this.agents.has(name) ? "agent" : this.paths.has(path) || this.paths.has(name) ? "path" : Symbol();
    if (key === "in") return [key, (event) => event.counted_in?.includes(value)];
    if (key === "turn") return [key, (event) => event.turn === Number(value)];
    if (exact !== null) return [kind, (event) => event.agent === exact || event.path === exact];
    const [part, pathPart] = [word, path].map((one) => one?.toLowerCase());
    return [kind, (event) => {
      const about = (event.message ? `${subject(event)} ${event.message.conversation}` : event.path).toLowerCase();
      const isVersion = path && !event.message && event.version === Number(version) && about.endsWith(pathPart);
      return isVersion || about.includes(part) || event.agent.toLowerCase().includes(part);
    }];
  }
}
