// Makes the page's elements. Text from a server only ever becomes a text node, never markup.

/** @typedef {Node | string} Content */

/** @type {Record<string, string>} */
export const TONES = {
  up: "good",
  finished: "good",
  done: "good",
  committed: "good",
  processed: "good",
  live: "good",
  down: "bad",
  failed: "bad",
  invalid_id: "bad",
  rejected: "bad",
  offline: "bad",
  benched: "wary",
  silent: "wary",
  trial: "wary",
  mixed: "wary",
  stopped: "wary",
  retried: "wary",
  processing: "busy",
  queued: "busy",
  to_be_sent: "busy",
  initializing: "busy",
};

/** @type {(id: string) => HTMLElement} */
export const part = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @type {(id: string) => HTMLInputElement} */
export const input = (id) => /** @type {HTMLInputElement} */ (part(id));

/** @type {(tag: string, className: string, ...content: Content[]) => HTMLElement} */
export function element(tag, className, ...content) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...content);
  return made;
}

/** @type {(tag: string, attributes: Record<string, string | number>, ...content: Content[]) => SVGElement} */
export function shape(tag, attributes, ...content) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, String(value));
  made.append(...content);
  return made;
}

/** @type {(state: string, words?: string) => HTMLElement} */
export const pill = (state, words = state) =>
  element("span", `pill ${TONES[state] ?? ""}`, words.replace(state, state.replaceAll("_", " ")));

/**
 * `key` finds it again after a refresh.
 * @type {(words: string, key: string, act: () => unknown, className?: string) => HTMLElement}
 */
export function button(words, key, act, className = "") {
  const made = element("button", className, words);
  made.dataset.key = key;
  made.addEventListener("click", act);
  return made;
}

/**
 * A heading that starts with > is of numbers, and one with * of text that wraps. A table that has not
 * changed is left alone, and otherwise keeps its focus.
 * @type {(id: string, headings: string[], rows: Content[][], whenEmpty?: string) => void}
 */
export function fill(id, headings, rows, whenEmpty = "") {
  const styles = headings.map((heading) => ({ ">": "number", "*": "wide" })[heading[0]] ?? "");
  /** @type {(tag: string, cells: Content[]) => HTMLElement} */
  const row = (tag, cells) => element("tr", "", ...cells.map((cell, column) => element(tag, styles[column], cell)));
  const head = row(
    "th",
    headings.map((heading) => heading.replace(/^[>*]/, "")),
  );
  const all = rows.length
    ? [head, ...rows.map((cells) => row("td", cells))]
    : [element("tr", "", element("th", "", whenEmpty))];
  const table = part(id);
  const body = element("tbody", "", ...all);
  if (body.isEqualNode(table.firstChild)) return;
  const focused = table.querySelector(":focus");
  table.replaceChildren(body);
  if (focused instanceof HTMLElement)
    [...table.querySelectorAll("button")].find((each) => each.dataset.key === focused.dataset.key)?.focus();
}

/** @type {(words: unknown) => void} */
export function tell(words) {
  Object.assign(part("notice"), {
    textContent: words instanceof Error ? words.message : String(words),
    hidden: !words,
  });
}
