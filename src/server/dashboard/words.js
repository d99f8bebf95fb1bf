// Numbers, times and servers, in words.

/** @import {Pool} from "./types.d.ts" */

/** @type {(value: number) => string} */
export const whole = (value) => Math.round(value).toLocaleString("en");

/** @type {(value: number) => string} */
export const brief = (value) => value.toLocaleString("en", { notation: "compact", maximumFractionDigits: 1 });

/** @type {(seconds: number) => string} */
export function duration(seconds) {
  if (seconds < 1) return `${(seconds * 1000).toFixed(seconds < 0.01 ? 1 : 0)} ms`;
  if (seconds < 120) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  return seconds < 7200 ? `${whole(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

/** @type {(pool: Pool, number: number) => string} */
export function serverName(pool, number) {
  if (pool.role === "run") return `server ${number}`;
  return `${pool.name || pool.role}${pool.servers.length > 1 ? ` ${number}` : ""}`;
}
