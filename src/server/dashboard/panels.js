// Fills in the page's figures and tables. It calls no server.

import { button, element, fill, part, pill } from "./elements.js";
import { deliveries, pace, sum } from "./pace.js";
import { duration, serverName, whole } from "./words.js";

/** @import {Job, Overview, Run, Snapshot, Trace} from "./types.d.ts" */
/** @typedef {[label: string, value: string, note?: string, tone?: string]} Figure */

const MOST_REJECTS = 20;
const TEMPORARY = ["initializing", "to_be_sent", "queued", "processing"];

/** @type {(snapshot: Snapshot) => void} */
export function showFigures(snapshot) {
  const { pools, run, hub } = snapshot;
  const servers = pools.flatMap((pool) => pool.servers);
  const up = servers.filter((server) => server.state === "up").length;
  const { rate } = pace(deliveries(snapshot), pools[0].age);
  const rejected = run?.rejected ?? hub?.overview.rejected ?? 0;
  /** @type {Figure[]} */
  const figures = [
    ...(run ? figuresOfRun(run, rate) : []),
    ...(hub ? figuresOfHub(hub.overview) : []),
    ["Rate", whole(rate), "/s"],
    ["Servers up", `${up} of ${servers.length}`, "", up < servers.length ? "wary" : ""],
    ["Failovers", whole(sum(servers.map((server) => server.failovers)))],
    ["Rejected", whole(rejected), "", rejected ? "bad" : ""],
  ];
  part("figures").replaceChildren(
    ...figures.map(([label, value, note = "", tone = ""]) =>
      element("div", "", element("dt", "", label), element("dd", tone, value, " ", element("small", "", note))),
    ),
  );
}

/** @type {(run: Run, rate: number) => Figure[]} */
function figuresOfRun({ done, rejected, expected }, rate) {
  const left = Math.max(0, (expected ?? 0) - done - rejected);
  return [
    ["Done", whole(done), expected ? `${whole(100 - (100 * left) / expected)}%` : ""],
    ["Time left", expected !== null && rate > 0 ? duration(left / rate) : "–"],
  ];
}

/** @type {(overview: Overview) => Figure[]} */
function figuresOfHub({ children, unrouted, queue_bytes, skew }) {
  const held = sum(children.map((child) => child.documents));
  const waiting = unrouted + sum(children.map((child) => child.queued));
  return [
    ["Documents held", whole(held), skew ? `skew ${skew.toFixed(2)}` : ""],
    ["Waiting", whole(waiting), `${(queue_bytes / 1e6).toFixed(1)} MB`],
  ];
}

/** @type {(snapshot: Snapshot) => void} */
export function showServers({ pools, hub }) {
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

/** @type {(jobs: Job[], cancel: (job: Job) => unknown, retry: (job: Job) => unknown) => void} */
export function showJobs(jobs, cancel, retry) {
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
      TEMPORARY.includes(job.status) ? button("Cancel", `cancel ${job.id}`, () => cancel(job)) : "",
      job.rejected ? button("Retry", `retry ${job.id}`, () => retry(job)) : "",
    ),
  ]);
  fill(
    "jobs",
    ["job", "received", "batch", ">documents", "status", "*children", ""],
    rows,
    "Nothing has been pushed yet.",
  );
}

/**
 * With `trace`, each reference is a button for it.
 * @type {(jobs: Job[], trace?: (reference: string) => unknown) => void}
 */
export function showRejectsOfJobs(jobs, trace) {
  const rejects = jobs.flatMap((job) =>
    [job, ...job.children]
      .flatMap((holder) => holder.rejects)
      .map(({ reference, child, stage, error }) => [
        reference && trace
          ? button(reference, `trace ${job.id} ${reference}`, () => trace(reference), "link")
          : (reference ?? ""),
        job.id,
        child ?? stage,
        error,
      ]),
  );
  fill("rejects", ["*reference", "job", "rejected by", "*why"], rejects.slice(0, MOST_REJECTS), "None in these jobs.");
}

/** @type {(run: Run) => void} */
export function showRejectsOfRun({ rejects }) {
  const rows = rejects
    .toReversed()
    .map(({ input, line, server, error, record }) => [
      `${input}:${line}`,
      String(server ?? ""),
      error,
      element("code", "", record),
    ]);
  fill("rejects", ["place", ">server", "*why", "*record"], rows, "None so far.");
}

/** @type {(reference: string, trace: Trace) => void} */
export function showTrace(reference, { steps, outcomes }) {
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
}
