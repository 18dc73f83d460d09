// The panel beside the timeline: one span's details or, with none selected, how to get around.

import { byId, findings, header, kernelOf, labelColours, nameOf, spans } from "./data.js";
import { bytes, duration, flops, html, instant, swatch, whole } from "./format.js";

const HELP = [
  ["Zoom", "Ctrl + wheel, pinch, or W and S"],
  ["Pan", "Drag, or A and D"],
  ["Details", "Click a span"],
  ["Fit a span", "Double-click it"],
  ["Search", "/, then Enter for the next"],
];

const LEGEND = [
  ["node0", "Nodes, coloured by op"],
  ["transfer", "Transfers"],
  ["compile", "Compiling and loading kernels"],
  ["start-up", "Starting or stopping a device"],
  ["host", "Host work"],
  ["dependency", "Between one node and the next"],
  ["mark", "Halvings and escalations"],
];

/** @param {(string | Node)[][]} facts Each is a term and then its contents. One with none is left out. */
function definitions(facts) {
  const known = facts.filter((fact) => fact.length > 1);
  return html(
    "dl",
    {},
    known.flatMap(([term, ...rest]) => [html("dt", {}, [term]), html("dd", {}, rest)]),
  );
}

/** @type {(id: number, actions: Actions) => HTMLElement[]} */
function describe(id, actions) {
  const [lane, labelId, start, time, , within, after] = spans[id];
  const [label, { device, name: laneName }, kernel] = [
    header.labels[labelId],
    header.lanes[lane],
    kernelOf.get(labelId),
  ];
  /** @type {(other: number) => HTMLElement} */
  const link = (other) => html("button", { class: "link", click: () => actions.reveal(other) }, [nameOf(other)]);
  /** @type {(holds: unknown, text: () => string) => string[]} */
  const when = (holds, text) => (holds ? [text()] : []);
  /** @type {(amount: number, as: (amount: number) => string) => string[]} */
  const rate = (amount, as) => when(amount && time, () => `${as(amount)}, at ${as((amount * 1e9) / time)}/s`);

  const bands = [];
  for (let band = within; band !== null; band = spans[band][5]) bands.unshift(link(band));
  const needers = spans.flatMap((span, other) => (span[6].includes(id) ? [other] : []));
  const isCritical = findings.path.some((span, i) => i % 3 === 2 && span === id);
  const facts = [
    ["Time", ...when(time, () => duration(time) + (isCritical ? ", on the critical path" : ""))],
    [
      "Mean",
      ...(kernel && kernel.count > 1
        ? [`${duration(kernel.time / kernel.count)} over ${whole(kernel.count)} runs`]
        : []),
    ],
    ["Start", instant(start, 1000)],
    ["Where", ...when(device !== null, () => `${header.devices[device ?? 0].name.split(" (")[0]}, ${laneName}`)],
    ["Op", ...when(label.kind === "node", () => label.op ?? "")],
    ["Path", ...(label.path?.split(/(?<=\/)/) ?? []).flatMap((part) => [part, html("wbr")])],
    ["Moves", ...rate(label.bytes, bytes)],
    ["Computes", ...rate(label.flops, flops)],
    ["Within", ...bands],
    ["Needed", ...after.map(link)],
    ["Needed by", ...needers.slice(0, 12).map(link)],
    ...label.details,
  ];
  return [html("h3", {}, [swatch(labelColours[labelId]), nameOf(id)]), definitions(facts)];
}

/** @type {(id: number | null, actions: Actions) => void} */
export function showDetails(id, actions) {
  const legend = LEGEND.map(([colour, text]) => html("div", {}, [swatch(colour), text]));
  const help = [html("h3", {}, ["Getting around"]), definitions(HELP), html("h3", {}, ["Colours"]), ...legend];
  byId("details").replaceChildren(...(id === null ? help : describe(id, actions)));
}
