// What the server sends. The times of spans and moves are in seconds ago.

export interface Snapshot {
  pools: Pool[];
  is_tracked: boolean;
  run?: Run;
  hub?: { overview: Overview; jobs: Job[] };
}

export interface Pool {
  role: string;
  name: string;
  age: number;
  servers: Server[];
  spans: Span[];
  moves: Move[];
}

export interface Server {
  number: number;
  url: string;
  state: string;
  in_flight: number;
  records: number;
  failovers: number;
  last_error: string | null;
  is_failing: boolean;
}

export interface Span {
  server: number;
  start: number;
  end: number | null;
  requests: number;
  records: number;
  seconds: number;
  error: string | null;
}

export interface Move {
  at: number;
  from: number;
  to: number;
  chunk: number;
  cause: string;
}

export interface Run {
  title: string;
  done: number;
  rejected: number;
  pending: number;
  expected: number | null;
  rejects: { input: string; line: number; error: string; server: number | null; record: string }[];
}

export interface Overview {
  id: string;
  mode: string;
  queue_bytes: number;
  unrouted: number;
  rejected: number;
  skew: number | null;
  children: { name: string; documents: number; queued: number }[];
}

export interface Job {
  id: string;
  status: string;
  kind: string;
  batch: string | null;
  documents: number;
  received: string;
  rejected: number;
  rejects: Reject[];
  children: { name: string; status: string; documents: number; rejects: Reject[] }[];
}

export interface Reject {
  reference: string | null;
  stage: string;
  child: string | null;
  error: string;
}

export interface Retried {
  resent: number;
  skipped_count: number;
}

export interface Trace {
  steps: (TrackedEvent & { times: number })[];
  outcomes: (TrackedEvent & { state: string })[];
}

export interface TrackedEvent {
  time: string;
  event: string;
  source: string;
  batch: string | null;
  job: string | null;
  detail: string | null;
}
