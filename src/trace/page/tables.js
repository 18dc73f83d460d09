// The analysis as tables. A click on a row finds its spans in the timeline.

import { analysis, byId, causes, colourOf, header, labelColours } from "./data.js";
import { bytes, duration, figures, flops, html, percent, pressable, swatch, whole } from "./format.js";

/** @typedef {{ cells: (string | Node)[][], hint?: string, press?: () => void }} Line */

/** @type {Record<string, string>} */
const MEANINGS = {
  busy: "It ran at least one node.",
  transfer: "It waited for a copy.",
  compile: "Kernels were being compiled or loaded.",
  "start-up": "A device was being started, measured or stopped.",
  dependency: "It had work, and was between one node and the next.",
  host: "The host had given it nothing to do.",
};

/** @type {(part: number, colour: string) => HTMLElement} */
function meter(part, colour) {
  const style = `--part: ${Math.min(100 * part, 100)}%; --fill: var(--${colour})`;
  return html("span", { class: "meter" }, [html("i", { style }), percent(part)]);
}

/**
 * A table that starts with its `first` rows, and a button for the rest.
 * @template T
 * @param {string[]} columns
 * @param {T[]} items
 * @param {(item: T) => Line} toLine
 * @param {number} first
 * @returns {HTMLElement[]}
 */
function table(columns, items, toLine, first) {
  const toRow = (/** @type {T} */ item) => {
    const { cells, hint = "", press } = toLine(item);
    const tds = cells.map((cell) => html("td", {}, cell));
    return html("tr", { title: hint, ...(press && pressable(press)) }, tds);
  };
  const heading = html(
    "tr",
    {},
    columns.map((column) => html("th", {}, [column])),
  );
  const body = html("table", {}, [heading, ...items.slice(0, first).map(toRow)]);
  const more = html("button", { class: "link" }, [`Show ${whole(items.length - first)} more`]);
  more.onclick = () => {
    items.slice(first).forEach((item) => body.append(toRow(item)));
    more.remove();
  };
  return items.length === 0 ? [] : items.length > first ? [body, more] : [body];
}

/** @param {Actions} actions */
export function showTables(actions) {
  /** @type {(share: Share) => Line} */
  const shareLine = ({ name, kind, count, time }) => {
    const colour = kind === "wait" ? "dependency" : kind === "band" ? "node5" : colourOf(kind, name);
    const timed = kind === "mark" ? [[], []] : [[duration(time)], [meter(time / header.end, colour)]];
    const press = () => actions.highlight(name, (label) => label.kind === kind && (label.op ?? label.name) === name);
    return {
      cells: [[swatch(colour), name], [count ? whole(count) : ""], ...timed],
      hint: name,
      ...(count && { press }),
    };
  };
  const columns = ["", "Count", "Time", "Share"];
  byId("path").append(...table(columns, analysis.critical_path, shareLine, 8));
  const byTime = analysis.iterations.toSorted(
    (a, b) => Number(b.kind === "mark") - Number(a.kind === "mark") || b.time - a.time,
  );
  byId("iterations").append(...table(columns, byTime, shareLine, 8));

  for (const idle of analysis.idle) {
    /** @type {(cause: string) => Line} */
    const causeLine = (cause) => {
      const time = idle[cause.replace("-", "_")];
      return {
        cells: [[swatch(cause), cause], [duration(time)], [meter(time / header.end, cause)]],
        hint: MEANINGS[cause],
      };
    };
    byId("idle").append(...table([idle.device, "Time", "Share"], causes, causeLine, causes.length));
  }

  /** @type {(kernel: Kernel) => Line} */
  const copyLine = ({ label, name, device, count, time, longest, bytes_per_second }) => {
    const own = header.labels[label].name;
    const context = name.slice(0, -own.length - 1) + (analysis.idle.length > 1 ? ` on ${device}` : "");
    const cells = [
      whole(count),
      duration(time),
      duration(time / count),
      duration(longest),
      figures(bytes_per_second / 1e9),
    ];
    return {
      cells: [[swatch(labelColours[label]), own, html("small", {}, [context])], ...cells.map((cell) => [cell])],
      hint: name,
      press: () => actions.highlight(name, (_, id) => id === label),
    };
  };
  /** @type {(kernel: Kernel) => Line} */
  const kernelLine = (kernel) => {
    const [line, rate] = [copyLine(kernel), kernel.flops_per_second];
    const [moved, computed] = kernel.of_ceiling?.map((part) => [meter(part, labelColours[kernel.label])]) ?? [[], []];
    return { ...line, cells: [...line.cells, moved, ...(rate > 0 ? [[figures(rate / 1e9)], computed] : [[], []])] };
  };
  const timings = ["", "Count", "Time", "Mean", "Longest", "GB/s"];
  byId("kernels").append(
    ...table([...timings, "of ceiling", "GFLOP/s", "of ceiling"], analysis.kernels, kernelLine, 10),
  );
  byId("transfers").append(...table(timings, analysis.transfers, copyLine, 4));
  const ceilings = header.devices.flatMap(({ name, ceiling }) =>
    ceiling ? [`${name} was measured at ${bytes(ceiling.bytes)}/s and ${flops(ceiling.flops)}/s`] : [],
  );
  byId("ceilings").textContent = ceilings.join("; ");
}
