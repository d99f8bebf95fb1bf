// Draws the throughput and the chunks at each server, over one axis of time.

import { part, shape } from "./elements.js";
import { deliveries, pace, recordsBetween } from "./pace.js";
import { brief, duration, serverName, whole } from "./words.js";

/** @import {Move, Pool, Server, Snapshot, Span} from "./types.d.ts" */
/** @typedef {(ago: number) => number} Axis Gives the x of a moment. */
/** @typedef {{pool: Pool, server: Server}} Lane */

const WINDOW_SECONDS = [20, 40, 60, 120];
const LABEL_WIDTH = 96;
const CURVE_HEIGHT = 110;
const CURVE_POINTS = 40;
const LANE_HEIGHT = 34;
const MOST_LANES = 24;
const MOST_ROWS = 4;

/** @type {(snapshot: Snapshot) => void} */
export function showCharts(snapshot) {
  const reach = WINDOW_SECONDS.find((seconds) => seconds > snapshot.pools[0].age) ?? Math.max(...WINDOW_SECONDS);
  showThroughput(snapshot, reach);
  showTimeline(snapshot, reach);
}

/**
 * Draws a chart on the time axis that both charts share.
 * @type {(id: string, height: number, reach: number, draw: (x: Axis) => SVGElement[]) => void}
 */
function chart(id, height, reach, draw) {
  const width = part(id).clientWidth - 14;
  /** @type {Axis} */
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
  const step = reach / CURVE_POINTS;
  const spans = deliveries(snapshot);
  // The records of chunks in flight have yet to count, so the curve stops short of them.
  const usual = pace(spans, reach).latency ?? 0;
  const unsure = Math.min(
    2 * usual,
    Math.max(0, ...spans.filter((span) => span.end === null).map((span) => span.start)),
  );
  const moments = Array.from({ length: CURVE_POINTS }, (_, nth) => reach - (nth + 1) * step).filter(
    (ago) => ago >= unsure - step / 4 && ago < snapshot.pools[0].age + step,
  );
  const rates = moments.map((ago) => recordsBetween(spans, ago + step, ago) / step);
  // The top of the scale and its half are both round numbers.
  const unit = 10 ** Math.floor(Math.log10(Math.max(2, ...rates))) / 2;
  const top = 2 * unit * Math.ceil(Math.max(2, ...rates) / unit / 2);
  /** @type {(rate: number) => number} */
  const y = (rate) => CURVE_HEIGHT - (rate / top) * (CURVE_HEIGHT - 8);
  chart("throughput", CURVE_HEIGHT, reach, (x) => {
    const points = moments.map((ago, nth) => `${x(ago + step / 2)},${y(rates[nth])}`).join(" ");
    const [left, right] = [moments[0] ?? 0, moments.at(-1) ?? 0].map((ago) => `${x(ago + step / 2)},${CURVE_HEIGHT}`);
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

/** @type {(snapshot: Snapshot, reach: number) => void} */
function showTimeline({ pools }, reach) {
  const lanes = chooseLanes(pools);
  const moves = pools
    .flatMap((pool) => pool.moves.map((move) => ({ pool, move })))
    .filter(({ move }) => move.at < reach);
  chart("timeline", lanes.length * LANE_HEIGHT, reach, (x) => [
    ...lanes.flatMap((lane, nth) => drawLane(lane, nth * LANE_HEIGHT, reach, x)),
    ...moves.flatMap(({ pool, move }) => drawMove(pool, move, lanes, x)),
  ]);
  const [last] = moves.toSorted((one, other) => one.move.at - other.move.at);
  part("last-move").textContent = last
    ? `Last failover, ${duration(last.move.at)} ago: ${moveInWords(last.pool, last.move)}.`
    : "";
}

/**
 * With no room for all, those in trouble are the ones to show.
 * @type {(pools: Pool[]) => Lane[]}
 */
function chooseLanes(pools) {
  const all = pools.flatMap((pool) => pool.servers.map((server) => ({ pool, server })));
  if (all.length <= MOST_LANES) return all;
  return all
    .toSorted((one, other) => Number(other.server.is_failing) - Number(one.server.is_failing))
    .slice(0, MOST_LANES);
}

/** @type {(lane: Lane, top: number, reach: number, x: Axis) => SVGElement[]} */
function drawLane({ pool, server }, top, reach, x) {
  const name = serverName(pool, server.number).slice(-14);
  const spans = pool.spans.filter((span) => span.server === server.number && (span.end ?? 0) < reach);
  return [
    shape("text", { x: LABEL_WIDTH - 10, y: top + LANE_HEIGHT / 2 + 4, "text-anchor": "end" }, name),
    shape("rect", { class: "lane", x: x(reach), y: top + 3, width: x(0) - x(reach), height: LANE_HEIGHT - 7, rx: 3 }),
    ...bars(spans, top, x),
  ];
}

/**
 * A server's spans, in as many rows as it had chunks at once, up to `MOST_ROWS`.
 * @type {(spans: Span[], top: number, x: Axis) => SVGElement[]}
 */
function bars(spans, top, x) {
  /** @type {number[]} */
  const freeSince = [];
  const placed = spans
    .toSorted((one, other) => other.start - one.start)
    .map((span) => {
      // Spans of several requests overlap a little at their ends.
      const slack = span.requests > 1 ? span.seconds / span.requests + 0.05 : 0.005;
      let row = freeSince.findIndex((ago) => ago + slack >= span.start);
      if (row < 0) row = freeSince.length < MOST_ROWS ? freeSince.length : freeSince.indexOf(Math.max(...freeSince));
      freeSince[row] = span.end ?? 0;
      return { span, row };
    });
  const height = (LANE_HEIGHT - 10) / Math.max(1, freeSince.length);
  // Failures are drawn last, so that nothing covers them.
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

/**
 * An arrow from lane to lane, if both are shown.
 * @type {(pool: Pool, move: Move, lanes: Lane[], x: Axis) => SVGElement[]}
 */
function drawMove(pool, move, lanes, x) {
  const [from, to] = [move.from, move.to].map((number) =>
    lanes.findIndex((lane) => lane.pool === pool && lane.server.number === number),
  );
  if (from < 0 || to < 0) return [];
  const left = x(move.at);
  const tail = (from + 0.5) * LANE_HEIGHT;
  const tip = (to + 0.5) * LANE_HEIGHT;
  const barbs = tip + (to > from ? -6 : 6);
  const path = `M${left},${tail} V${tip} M${left - 5},${barbs} L${left},${tip} L${left + 5},${barbs}`;
  return [shape("path", { class: "move", d: path }, shape("title", {}, moveInWords(pool, move)))];
}

/** @type {(pool: Pool, move: Move) => string} */
const moveInWords = (pool, { chunk, from, to, cause }) =>
  `chunk ${chunk} went from ${serverName(pool, from)} to ${serverName(pool, to)} (${cause})`;
