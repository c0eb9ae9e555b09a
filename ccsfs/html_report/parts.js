// What the page's parts share. Strings only ever become text nodes.
"use strict";

const byId = (id) => document.getElementById(id);
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const number = (value) => value.toLocaleString("en");
const counted = (value, thing) => `${number(value)} ${thing}${value === 1 ? "" : "s"}`;
const versionKey = (one) => `${one.path}@${one.version}`;

// Each kind's colour and switch. Of several events in one mark, the last kind shows.
const GROUPS = { read: "read", commit: "commit", sent: "message", taken: "message", merged: "merged", refusal: "refusal" };
const GROUP_NAMES = { read: "reads", commit: "steps", message: "messages", merged: "merged saves", refusal: "refusals" };

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else node.setAttribute(name, value);
  }
  node.append(...children.flat().filter(Boolean));
  return node;
}

const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const link = (text, click) => html("button", { class: "link", click }, text);

function duration(seconds) {
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  const [size, unit] = [[172800, [86400, "days"]], [7200, [3600, "h"]], [120, [60, "min"]], [0, [1, "s"]]]
    .find(([start]) => seconds >= start)[1];
  return `${(seconds / size).toFixed(1)} ${unit}`;
}

function clock(time, withFraction) {
  const format = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
  if (withFraction) format.fractionalSecondDigits = 3;
  return new Date(Math.round(time * 1000)).toLocaleTimeString("en", format);
}

const day = (time) => new Date(time * 1000).toLocaleDateString("en-GB", { dateStyle: "medium" });

// Of an event or a version. A message has its `sender` from `Page.connect`.
function subject(one) {
  if (one.message) return `${one.message.type}${one.sender ? ` from ${one.sender}` : ""} to ${one.message.receiver}`;
  return one.version ? versionKey(one) : one.path;
}

function shortened(text, most) {
  const characters = [...text], head = Math.floor(most / 3);
  return characters.length <= most ? text : `${characters.slice(0, head).join("")}…${characters.slice(head + 1 - most).join("")}`;
}

// The first index whose item is at least `value`.
function firstFrom(items, value, key) {
  let low = 0, high = items.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (key(items[middle]) < value) low = middle + 1;
    else high = middle;
  }
  return low;
}
