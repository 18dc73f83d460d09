// The analysis as tables. A click on a row finds its spans in the timeline.

import { analysis, batchesOf, byId, causes, colourOf, header, labelColours, short } from "./data.js";
import { bytes, duration, figures, flops, html, percent, swatch, whole } from "./format.js";
import { withLabel, withTraits } from "./search.js";
import { table } from "./table.js";

/** @type {Record<string, string>} */
const MEANINGS = {
  busy: "It ran at least one node.",
  transfer: "It waited for a copy.",
  compile: "Kernels were being compiled or loaded.",
  "start-up": "A device was being started, measured or stopped.",
  dependency: "It had work, and was between one node and the next.",
  peer: "In a split run, it had nothing to do until another device had finished.",
  host: "The host had given it nothing to do.",
};

/** @type {(part: number, colour: string) => HTMLElement} */
function meter(part, colour) {
  const style = `--part: ${Math.min(100 * part, 100)}%; --fill: var(--${colour})`;
  return html("span", { class: "meter" }, [html("i", { style }), percent(part)]);
}

/**
 * A column of numbers. It is blank where there is none.
 * @template T
 * @param {string} name
 * @param {(item: T) => number | undefined} value
 * @param {(value: number, item: T) => string | Node} show
 * @returns {Column<T>}
 */
function numeric(name, value, show) {
  /** @type {(item: T, own?: number) => (string | Node)[]} */
  const cell = (item, own = value(item)) => (own === undefined ? [] : [show(own, item)]);
  return { name, key: (item) => value(item) ?? -1, cell };
}

/**
 * @template T
 * @param {string} name
 * @param {(item: T) => string} key
 * @returns {Column<T>}
 */
const textual = (name, key) => ({ name, key, cell: (item) => [key(item)] });

/** @type {(shares: Share[], part: string, actions: Actions) => HTMLElement[]} */
function shareTable(shares, part, actions) {
  const colour = (/** @type {Share} */ { kind, name }) =>
    kind === "wait" ? "dependency" : kind === "band" ? "node5" : colourOf(kind, name);
  /** @type {(share: Share, time: number) => number | undefined} */
  const timed = (share, time) => (share.kind === "mark" ? undefined : time);
  /** @type {Column<Share>[]} */
  const columns = [
    { name: "Name", key: (share) => share.name, cell: (share) => [swatch(colour(share)), share.name] },
    numeric("Count", (share) => share.count || undefined, whole),
    numeric("Time", (share) => timed(share, share.time), duration),
    numeric(
      part,
      (share) => timed(share, share.own),
      (time, share) => meter(time / header.end, colour(share)),
    ),
  ];
  /** @param {Share} share */
  const press = ({ name, kind, count }) => {
    const isOwn = (/** @type {Label} */ label) => label.kind === kind && (label.op ?? label.name) === name;
    return count ? () => actions.highlight(name, withLabel(isOwn)) : undefined;
  };
  return table(columns, shares, { first: 8, hint: (share) => share.name, press });
}

/** @param {Idle} idle */
function idleTable(idle) {
  const time = (/** @type {string} */ cause) => idle[cause.replace("-", "_")];
  /** @type {Column<string>[]} */
  const columns = [
    { name: idle.device, key: (cause) => cause, cell: (cause) => [swatch(cause), cause] },
    numeric("Time", time, duration),
    numeric("Share", time, (own, cause) => meter(own / header.end, cause)),
  ];
  const shown = causes.filter((cause) => cause !== "peer" || analysis.idle.length > 1);
  return table(columns, shown, { hint: (cause) => MEANINGS[cause] });
}

/** @param {Actions} actions */
function traitTable(actions) {
  const longest = analysis.traits[0]?.time || 1;
  /** @type {Column<Effort>[]} */
  const columns = [
    textual("Trait", (effort) => effort.name),
    textual("Outcome", (effort) => effort.outcome?.split(" in `")[0] ?? "unfinished"),
    numeric("Time", (effort) => effort.time, duration),
    numeric(
      "Of the slowest",
      (effort) => effort.time / longest,
      (part) => meter(part, "node0"),
    ),
    numeric("Steps", (effort) => effort.steps, whole),
    numeric("Restarts", (effort) => effort.restarts, whole),
    numeric("Refits", (effort) => effort.refits, whole),
    numeric("Batches", (effort) => batchesOf.get(effort.name)?.length, whole),
  ];
  /** @param {Effort} effort */
  const press = ({ name, batch }) => (batch === null ? undefined : () => actions.highlight(name, withTraits([name])));
  return table(columns, analysis.traits, { first: 8, hint: (effort) => effort.outcome ?? "", press });
}

