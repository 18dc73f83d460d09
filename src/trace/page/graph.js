// Draws a plan from the top down. Each task has its stream and its time, and a region is a box around its own.

import { byId, header, kernelOf, labelColours, short } from "./data.js";
import { duration, html, pressable, svg, whole } from "./format.js";
import { withLabel } from "./search.js";

const BOX = { width: 168, height: 34, gap: 14, rise: 24, padding: 12, title: 26 };
const MOST_TASKS = 600;

/**
 * A place in a layer: a task, or room for an edge to pass. `from` are the places above that lead to it.
 * @typedef {{ from: Place[], stream: number, x: number, y: number, width: number, height: number, shape?: SVGElement }} Place
 */

/**
 * Plans that differ only in their shapes, drawn as one. Each task has its label in each of them, and their total.
 * @typedef {Outline & { totals: { labels: number[], count: number, time: number }[], time: number }} Drawing
 */

/** @type {(text: string, letters: number) => string} */
const clipped = (text, letters) => (text.length > letters ? `${text.slice(0, letters - 1)}…` : text);

/** @param {Outline} graph */
const hasStreams = (graph) => !header.devices[graph.device].name.startsWith("cpu");

/** @type {(graph: Drawing, id: number, actions: Actions) => Place} */
function drawTask(graph, id, actions) {
  const { label, stream } = graph.tasks[id];
  const [{ name, path, kind, details }, { labels, count, time }] = [header.labels[label], graph.totals[id]];
  const [place, hint] = [{ from: [], stream, x: 0, y: 0 }, svg("title", {}, [path ?? name])];
  if (kind === "region") {
    const inner = drawBlock(graph, id, actions);
    const [width, height] = [Math.max(inner.width, 220) + 2 * BOX.padding, inner.height + BOX.title + BOX.padding];
    const title = [svg("tspan", { class: "name" }, [clipped(name, 16)]), ` runs ${details[0]?.[1] ?? ""}`];
    const shape = svg("g", {}, [
      svg("rect", { class: "region", width, height, rx: 9 }, [hint]),
      svg("text", { x: 10, y: 17 }, title),
      svg("g", { transform: `translate(${(width - inner.width) / 2} ${BOX.title})` }, inner.shapes),
    ]);
    return { ...place, width, height, shape };
  }
  const longest = Math.max(...graph.totals.map((total) => total.time), 1);
  const style = `--fill: var(--${labelColours[label]}); --part: ${4 + (26 * time) / longest}%`;
  const took = count > 0 ? `${duration(time)}${count > 1 ? ` in ${whole(count)}` : ""}` : "never ran";
  const isOwn = (/** @type {Label} */ _, /** @type {number} */ other) => labels.includes(other);
  const press = pressable(() => actions.highlight(path ?? name, withLabel(isOwn)));
  const shape = svg("g", { class: "task", style, ...press }, [
    hint,
    svg("rect", { width: BOX.width, height: BOX.height, rx: 6 }),
    svg("text", { class: "name", x: 9, y: 14.5 }, [clipped(name, 24)]),
    svg("text", { x: 9, y: 27.5 }, [`${hasStreams(graph) ? `stream ${stream}` : "cpu"} · ${took}`]),
  ]);
  return { ...place, width: BOX.width, height: BOX.height, shape };
}

/**
 * Puts each of a region's tasks in the layer below the last that it depends on.
 * @type {(graph: Drawing, region: number | null, actions: Actions) => Place[][]}
 */
function layersOf(graph, region, actions) {
  /** @type {Place[][]} */
  const layers = [];
  /** @type {Map<number, Place[]>} By task: at the index of each layer, itself or its edges' room. */
  const trails = new Map();
  graph.tasks.forEach(({ within, after }, id) => {
    if (within !== region) return;
    const before = after.flatMap((earlier) => (trails.has(earlier) ? [trails.get(earlier) ?? []] : []));
    const depth = Math.max(0, ...before.map((trail) => trail.findIndex(Boolean) + 1));
    const place = drawTask(graph, id, actions);
    for (const trail of before) {
      while (trail.length < depth) {
        const above = trail[trail.length - 1];
        const room = { from: [above], stream: above.stream, x: 0, y: 0, width: 4, height: 0 };
        layers[trail.push(room) - 1].push(room);
      }
      place.from.push(trail[depth - 1]);
    }
    (layers[depth] ??= []).push(place);
    trails.set(id, Object.assign([], { [depth]: place }));
  });
  return layers;
}

/** @param {Place} place */
const middleOf = (place) => place.x + place.width / 2;

/**
 * Sets each place of a layer as nearly below those that lead to it as its neighbours allow.
 * @param {Place[]} layer
 */
function spread(layer) {
  const pull = (/** @type {Place} */ { from }) => from.reduce((sum, above) => sum + middleOf(above) / from.length, 0);
  /** @type {{ places: Place[], width: number, left: number }[]} Places that touch, and so move as one. */
  const runs = [];
  for (const place of layer.sort((a, b) => pull(a) - pull(b))) {
    let run = { places: [place], width: place.width + BOX.gap, left: pull(place) - place.width / 2 };
    for (let last; (last = runs.at(-1)) && last.left + last.width > run.left; runs.pop()) {
      const width = last.width + run.width;
      const left = (last.left * last.width + (run.left - last.width) * run.width) / width;
      run = { places: [...last.places, ...run.places], width, left };
    }
    runs.push(run);
  }
  runs.forEach((run) => run.places.reduce((left, place) => (place.x = left) + place.width + BOX.gap, run.left));
}

