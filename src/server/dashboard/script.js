// The dashboard. Text from a server only ever becomes a text node, never markup.

/**
 * @typedef {{number: number, url: string, state: string, in_flight: number, records: number,
 *   failovers: number, last_error: string | null, is_failing: boolean}} Server
 * @typedef {{server: number, start: number, end: number | null, requests: number, records: number,
 *   seconds: number, error: string | null}} Span Its start and end are in seconds ago.
 * @typedef {{at: number, from: number, to: number, chunk: number, cause: string}} Move
 * @typedef {{role: string, name: string, age: number, servers: Server[], spans: Span[], moves: Move[]}} Pool
 * @typedef {{reference: string | null, stage: string, child: string | null, error: string}} HubReject
 * @typedef {{name: string, status: string, documents: number, rejects: HubReject[]}} Delivery
 * @typedef {{id: string, status: string, kind: string, batch: string | null, documents: number,
 *   received: string, rejected: number, rejects: HubReject[], children: Delivery[]}} Job
 * @typedef {{name: string, documents: number, queued: number}} Child
 * @typedef {{id: string, mode: string, queue_bytes: number, unrouted: number, rejected: number,
 *   skew: number | null, children: Child[]}} Overview
 * @typedef {{input: string, line: number, error: string, server: number | null, record: string}} RunReject
 * @typedef {{title: string, done: number, rejected: number, pending: number, expected: number | null,
 *   rejects: RunReject[]}} Run
 * @typedef {{pools: Pool[], is_tracked: boolean, run?: Run, hub?: {overview: Overview, jobs: Job[]}}} Snapshot
 * @typedef {{time: string, event: string, source: string, batch: string | null, job: string | null,
 *   detail: string | null}} TrackedEvent
 * @typedef {{steps: (TrackedEvent & {times: number})[], outcomes: (TrackedEvent & {state: string})[]}} Trace
 * @typedef {Node | string} Content
 * @typedef {[label: string, value: string, note?: string, tone?: string]} Figure
 */

const REFRESH_MS = 1000;
const RATE_SECONDS = 5;
const WINDOW_SECONDS = [20, 40, 60, 120];
const MOST_LANES = 24;
const MOST_REJECTS = 20;
const LABEL_WIDTH = 96;
const LANE_HEIGHT = 34;