function deviceTable() {
  /** @type {Column<Idle>[]} */
  const columns = [
    textual("Device", (idle) => idle.device),
    numeric("Busy", (idle) => idle.busy, duration),
    numeric("Waited", (idle) => idle.peer, duration),
    numeric(
      "Share",
      (idle) => idle.peer,
      (time) => meter(time / header.end, "peer"),
    ),
    textual("Mostly for", (idle) => short(idle.waited_for ?? "")),
  ];
  const byWait = analysis.idle.toSorted((a, b) => b.peer - a.peer);
  return table(columns, byWait, { hint: (idle) => idle.device });
}

/** @param {Actions} actions */
function crossingTable(actions) {
  const route = (/** @type {Crossing} */ { from, to }) => `${short(from)} → ${short(to)}`;
  /** @type {Column<Crossing>[]} */
  const columns = [
    { name: "Route", key: route, cell: (own) => [route(own), html("small", {}, [own.copies.join(", ")])] },
    numeric("Copies", (crossing) => crossing.count, whole),
    numeric("Size", (crossing) => crossing.bytes, bytes),
    numeric("Time", (crossing) => crossing.time, duration),
  ];
  /** @param {Crossing} crossing */
  const press = (crossing) => () => {
    /** @param {Label} label */
    const isOwn = ({ kind, devices }) => {
      const [from, to] = (devices ?? []).map((device) => header.devices[device].name);
      return kind === "transfer" && from === crossing.from && to === crossing.to;
    };
    actions.highlight(route(crossing), withLabel(isOwn));
  };
  return table(columns, analysis.crossings, { first: 6, hint: (crossing) => crossing.copies.join("\n"), press });
}

/** @type {(kernels: Kernel[], areNodes: boolean, actions: Actions) => HTMLElement[]} */
function kernelTable(kernels, areNodes, actions) {
  const ownName = (/** @type {Kernel} */ kernel) => header.labels[kernel.label].name;
  /** @param {Kernel} kernel */
  const title = (kernel) => {
    const place = analysis.idle.length > 1 ? `on ${short(kernel.device)} ` : "";
    const context = place + kernel.name.slice(0, -ownName(kernel).length - 1);
    return [swatch(labelColours[kernel.label]), ownName(kernel), html("small", {}, [context])];
  };
  /** @type {(part: number, kernel: Kernel) => HTMLElement} */
  const ofCeiling = (part, kernel) => meter(part, labelColours[kernel.label]);
  /** @type {Column<Kernel>[]} */
  const columns = [
    { name: "Name", key: ownName, cell: title },
    numeric("Count", (kernel) => kernel.count, whole),
    numeric("Time", (kernel) => kernel.time, duration),
    numeric("Mean", (kernel) => kernel.time / kernel.count, duration),
    numeric("Longest", (kernel) => kernel.longest, duration),
    numeric("GB/s", (kernel) => kernel.bytes_per_second / 1e9, figures),
    numeric("of ceiling", (kernel) => kernel.of_ceiling?.[0], ofCeiling),
    numeric("GFLOP/s", (kernel) => kernel.flops_per_second / 1e9 || undefined, figures),
    numeric("of ceiling", (kernel) => kernel.of_ceiling?.[1] || undefined, ofCeiling),
  ];
  /** @param {Kernel} kernel */
  const press = (kernel) => () => {
    const isOwn = withLabel((_, id) => id === kernel.label);
    actions.highlight(kernel.name, isOwn);
  };
  const options = { first: areNodes ? 10 : 4, hint: (/** @type {Kernel} */ kernel) => kernel.name, press };
  return table(areNodes ? columns : columns.slice(0, 6), kernels, options);
}

/** @param {Actions} actions */
export function showTables(actions) {
  const marksFirst = analysis.iterations.toSorted(
    (a, b) => Number(b.kind === "mark") - Number(a.kind === "mark") || b.time - a.time,
  );
  byId("path").append(...shareTable(analysis.critical_path, "Share", actions));
  byId("idle").append(...analysis.idle.flatMap(idleTable));
  byId("iterations").append(...shareTable(marksFirst, "Own share", actions));
  byId("traits").append(...traitTable(actions));
  if (analysis.idle.length > 1) {
    byId("devices").append(...deviceTable());
    byId("crossings").append(...crossingTable(actions));
  }
  byId("kernels").append(...kernelTable(analysis.kernels, true, actions));
  byId("transfers").append(...kernelTable(analysis.transfers, false, actions));
  const ceilings = header.devices.flatMap(({ name, ceiling }) =>
    ceiling && !name.includes("#")
      ? [`${name} was measured at ${bytes(ceiling.bytes)}/s and ${flops(ceiling.flops)}/s`]
      : [],
  );
  byId("ceilings").textContent = ceilings.join("; ");
}
