// What page/mod.rs embeds. The Rust types of the same names describe each field.

interface Label {
  name: string;
  path: string | null;
  kind: string;
  op: string | null;
  device: number;
  devices?: number[];
  flops: number;
  bytes: number;
  details: [string, string][];
}

type Span = [
  lane: number,
  label: number,
  start: number,
  time: number,
  number: number | null,
  within: number | null,
  after: number[],
];

interface Sample {
  label: number;
  time: number;
  value: number;
  within?: number;
}

interface Effort {
  name: string;
  time: number;
  steps: number;
  restarts: number;
  refits: number;
  outcome: string | null;
  has_failed: boolean;
  batch: number | null;
}

interface Task {
  label: number;
  stream: number;
  within: number | null;
  after: number[];
}

interface Outline {
  name: string;
  device: number;
  reason: string;
  tasks: Task[];
}

interface Trace {
  header: {
    end: number;
    devices: { name: string; ceiling: { flops: number; bytes: number } | null }[];
    lanes: { device: number | null; name: string }[];
    labels: Label[];
    graphs: Outline[];
    efforts?: Effort[];
  };
  spans: Span[];
  samples: Sample[];
}

interface Share {
  name: string;
  kind: string;
  count: number;
  time: number;
  own: number;
}

type Idle = { device: string; waited_for: string | null } & Record<string, number>;

interface Crossing {
  from: string;
  to: string;
  count: number;
  bytes: number;
  time: number;
  copies: string[];
}

interface Failure {
  cause: string;
  node: string | null;
  problem: string | null;
  bands: string[];
  ridges: number[];
  span: number | null;
}

interface Kernel {
  label: number;
  name: string;
  device: string;
  count: number;
  time: number;
  longest: number;
  bytes_per_second: number;
  flops_per_second: number;
  of_ceiling: [number, number] | null;
}

interface Findings {
  analysis: {
    title: string;
    verdict: string;
    warnings: string[];
    failure: Failure | null;
    critical_path: Share[];
    idle: Idle[];
    kernels: Kernel[];
    transfers: Kernel[];
    crossings: Crossing[];
    traits: Effort[];
    iterations: Share[];
  };
  path: number[];
  idle: [device: number, stretches: number[]][];
  causes: string[];
}

/** Stretches of time in order, which do not overlap. */
interface Strip {
  starts: number[];
  ends: number[];
  /** A span's index or, for idle time, the bitwise complement of its cause's. */
  ids: number[];
  /** For idle time, by cause, the total before each stretch and after the last. */
  totals?: Float64Array[];
}

/** A row of the timeline. A group's heading has neither a strip nor samples. */
interface Row {
  name: string;
  group: string;
  height: number;
  /** From the top of the first row, unless its group is folded. */
  top: number | null;
  lane?: number;
  strip?: Strip;
  /** Those of its strip that the search has found. */
  found?: Strip;
  samples?: Sample[];
}

/** What the timeline shows. */
interface View {
  from: number;
  to: number;
  selected: number | null;
  searching: boolean;
  /** The row that the keys act on. */
  cursor: Row | null;
}

/** Whether a span is wanted. */
type Filter = (id: number) => boolean;

/** A column of a table. It sorts by `key`, and shows `cell`. */
interface Column<T> {
  name: string;
  key(item: T): number | string;
  cell(item: T): (string | Node)[];
}

/** What the rest of the page can ask of the timeline. */
interface Actions {
  /** Selects a span, and brings it into view. */
  reveal(id: number): void;
  /** Highlights some spans, which the search box then calls `text`, and goes to the longest. */
  highlight(text: string, isWanted: Filter): void;
  /** Centres on a time. */
  goTo(time: number): void;
}