/** @type {Record<string, string>} */
const TONES = {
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
const TEMPORARY = ["initializing", "to_be_sent", "queued", "processing"];

/** @type {(id: string) => HTMLElement} */
const part = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
/** @type {(id: string) => HTMLInputElement} */
const input = (id) => /** @type {HTMLInputElement} */ (part(id));
/** @type {(value: number) => string} */
const whole = (value) => Math.round(value).toLocaleString("en");
/** @type {(value: number) => string} */
const brief = (value) => value.toLocaleString("en", { notation: "compact", maximumFractionDigits: 1 });
/** @type {(values: number[]) => number} */
const sum = (values) => values.reduce((all, each) => all + each, 0);

/** @type {(seconds: number) => string} */
function duration(seconds) {
  if (seconds < 1) return `${(seconds * 1000).toFixed(seconds < 0.01 ? 1 : 0)} ms`;
  if (seconds < 120) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  return seconds < 7200 ? `${whole(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

/** @type {(tag: string, className: string, ...content: Content[]) => HTMLElement} */
function element(tag, className, ...content) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...content);
  return made;
}

/** @type {(tag: string, attributes: Record<string, string | number>, ...content: Content[]) => SVGElement} */
function shape(tag, attributes, ...content) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, String(value));
  made.append(...content);
  return made;
}

/** @type {(state: string, words?: string) => HTMLElement} */
const pill = (state, words = state) =>
  element("span", `pill ${TONES[state] ?? ""}`, words.replace(state, state.replaceAll("_", " ")));

/**
 * `key` finds it again after a refresh.
 * @type {(words: string, key: string, act: () => unknown, className?: string) => HTMLElement}
 */
function button(words, key, act, className = "") {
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
function fill(id, headings, rows, whenEmpty = "") {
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
  const [table, body] = [part(id), element("tbody", "", ...all)];
  if (body.isEqualNode(table.firstChild)) return;
  const focused = table.querySelector(":focus");
  table.replaceChildren(body);
  if (focused instanceof HTMLElement)
    [...table.querySelectorAll("button")].find((each) => each.dataset.key === focused.dataset.key)?.focus();
}

/** @type {(path: string, method?: string) => Promise<unknown>} */
async function call(path, method = "GET") {
  const token = sessionStorage.getItem("token");
  const headers = new Headers(token ? { authorization: `Bearer ${token}` } : {});
  const response = await fetch(path, { method, headers, signal: AbortSignal.timeout(15_000) });
  const wasAsking = !part("login").hidden;
  part("login").hidden = response.status !== 401;
  if (response.status === 401 && !wasAsking) input("token").focus();
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

/** @type {(words: unknown) => void} */
function tell(words) {
  Object.assign(part("notice"), {
    textContent: words instanceof Error ? words.message : String(words),
    hidden: !words,
  });
}

/**
 * The records finished between two moments, with each span's spread over its length.
 * @type {(spans: Span[], from: number, to: number) => number}
 */
function recordsBetween(spans, from, to) {
  return sum(
    spans.map(({ start, end, records, error }) => {
      if (end === null || error !== null) return 0;
      const length = Math.max(start - end, 0.001);
      return (records * Math.max(0, Math.min(end + length, from) - Math.max(end, to))) / length;
    }),
  );
}

/**
 * Chunks in flight have yet to count, so it looks back over several of them.
 * @type {(spans: Span[], age: number) => {rate: number, latency: number | null}}
 */
function pace(spans, age) {
  const finished = spans.filter((span) => span.end !== null && span.error === null);
  const last = finished.at(-1);
  const reach = Math.min(age, 120, Math.max(RATE_SECONDS, last ? (4 * last.seconds) / last.requests : 0));
  const recent = finished.filter((span) => (span.end ?? 0) <= reach);
  const requests = sum(recent.map((span) => span.requests));
  return {
    rate: sum(recent.map((span) => span.records)) / Math.max(reach, 0.001),
    latency: requests ? sum(recent.map((span) => span.seconds)) / requests : null,
  };
}

/** @type {(pool: Pool, number: number) => string} */
function serverName(pool, number) {
  if (pool.role === "run") return `server ${number}`;
  return `${pool.name || pool.role}${pool.servers.length > 1 ? ` ${number}` : ""}`;
}

/** @type {(snapshot: Snapshot) => Span[]} */
const deliveries = ({ pools }) => pools.filter((pool) => pool.role !== "transform").flatMap((pool) => pool.spans);

/** @type {(snapshot: Snapshot) => void} */
function showFigures(snapshot) {
  const { pools, run, hub } = snapshot;
  const servers = pools.flatMap((pool) => pool.servers);
  const up = servers.filter((server) => server.state === "up").length;
  const { rate } = pace(deliveries(snapshot), pools[0].age);
  const rejected = run?.rejected ?? hub?.overview.rejected ?? 0;
  /** @type {Figure[]} */
  const figures = [];
  if (run) {
    const left = run.expected === null ? null : Math.max(0, run.expected - run.done - run.rejected);
    figures.push(["Done", whole(run.done), run.expected ? `${whole(100 - (100 * (left ?? 0)) / run.expected)}%` : ""]);
    figures.push(["Time left", left !== null && rate > 0 ? duration(left / rate) : "–"]);
  } else if (hub) {
    const { children, unrouted, queue_bytes, skew } = hub.overview;
    figures.push([
      "Documents held",
      whole(sum(children.map((child) => child.documents))),
      skew ? `skew ${skew.toFixed(2)}` : "",
    ]);
    figures.push([
      "Waiting",
      whole(unrouted + sum(children.map((child) => child.queued))),
      `${(queue_bytes / 1e6).toFixed(1)} MB`,
    ]);
  }
  figures.push(
    ["Rate", whole(rate), "/s"],
    ["Servers up", `${up} of ${servers.length}`, "", up < servers.length ? "wary" : ""],
  );
  figures.push(
    ["Failovers", whole(sum(servers.map((server) => server.failovers)))],
    ["Rejected", whole(rejected), "", rejected ? "bad" : ""],
  );
  part("figures").replaceChildren(
    ...figures.map(([label, value, note = "", tone = ""]) =>
      element("div", "", element("dt", "", label), element("dd", tone, value, " ", element("small", "", note))),
    ),
  );
}

/** @type {(snapshot: Snapshot) => void} */
function showServers({ pools, hub }) {
  const rows = pools.flatMap((pool) =>
    pool.servers.map((server) => {
      const { rate, latency } = pace(
        pool.spans.filter((span) => span.server === server.number),
        pool.age,
      );
      const queued = hub?.overview.children.find((child) => child.name === pool.name)?.queued ?? hub?.overview.unrouted;
      return [
        serverName(pool, server.number),
        element("span", "quiet", server.url),
        pill(server.state),
        ...(queued === undefined ? [] : [server.number === 1 ? whole(queued) : ""]),
        whole(server.in_flight),
        whole(rate),
        latency === null ? "–" : duration(latency),
        whole(server.records),
        element("span", server.is_failing ? "bad" : "quiet", server.last_error ?? ""),
      ];
    }),
  );
  const headings = [
    "",
    "address",
    "state",
    ...(hub ? [">waiting"] : []),
    ">in flight",
    ">records/s",
    ">latency",
    ">records",
    "*last error",
  ];
  fill("servers", headings, rows);
}

/**
 * Draws a chart on the time axis that both charts share.
 * @type {(id: string, height: number, reach: number, draw: (x: (ago: number) => number) => SVGElement[]) => void}
 */
function chart(id, height, reach, draw) {
  const width = part(id).clientWidth - 14;
  /** @type {(ago: number) => number} */
  const x = (ago) => width - (Math.min(ago, reach) / reach) * (width - LABEL_WIDTH);
  const ticks = [0, 1, 2, 3, 4]
    .map((nth) => (nth * reach) / 4)
    .flatMap((ago) => [
      shape("line", { class: "grid", x1: x(ago), x2: x(ago), y1: 0, y2: height }),
      shape("text", { x: x(ago), y: height + 15, "text-anchor": "middle" }, ago ? `−${ago} s` : "now"),
    ]);
  part(id).setAttribute("height", String(height + 20));
  part(id).replaceChildren(...ticks, ...draw(x));
}

/** @type {(snapshot: Snapshot, reach: number) => void} */
function showThroughput(snapshot, reach) {
  const [height, step, spans] = [110, reach / 40, deliveries(snapshot)];
  // The records of chunks in flight have yet to count, so the curve stops short of them.
  const usual = pace(spans, reach).latency ?? 0;
  const unsure = Math.min(
    2 * usual,
    Math.max(0, ...spans.filter((span) => span.end === null).map((span) => span.start)),
  );
  const moments = Array.from({ length: 40 }, (_, nth) => reach - (nth + 1) * step).filter(
    (ago) => ago >= unsure - step / 4 && ago < snapshot.pools[0].age + step,
  );
  const rates = moments.map((ago) => recordsBetween(spans, ago + step, ago) / step);
  const unit = 10 ** Math.floor(Math.log10(Math.max(2, ...rates))) / 2;
  const top = 2 * unit * Math.ceil(Math.max(2, ...rates) / unit / 2);
  /** @type {(rate: number) => number} */
  const y = (rate) => height - (rate / top) * (height - 8);
  chart("throughput", height, reach, (x) => {
    const points = moments.map((ago, nth) => `${x(ago + step / 2)},${y(rates[nth])}`).join(" ");
    const [left, right] = [moments[0] ?? 0, moments.at(-1) ?? 0].map((ago) => `${x(ago + step / 2)},${height}`);
    const levels = [0, top / 2, top].flatMap((rate) => [
      shape("line", { class: "grid", x1: x(reach), x2: x(0), y1: y(rate), y2: y(rate) }),
      shape("text", { x: LABEL_WIDTH - 10, y: y(rate) + 3, "text-anchor": "end" }, brief(rate)),
    ]);
    return [
      ...levels,
      shape("polygon", { class: "area", points: `${left} ${points} ${right}` }),
      shape("polyline", { class: "curve", points }),
    ];
  });
}

/**
 * A server's spans, in as many rows as it had chunks at once, up to four.
 * @type {(spans: Span[], top: number, x: (ago: number) => number) => SVGElement[]}
 */
function bars(spans, top, x) {
  /** @type {number[]} */
  const freeSince = [];
  const placed = spans
    .toSorted((one, other) => other.start - one.start)
    .map((span) => {
      // Spans of several requests overlap a little at their ends.
      const slack = span.requests > 1 ? span.seconds / span.requests + 0.05 : 0.005;
      const free = freeSince.findIndex((ago) => ago + slack >= span.start);
      const row =
        free >= 0 ? free : freeSince.length < 4 ? freeSince.length : freeSince.indexOf(Math.max(...freeSince));
      freeSince[row] = span.end ?? 0;
      return { span, row };
    });
  const height = (LANE_HEIGHT - 10) / Math.max(1, freeSince.length);
  return placed
    .toSorted((one, other) => Number(!!one.span.error) - Number(!!other.span.error))
    .map(({ span, row }) => {
      const kind = span.error ? "failed" : span.end === null ? "flying" : "done";
      const width = Math.max(span.error ? 5 : 1.5, x(span.end ?? 0) - x(span.start) - 1);
      const took = span.end === null ? `for ${duration(span.start)}` : `in ${duration(span.seconds / span.requests)}`;
      const words = `${span.requests > 1 ? `${span.requests} chunks, ` : ""}${whole(span.records)} records, ${took}`;
      const box = { class: kind, x: x(span.start), y: top + 5 + row * height, width, height: height - 1, rx: 1.5 };
      return shape("rect", box, shape("title", {}, span.error ? `${words}: ${span.error}` : words));
    });
}

/** @type {(pool: Pool, move: Move) => string} */
const moveInWords = (pool, { chunk, from, to, cause }) =>
  `chunk ${chunk} went from ${serverName(pool, from)} to ${serverName(pool, to)} (${cause})`;

/** @type {(snapshot: Snapshot, reach: number) => void} */
function showTimeline({ pools }, reach) {
  const all = pools.flatMap((pool) => pool.servers.map((server) => ({ pool, server })));
  // With no room for all, those in trouble are the ones to show.
  const lanes =
    all.length > MOST_LANES
      ? all
          .toSorted((one, other) => Number(other.server.is_failing) - Number(one.server.is_failing))
          .slice(0, MOST_LANES)
      : all;
  const moves = pools
    .flatMap((pool) => pool.moves.map((move) => ({ pool, move })))
    .filter(({ move }) => move.at < reach);
  chart("timeline", lanes.length * LANE_HEIGHT, reach, (x) => [
    ...lanes.flatMap(({ pool, server }, nth) => [
      shape(
        "text",
        { x: LABEL_WIDTH - 10, y: (nth + 0.5) * LANE_HEIGHT + 4, "text-anchor": "end" },
        serverName(pool, server.number).slice(-14),
      ),
      shape("rect", {
        class: "lane",
        x: x(reach),
        y: nth * LANE_HEIGHT + 3,
        width: x(0) - x(reach),
        height: LANE_HEIGHT - 7,
        rx: 3,
      }),
      ...bars(
        pool.spans.filter((span) => span.server === server.number && (span.end ?? 0) < reach),
        nth * LANE_HEIGHT,
        x,
      ),
    ]),
    ...moves.flatMap(({ pool, move }) => {
      const [from, to] = [move.from, move.to].map((number) =>
        lanes.findIndex((lane) => lane.pool === pool && lane.server.number === number),
      );
      const [left, start, end] = [x(move.at), (from + 0.5) * LANE_HEIGHT, (to + 0.5) * LANE_HEIGHT];
      const back = to > from ? -6 : 6;
      const d = `M${left},${start} V${end} M${left - 5},${end + back} L${left},${end} L${left + 5},${end + back}`;
      return from < 0 || to < 0
        ? []
        : [shape("path", { class: "move", d }, shape("title", {}, moveInWords(pool, move)))];
    }),
  ]);
  const [last] = moves.toSorted((one, other) => one.move.at - other.move.at);
  part("last-move").textContent = last
    ? `Last failover, ${duration(last.move.at)} ago: ${moveInWords(last.pool, last.move)}.`
    : "";
}

/** @type {(job: Job, action: "cancel" | "retry") => Promise<void>} */
async function act(job, action) {
  if (action === "cancel" && !confirm(`Drop what is unsent of job ${job.id}? That cannot be undone.`)) return;
  try {
    const { resent, skipped_count } = /** @type {{resent: number, skipped_count: number}} */ (
      await call(`v1/jobs/${job.id}/${action}`, "POST")
    );
    tell(
      action === "retry"
        ? `Job ${job.id}: ${resent} sent again, ${skipped_count} skipped as outdated.`
        : `Job ${job.id} was cancelled.`,
    );
  } catch (error) {
    tell(error);
  }
  await refresh();
}

/** @type {(jobs: Job[], isTracked: boolean) => void} */
function showJobs(jobs, isTracked) {
  const rows = jobs.map((job) => [
    job.id,
    new Date(job.received).toLocaleTimeString("en-GB"),
    job.batch ?? element("span", "quiet", job.kind === "push" ? "" : job.kind),
    whole(job.documents),
    pill(job.status),
    element("span", "", ...job.children.map((child) => pill(child.status, `${child.name}: ${child.status}`))),
    element(
      "div",
      "number",
      TEMPORARY.includes(job.status) ? button("Cancel", `cancel ${job.id}`, () => act(job, "cancel")) : "",
      job.rejected ? button("Retry", `retry ${job.id}`, () => act(job, "retry")) : "",
    ),
  ]);
  fill(
    "jobs",
    ["job", "received", "batch", ">documents", "status", "*children", ""],
    rows,
    "Nothing has been pushed yet.",
  );
  const rejects = jobs.flatMap((job) =>
    [job, ...job.children]
      .flatMap((holder) => holder.rejects)
      .map(({ reference, child, stage, error }) => [
        reference && isTracked
          ? button(reference, `trace ${job.id} ${reference}`, () => trace(reference), "link")
          : (reference ?? ""),
        job.id,
        child ?? stage,
        error,
      ]),
  );
  fill("rejects", ["*reference", "job", "rejected by", "*why"], rejects.slice(0, MOST_REJECTS), "None in these jobs.");
}

/** @type {(snapshot: Snapshot) => void} */
function show(snapshot) {
  const { run, hub, pools } = snapshot;
  part("live").hidden = false;
  part("jobs-card").hidden = !hub;
  part("title").textContent = run ? `run ${run.title}` : `hub ${hub?.overview.id}, ${hub?.overview.mode} mode`;
  document.title = `chunkrelay ${part("title").textContent}`;
  const reach = WINDOW_SECONDS.find((seconds) => seconds > pools[0].age) ?? 120;
  showFigures(snapshot);
  showServers(snapshot);
  showThroughput(snapshot, reach);
  showTimeline(snapshot, reach);
  if (hub) showJobs(hub.jobs, snapshot.is_tracked);
  if (run) {
    const rows = run.rejects
      .toReversed()
      .map(({ input, line, server, error, record }) => [
        `${input}:${line}`,
        String(server ?? ""),
        error,
        element("code", "", record),
      ]);
    fill("rejects", ["place", ">server", "*why", "*record"], rows, "None so far.");
  }
}

/** @type {() => Promise<void>} */
async function refresh() {
  const snapshot = /** @type {Snapshot | null} */ (await call("v1/dashboard").catch(() => null));
  const state = snapshot ? "live" : part("login").hidden ? "offline" : "locked";
  if (part("liveness").textContent !== state)
    Object.assign(part("liveness"), { textContent: state, className: `pill ${TONES[state] ?? ""}` });
  part("live").classList.toggle("stale", !snapshot);
  if (snapshot) show(snapshot);
}

/** @type {(reference: string) => Promise<void>} */
async function trace(reference) {
  try {
    const { steps, outcomes } = /** @type {Trace} */ (
      await call(`v1/trace?reference=${encodeURIComponent(reference)}`)
    );
    tell("");
    part("trace-title").textContent = `Trace of ${reference}`;
    part("outcomes").replaceChildren(
      ...outcomes.map(({ state, event, source, detail }) =>
        element(
          "li",
          "",
          pill(state, state === "stopped" ? `no further than ${event}` : event),
          source,
          " ",
          element("span", "quiet", detail ?? ""),
        ),
      ),
    );
    const rows = steps.map(({ times, time, source, event, batch, job, detail }) => [
      new Date(time).toLocaleString("en-GB"),
      `+${duration((Date.parse(time) - Date.parse(steps[0].time)) / 1000)}`,
      source,
      pill(event, times > 1 ? `${event} ${times} times` : event),
      batch ?? "",
      job ?? "",
      detail ?? "",
    ]);
    fill(
      "events",
      ["time", ">after", "source", "event", "batch", "job", "*detail"],
      rows,
      "It has no events. Those of the last second may still be on their way.",
    );
    part("trace").hidden = false;
    part("trace").focus();
  } catch (error) {
    tell(error);
  }
}

/** @type {() => void} */
function closeTrace() {
  part("trace").hidden = true;
  tell("");
}

part("search").addEventListener("submit", (event) => {
  event.preventDefault();
  trace(input("reference").value);
});
part("login").addEventListener("submit", async (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", input("token").value.trim());
  input("token").value = "";
  await refresh();
  tell(part("login").hidden ? "" : "That is not its token.");
});
part("trace-close").addEventListener("click", closeTrace);
part("theme").addEventListener("click", () => {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem("theme", dataset.theme);
});
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") closeTrace();
  if (event.key === "/" && !(event.target instanceof HTMLInputElement)) {
    event.preventDefault();
    input("reference").select();
    input("reference").focus();
  }
});

document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
for (;;) {
  if (!document.hidden) await refresh();
  await new Promise((wake) => setTimeout(wake, REFRESH_MS));
}
