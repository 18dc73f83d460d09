// What the keys, the buttons and the search box do to the timeline.

import { byId, header, spans } from "./data.js";
import { firstAbove, isHeading, rowOfLane, rows } from "./rows.js";
import { matching } from "./search.js";
import { WIDEST } from "./timeline.js";

/** @import { Timeline } from "./timeline.js" */
/** @typedef {Record<string, (() => void) | undefined>} Keys */

/** @param {Timeline} timeline */
function currentRow({ view }) {
  const isOnHeading = view.cursor !== null && isHeading(view.cursor);
  return view.selected === null || isOnHeading ? view.cursor : (rowOfLane.get(spans[view.selected][0]) ?? null);
}

/**
 * Goes to the next lane or heading up or down, and to its span at about the same time.
 * @type {(timeline: Timeline, step: number) => void}
 */
function changeRow(timeline, step) {
  const { from, to, selected } = timeline.view;
  const stops = rows.filter((row) => row.top !== null && (row.lane !== undefined || isHeading(row)));
  const row = stops[Math.max(stops.findIndex((stop) => stop === currentRow(timeline)) + step, 0)];
  if (!row) return;
  timeline.view.cursor = row;
  timeline.scrollTo(row);
  if (!row.strip) return timeline.repaint();
  const time = selected === null ? (from + to) / 2 : spans[selected][2];
  visit(timeline, row.strip.ids[Math.min(firstAbove(row.strip.ends, time), row.strip.ids.length - 1)]);
}

/** @type {(timeline: Timeline, step: number) => void} */
function changeSpan(timeline, step) {
  const [ids, { selected }] = [currentRow(timeline)?.strip?.ids, timeline.view];
  if (!ids || selected === null) return timeline.pan(90 * step);
  visit(timeline, ids[ids.indexOf(selected) + step] ?? selected);
}

/**
 * Selects a span, and pans to it if need be, at the same zoom.
 * @type {(timeline: Timeline, id: number) => void}
 */
function visit(timeline, id) {
  const [[, , start, time], { from, to }] = [spans[id], timeline.view];
  if (start > to || start + time < from) timeline.show(start - (to - from) / 2, start + (to - from) / 2);
  timeline.select(id);
}

/** @param {Timeline} timeline */
function enter(timeline) {
  const [row, { selected }] = [currentRow(timeline), timeline.view];
  if (row && isHeading(row)) timeline.fold(row.group);
  else if (selected !== null) timeline.showAround(spans[selected][2], spans[selected][2] + spans[selected][3], 0.05);
}

/** @param {Timeline} timeline */
function showNodes(timeline) {
  const nodes = spans.filter((span) => header.labels[span[1]].kind === "node");
  const from = nodes.reduce((least, span) => Math.min(least, span[2]), WIDEST);
  const to = nodes.reduce((most, span) => Math.max(most, span[2] + span[3]), 0);
  if (nodes.length > 0) timeline.showAround(from, to, 0.01);
}

/** @type {(keys: Keys, event: KeyboardEvent) => void} */
function obey(keys, event) {
  const act = event.ctrlKey || event.metaKey || event.altKey || event.defaultPrevented ? undefined : keys[event.key];
  if (act) event.preventDefault();
  act?.();
}

/** @param {Timeline} timeline */
export function listenToKeys(timeline) {
  const { canvas, search, view } = timeline;
  const find = () => timeline.find(matching(search.value));
  search.oninput = find;
  search.onkeydown = ({ key, shiftKey }) => {
    const [place, count] = [timeline.found.indexOf(view.selected ?? -1), timeline.found.length];
    const next = shiftKey ? Math.max(place, 0) + count - 1 : place + 1;
    if (key === "Enter" && count > 0) timeline.reveal(timeline.found[next % count]);
  };
  const [closer, further] = [() => timeline.zoom(1.6), () => timeline.zoom(1 / 1.6)];
  const [all, left, right] = [() => timeline.show(0, WIDEST), () => timeline.pan(-90), () => timeline.pan(90)];
  [byId("zoom-in").onclick, byId("zoom-out").onclick, byId("zoom-all").onclick] = [closer, further, all];
  byId("zoom-nodes").onclick = () => showNodes(timeline);

  /** @type {Keys} */
  const inLanes = {
    ...{ ArrowUp: () => changeRow(timeline, -1), ArrowDown: () => changeRow(timeline, 1) },
    ...{ ArrowLeft: () => changeSpan(timeline, -1), ArrowRight: () => changeSpan(timeline, 1) },
    Enter: () => enter(timeline),
  };
  canvas.onkeydown = (event) => obey(inLanes, event);
  /** @type {Keys} */
  const anywhere = {
    ...{ w: closer, "+": closer, "=": closer, s: further, "-": further, 0: all },
    ...{ a: left, ArrowLeft: left, d: right, ArrowRight: right },
    "/": () => search.focus(),
    Escape: () => {
      [search.value, view.selected, view.cursor] = ["", null, null];
      if (document.activeElement === search) canvas.focus();
      find();
    },
  };
  document.onkeydown = (event) => {
    const isTyping = event.target === search || event.target instanceof HTMLSelectElement;
    if (!isTyping || event.key === "Escape") obey(anywhere, event);
  };
}
