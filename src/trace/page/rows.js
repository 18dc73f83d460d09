// Sorts the trace into the timeline's rows.

import { causes, counters, findings, header, spans } from "./data.js";

const [HEADING_HEIGHT, LANE_HEIGHT, COUNTER_HEIGHT] = [24, 20, 24];

/** @returns {Strip} */
const emptyStrip = () => ({ starts: [], ends: [], ids: [] });

/** @type {(strip: Strip, start: number, end: number, id: number) => void} */
function extend(strip, start, end, id) {
  strip.starts.push(start);
  strip.ends.push(end);
  strip.ids.push(id);
}

/**
 * @param {number[]} flat A start, a length and an index, over and over.
 * @param {(index: number) => number} toId
 */
function unflatten(flat, toId) {
  const strip = emptyStrip();
  for (let i = 0; i < flat.length; i += 3) extend(strip, flat[i], flat[i] + flat[i + 1], toId(flat[i + 2]));
  return strip;
}

/**
 * The first index from `low` at which `values`, which are in order, exceed `limit`.
 * @param {number[]} values
 * @param {number} limit
 */
export function firstAbove(values, limit, low = 0) {
  for (let high = values.length; low < high;) {
    const middle = (low + high) >>> 1;
    if (values[middle] > limit) high = middle;
    else low = middle + 1;
  }
  return low;
}

/** @param {number[]} flat As for `unflatten`, with causes. */
function idleStrip(flat) {
  const strip = unflatten(flat, (cause) => ~cause);
  const { starts, ends, ids } = strip;
  const totals = causes.map((_, cause) => {
    const before = new Float64Array(ids.length + 1);
    ids.forEach((id, i) => (before[i + 1] = before[i] + (~id === cause ? ends[i] - starts[i] : 0)));
    return before;
  });
  return { ...strip, totals };
}

export const pathStrip = unflatten(findings.path, (span) => span);

export const inOrder = spans.map((_, id) => id).sort((a, b) => spans[a][2] - spans[b][2] || spans[a][3] - spans[b][3]);

const strips = header.lanes.map(emptyStrip);
for (const id of inOrder) extend(strips[spans[id][0]], spans[id][2], spans[id][2] + spans[id][3], id);

/**
 * @param {number | null} device
 * @returns {Row[]}
 */
function groupOf(device) {
  const group = device === null ? "Iterations" : header.devices[device].name;
  /** @type {Row[]} */
  const own = [];
  /** @type {(name: string, height: number, contents: Partial<Row>) => number} */
  const add = (name, height, contents) => own.push({ name, group, height, top: 0, ...contents });
  header.lanes.forEach(({ device: owner, name }, lane) => {
    if (owner === device) add(name, LANE_HEIGHT, { lane, strip: strips[lane] });
  });
  if (device === null) add("critical path", LANE_HEIGHT, { strip: pathStrip });
  for (const [, flat] of findings.idle.filter(([owner]) => owner === device)) {
    add("idle, by cause", LANE_HEIGHT, { strip: idleStrip(flat) });
  }
  for (const [id, samples] of counters) {
    const label = header.labels[id];
    if (label.kind !== "counter" && label.device === device) add(label.name, COUNTER_HEIGHT, { samples });
  }
  return own.length > 0 ? [{ name: group, group, height: HEADING_HEIGHT, top: 0 }, ...own] : [];
}

/** The bands, then the GPUs, then the CPU. */
export const rows = [null, ...header.devices.map((_, i) => (i + 1) % header.devices.length)].flatMap(groupOf);

export const rowOfLane = new Map(rows.map((row) => [row.lane, row]));

/** @type {Set<string>} */
export const folded = new Set();

/** @param {Row} row */
export const isHeading = (row) => !row.strip && !row.samples;

/** Gives each row its top, and returns the height of them all. */
export function stackRows() {
  let height = 0;
  for (const row of rows) {
    row.top = folded.has(row.group) && !isHeading(row) ? null : height;
    height += row.top === null ? 0 : row.height;
  }
  return height;
}

/**
 * Notes in each row the spans that a search has found.
 * @param {Filter} isFound
 */
export function markFound(isFound) {
  for (const row of rows) {
    const [strip, found] = [row.strip, emptyStrip()];
    strip?.ids.forEach((id, i) => id >= 0 && isFound(id) && extend(found, strip.starts[i], strip.ends[i], id));
    row.found = found;
  }
}
