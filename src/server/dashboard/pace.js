// Works out rates from spans. It knows nothing of the page.

/** @import {Snapshot, Span} from "./types.d.ts" */

const RATE_SECONDS = 5;

/** @type {(values: number[]) => number} */
export const sum = (values) => values.reduce((all, each) => all + each, 0);

/** @type {(snapshot: Snapshot) => Span[]} */
export const deliveries = ({ pools }) =>
  pools.filter((pool) => pool.role !== "transform").flatMap((pool) => pool.spans);

/**
 * The records finished between two moments, with each span's spread over its length.
 * @type {(spans: Span[], from: number, to: number) => number}
 */
export function recordsBetween(spans, from, to) {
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
export function pace(spans, age) {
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
