// The panel beside the timeline: one span's details or, with none selected, how to get around.

import { batches, byId, findings, header, kernelOf, labelColours, nameOf, short, spans } from "./data.js";
import {
  breakable,
  bytes,
  counted,
  definitions,
  duration,
  flops,
  html,
  instant,
  link,
  swatch,
  whole,
} from "./format.js";

const HELP = [
  ["Zoom", "Ctrl + wheel, pinch, or W and S"],
  ["Pan", "Drag, or A and D"],
  ["Details", "Click a span, or Tab to the lanes and use the arrows"],
  ["Fit a span", "Double-click, or Enter"],
  ["Search", "/, then Enter for the next"],
];

const LEGEND = [
  ["node0", "Nodes, coloured by op"],
  ["transfer", "Transfers"],
  ["compile", "Compiling and loading kernels"],
  ["start-up", "Starting or stopping a device"],
  ["host", "Host work"],
  ["dependency", "Between one node and the next"],
  ["peer", "Waiting for another device"],
  ["mark", "Halvings and escalations"],
];

/** @param {Effort} effort */
function account({ time, steps, restarts, refits, outcome }) {
  const counts = [counted(steps, "step"), restarts && counted(restarts, "restart"), refits && counted(refits, "refit")];
  return [duration(time), ...counts, outcome ?? "unfinished"].filter(Boolean).join(", ");
}

/**
 * Why a node of a plan that is not split is on its device.
 * @param {number} label
 */
function placement(label) {
  const isSplit = header.labels[label].details.some(([term]) => term === "Placed");
  const graph = header.graphs.find(({ tasks }) => tasks.some((task) => task.label === label));
  return graph && !isSplit ? [`With all of ${graph.name}: ${graph.reason}.`] : [];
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
  const linkTo = (other) => link(nameOf(other), () => actions.reveal(other));
  /** @type {(holds: unknown, text: () => string) => string[]} */
  const when = (holds, text) => (holds ? [text()] : []);
  /** @type {(amount: number, as: (amount: number) => string) => string[]} */
  const rate = (amount, as) => when(amount && time, () => `${as(amount)}, at ${as((amount * 1e9) / time)}/s`);

  const bands = [];
  for (let band = within; band !== null; band = spans[band][5]) bands.unshift(linkTo(band));
  const needers = spans.flatMap((span, other) => (span[6].includes(id) ? [other] : []));
  const isCritical = findings.path.some((span, i) => i % 3 === 2 && span === id);
  const devices = (label.devices ?? []).map((own) => short(header.devices[own].name));
  const joint = label.kind === "transfer" ? " → " : ", ";
  const facts = [
    ["Time", ...when(time, () => duration(time) + (isCritical ? ", on the critical path" : ""))],
    [
      "Mean",
      ...(kernel && kernel.count > 1
        ? [`${duration(kernel.time / kernel.count)} over ${whole(kernel.count)} runs`]
        : []),
    ],
    ["Start", instant(start, 1000)],
    ["Where", ...when(device !== null, () => `${short(header.devices[device ?? 0].name)}, ${laneName}`)],
    ["Op", ...when(label.kind === "node", () => label.op ?? "")],
    ["Path", ...(label.path ? breakable(label.path) : [])],
    [label.kind === "transfer" ? "Route" : "Devices", ...when(label.devices, () => devices.join(joint))],
    ["Moves", ...rate(label.bytes, bytes)],
    ["Computes", ...rate(label.flops, flops)],
    ["Within", ...bands],
    ["Needed", ...after.map(linkTo)],
    ["Needed by", ...needers.slice(0, 12).map(linkTo)],
    ["Placed", ...placement(labelId)],
    ...label.details,
  ];
  const traits = (batches.get(id) ?? []).toSorted((a, b) => b.time - a.time).map((own) => [own.name, account(own)]);
  const members = traits.length > 0 ? [html("h3", {}, [counted(traits.length, "trait")]), definitions(traits)] : [];
  return [html("h3", {}, [swatch(labelColours[labelId]), nameOf(id)]), definitions(facts), ...members];
}

/** @type {(id: number | null, actions: Actions) => void} */
export function showDetails(id, actions) {
  const legend = LEGEND.map(([colour, text]) => html("div", {}, [swatch(colour), text]));
  const help = [html("h3", {}, ["Getting around"]), definitions(HELP), html("h3", {}, ["Colours"]), ...legend];
  const panel = byId("details");
  // A link that has the focus is about to go.
  if (panel.contains(document.activeElement)) panel.focus();
  panel.replaceChildren(...(id === null ? help : describe(id, actions)));
}
