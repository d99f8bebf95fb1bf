// Calls the server, answers the user, and keeps the page fresh.

import { showCharts } from "./charts.js";
import { input, part, TONES, tell } from "./elements.js";
import { showFigures, showJobs, showRejectsOfJobs, showRejectsOfRun, showServers, showTrace } from "./panels.js";

/** @import {Job, Retried, Snapshot, Trace} from "./types.d.ts" */

const REFRESH_MS = 1000;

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

/** @type {() => Promise<void>} */
async function refresh() {
  const snapshot = /** @type {Snapshot | null} */ (await call("v1/dashboard").catch(() => null));
  const state = snapshot ? "live" : part("login").hidden ? "offline" : "locked";
  if (part("liveness").textContent !== state)
    Object.assign(part("liveness"), { textContent: state, className: `pill ${TONES[state] ?? ""}` });
  part("live").classList.toggle("stale", !snapshot);
  if (snapshot) show(snapshot);
}

/** @type {(snapshot: Snapshot) => void} */
function show(snapshot) {
  const { run, hub } = snapshot;
  part("live").hidden = false;
  part("jobs-card").hidden = !hub;
  part("title").textContent = run ? `run ${run.title}` : `hub ${hub?.overview.id}, ${hub?.overview.mode} mode`;
  document.title = `chunkrelay ${part("title").textContent}`;
  showFigures(snapshot);
  showServers(snapshot);
  showCharts(snapshot);
  if (run) showRejectsOfRun(run);
  if (hub) {
    showJobs(hub.jobs, cancel, retry);
    showRejectsOfJobs(hub.jobs, snapshot.is_tracked ? trace : undefined);
  }
}

/** @type {(job: Job) => Promise<void>} */
async function cancel({ id }) {
  if (!confirm(`Drop what is unsent of job ${id}? That cannot be undone.`)) return;
  try {
    await call(`v1/jobs/${id}/cancel`, "POST");
    tell(`Job ${id} was cancelled.`);
  } catch (error) {
    tell(error);
  }
  await refresh();
}

/** @type {(job: Job) => Promise<void>} */
async function retry({ id }) {
  try {
    const { resent, skipped_count } = /** @type {Retried} */ (await call(`v1/jobs/${id}/retry`, "POST"));
    tell(`Job ${id}: ${resent} sent again, ${skipped_count} skipped as outdated.`);
  } catch (error) {
    tell(error);
  }
  await refresh();
}

/** @type {(reference: string) => Promise<void>} */
async function trace(reference) {
  try {
    const found = /** @type {Trace} */ (await call(`v1/trace?reference=${encodeURIComponent(reference)}`));
    tell("");
    showTrace(reference, found);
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
