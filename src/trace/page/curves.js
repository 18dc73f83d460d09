// A chart for each counter that shows how the fit converged, with a line for each batch.

import { byId, counters, header, nameOf } from "./data.js";
import { html, precise, pressable, svg, whole } from "./format.js";

const PLOT = { left: 62, right: 314, top: 10, bottom: 108 };

/**
 * The values to rule, and the height of any value from 0 to 1. A range of over two decades is logarithmic,
 * and then has a rule of its own for any zeros.
 * @param {number[]} values
 * @returns {{ rules: number[], height: (value: number) => number }}
 */
function scaleOf(values) {
  const [least, most] = [Math.min, Math.max].map((pick) => values.reduce((a, b) => pick(a, b)));
  const smallest = values.reduce((a, b) => (b > 0 ? Math.min(a, b) : a), most);
  if (least === most) return { rules: [least], height: () => 0.5 };
  if (least < 0 || most <= 100 * smallest) {
    return { rules: [least, (least + most) / 2, most], height: (value) => (value - least) / (most - least) };
  }
  const [low, high] = [Math.floor(Math.log10(smallest)), Math.ceil(Math.log10(most))];
  const floor = least === 0 ? 0.2 : 0;
  return {
    rules: [...(least === 0 ? [0] : []), ...[low, Math.round((low + high) / 2), high].map((power) => 10 ** power)],
    height: (value) => (value > 0 ? floor + ((1 - floor) * (Math.log10(value) - low)) / (high - low) : 0),
  };
}

/** @type {(name: string, samples: Sample[], actions: Actions) => HTMLElement} */
function chart(name, samples, actions) {
  const lines = [...Map.groupBy(samples, (sample) => sample.within).values()];
  const last = lines.reduce((most, line) => Math.max(most, line.length - 1), 0);
  const [{ rules, height }, { left, right, top, bottom }] = [scaleOf(samples.map((sample) => sample.value)), PLOT];
  const x = (/** @type {number} */ i) => left + (right - left) * (last > 0 ? i / last : 0.5);
  const y = (/** @type {number} */ value) => bottom - (bottom - top) * height(value);
  const digits =
    [3, 4, 5, 6, 7, 8].find((n) => new Set(rules.map((rule) => precise(rule, n))).size === rules.length) ?? 8;

  /** @param {Sample[]} line */
  const draw = (line) => {
    const points = new Set(line.map(({ value }, i) => `${x(i).toFixed(last > 1000 ? 0 : 1)},${y(value).toFixed(1)}`));
    const title = line[0].within === undefined ? [] : [svg("title", {}, [nameOf(line[0].within)])];
    // With its round caps, a line of one point is drawn as a dot.
    return svg(
      "polyline",
      { class: "curve", points: [...points, ...(points.size > 1 ? [] : points)].join(" ") },
      title,
    );
  };
  /** @param {Sample} sample */
  const goTo = ({ time, within }) => {
    if (within !== undefined) actions.reveal(within);
    actions.goTo(time);
  };
  /** @param {Event} event */
  const click = (event) => {
    const [{ clientX, clientY }, frame] = [/** @type {MouseEvent} */ (event), plot.getBoundingClientRect()];
    const [across, down] = [clientX - frame.left, clientY - frame.top].map((length) => (320 * length) / frame.width);
    const turn = Math.round(last * Math.min(Math.max((across - left) / (right - left), 0), 1));
    const miss = (/** @type {Sample} */ sample) => Math.abs(y(sample.value) - down);
    goTo(lines.flatMap((line) => line.slice(turn, turn + 1)).reduce((a, b) => (miss(b) < miss(a) ? b : a)));
  };
  const ending = /** @type {Sample} */ (lines.find((line) => line.length > last)?.at(-1));
  const attributes = { viewBox: "0 0 320 128", class: lines.length > 1 ? "many" : "", role: "img", "aria-label": name };
  const plot = svg("svg", { ...attributes, ...pressable(() => goTo(ending)), click }, [
    ...rules.flatMap((rule) => [
      svg("path", { class: "rule", d: `M${left} ${y(rule)}H${right}` }),
      svg("text", { x: left - 6, y: y(rule) + 3.5, "text-anchor": "end" }, [precise(rule, digits)]),
    ]),
    svg("text", { x: left, y: 124 }, ["1"]),
    svg("text", { x: right, y: 124, "text-anchor": "end" }, [whole(last + 1)]),
    ...lines.map(draw),
    ...(lines.length === 1 && last < 60 ? samples : []).map(({ value }, i) =>
      svg("circle", { cx: x(i), cy: y(value), r: 2 }, [svg("title", {}, [precise(value, 10)])]),
    ),
  ]);
  const longest = ending.within === undefined ? "" : `, and the longest is ${nameOf(ending.within)}`;
  const end =
    lines.length > 1
      ? `${whole(lines.length)} lines${longest}`
      : `ends at ${precise(ending.value, ending.value < 1 ? 4 : 8)}`;
  const note = rules.length === 1 ? `${precise(ending.value, 8)} throughout` : end;
  return html("div", {}, [html("h3", {}, [name, html("small", {}, [note])]), plot]);
}

/** @param {Actions} actions */
export function showCurves(actions) {
  const curves = [...counters].filter(([id]) => header.labels[id].kind === "counter");
  curves.sort(([a], [b]) => header.labels[a].name.localeCompare(header.labels[b].name));
  curves.forEach(([id, samples]) => byId("curves").append(chart(header.labels[id].name, samples, actions)));
}