/** @type {(above: Place, place: Place) => SVGElement} */
function drawEdge(above, place) {
  const [from, top, inset] = [middleOf(above), place.y, Math.min(place.width / 2, 30)];
  const [to, bend] = [Math.min(Math.max(from, place.x + inset), place.x + place.width - inset), top - BOX.rise / 2];
  return svg("path", {
    class: above.stream === place.stream ? "edge" : "edge across",
    d: `M${from} ${above.y + above.height}V${top - BOX.rise}C${from} ${bend} ${to} ${bend - 5} ${to} ${top - 5}V${top}`,
    "marker-end": place.shape ? "url(#arrow)" : "none",
  });
}

/** @type {(graph: Drawing, region: number | null, actions: Actions) => { width: number, height: number, shapes: SVGElement[] }} */
function drawBlock(graph, region, actions) {
  const layers = layersOf(graph, region, actions);
  let top = 0;
  for (const layer of layers) {
    spread(layer);
    layer.forEach((place) => (place.y = top));
    top += Math.max(...layer.map((place) => place.height)) + BOX.rise;
  }
  const places = layers.flat();
  const left = places.reduce((least, place) => Math.min(least, place.x), 0);
  places.forEach((place) => (place.x -= left));
  const shapes = places.flatMap((place) => [
    ...place.from.map((above) => drawEdge(above, place)),
    ...(place.shape ? [svg("g", { transform: `translate(${place.x} ${place.y})` }, [place.shape])] : []),
  ]);
  const width = places.reduce((most, place) => Math.max(most, place.x + place.width), 0);
  return { width, height: Math.max(top - BOX.rise, 0), shapes };
}

/** @type {(graph: Drawing, actions: Actions) => Element} */
function drawGraph(graph, actions) {
  if (graph.tasks.length > MOST_TASKS) {
    return html("p", {}, [`Its ${whole(graph.tasks.length)} tasks are too many to draw. Try fitgraph plan --dot.`]);
  }
  const { width, height, shapes } = drawBlock(graph, null, actions);
  const tip = { id: "arrow", viewBox: "0 0 6 6", refX: 6, refY: 3, markerWidth: 5, markerHeight: 5, orient: "auto" };
  const arrow = svg("marker", tip, [svg("path", { d: "M0 0L6 3L0 6z" })]);
  return svg("svg", { width: width + 2, height: height + 2, viewBox: `-1 -1 ${width + 2} ${height + 2}` }, [
    arrow,
    ...shapes,
  ]);
}

/** @returns {Drawing[]} The one that took longest comes first. */
function drawings() {
  /** @param {Outline} graph */
  const form = ({ name, device, tasks }) =>
    JSON.stringify([name, device, tasks.map(({ label, within }) => [header.labels[label].path, within])]);
  const merged = [...Map.groupBy(header.graphs, form).values()].map((graphs) => {
    const totals = graphs[0].tasks.map((_, id) => {
      const labels = [...new Set(graphs.map(({ tasks }) => tasks[id].label))];
      const kernels = labels.flatMap((label) => kernelOf.get(label) ?? []);
      const total = (/** @type {"count" | "time"} */ key) => kernels.reduce((sum, kernel) => sum + kernel[key], 0);
      return { labels, count: total("count"), time: total("time") };
    });
    return { ...graphs[0], totals, time: totals.reduce((sum, { time }) => sum + time, 0) };
  });
  return merged.sort((a, b) => b.time - a.time);
}

/**
 * Its name, with what tells it from others of that name: its device, a number, and its longest step of those that only it has.
 * @type {(graph: Drawing, all: Drawing[]) => string}
 */
function tabName(graph, all) {
  const namesakes = all.filter(({ name }) => name === graph.name);
  const others = namesakes.filter((other) => other !== graph && other.device === graph.device);
  const place = namesakes.length > others.length + 1 ? ` on ${short(header.devices[graph.device].name)}` : "";
  if (others.length === 0) return graph.name + place;
  const paths = new Set(others.flatMap(({ tasks }) => tasks.map(({ label }) => header.labels[label].path)));
  const own = graph.tasks.flatMap(({ label }, id) => (paths.has(header.labels[label].path) ? [] : [id]));
  const [longest] = own.sort((a, b) => graph.totals[b].time - graph.totals[a].time);
  const step = longest === undefined ? "" : `, with ${header.labels[graph.tasks[longest].label].name}`;
  const number = 1 + others.filter((other) => all.indexOf(other) < all.indexOf(graph)).length;
  return `${graph.name} ${number}${place}${step}`;
}

/** @param {Actions} actions */
export function showGraphs(actions) {
  const [graphs, choice] = [drawings(), /** @type {HTMLSelectElement} */ (byId("graphs"))];
  const show = () => {
    const graph = graphs[choice.selectedIndex];
    const note = hasStreams(graph) ? " A dashed edge crosses streams." : "";
    byId("placement").textContent = `Placed on ${header.devices[graph.device].name}: ${graph.reason}.${note}`;
    byId("graph").replaceChildren(drawGraph(graph, actions));
  };
  graphs.forEach((graph) => choice.append(html("option", {}, [`${tabName(graph, graphs)} · ${duration(graph.time)}`])));
  choice.onchange = show;
  if (graphs.length > 0) show();
}
