// The embedded trace, and the name and colour of each thing in it.

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @type {Trace} */
export const { header, spans, samples } = JSON.parse(byId("trace").textContent ?? "");
/** @type {Findings} */
export const findings = JSON.parse(byId("findings").textContent ?? "");
export const { analysis, causes } = findings;
export const kernelOf = new Map([...analysis.kernels, ...analysis.transfers].map((kernel) => [kernel.label, kernel]));

/** The ops that take most time have colours of their own, and the rest share one. */
const rankedOps = [...new Set(analysis.kernels.map((kernel) => header.labels[kernel.label].op))].slice(0, 5);

/**
 * The name of a colour in style.css.
 * @param {string} kind
 * @param {string | null} op
 */
export function colourOf(kind, op) {
  return kind === "node" ? `node${rankedOps.includes(op) ? rankedOps.indexOf(op) : 5}` : kind;
}

export const labelColours = header.labels.map((label) => colourOf(label.kind, label.op));

/** @param {number} id A span, or the complement of a cause. */
export function nameOf(id) {
  if (id < 0) return causes[~id];
  const [, label, , , number] = spans[id];
  return header.labels[label].name + (number === null ? "" : ` ${number}`);
}

/** @type {Map<number, Sample[]>} By label. */
export const counters = Map.groupBy(samples, (sample) => sample.label);

/** @type {Map<number | null, Effort[]>} By the band of a batch. */
export const batches = Map.groupBy(header.efforts ?? [], (effort) => effort.batch);

/** @type {Map<string, number[]>} By trait, the bands of its batches. */
export const batchesOf = new Map(analysis.traits.map(({ name }) => [name, []]));
header.efforts?.forEach(({ name, batch }) => batch === null || batchesOf.get(name)?.push(batch));

/** @param {string} device Its name, which this gives without its model. */
export const short = (device) => device.split(" (")[0];
