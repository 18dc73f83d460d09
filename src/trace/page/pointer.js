// What a mouse, a wheel and fingers do to the timeline.

import { byId, nameOf } from "./data.js";
import { duration } from "./format.js";
import { gutter } from "./paint.js";
import { isHeading } from "./rows.js";
import { WIDEST } from "./timeline.js";

/** @import { Timeline } from "./timeline.js" */

/** @type {(timeline: Timeline, event: PointerEvent) => void} */
function showTip(timeline, event) {
  const [{ id, start = 0, end = 0 }, tip] = [timeline.pick(event), byId("tip")];
  timeline.canvas.style.cursor = id === undefined ? "grab" : "pointer";
  tip.hidden = id === undefined;
  if (id === undefined) return;
  tip.textContent = `${id < 0 ? "idle: " : ""}${nameOf(id)}${end > start ? ` · ${duration(end - start)}` : ""}`;
  const left = Math.max(Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 20), 0);
  tip.style.cssText = `left: ${left}px; top: ${event.clientY + 16}px`;
}

/** @param {Timeline} timeline */
export function listenToPointer(timeline) {
  const { canvas } = timeline;
  /** @type {Map<number, number>} By pointer, the x of each that is down. */
  const held = new Map();
  let travelled = 0;
  canvas.onpointerdown = (event) => {
    if (held.size === 0) travelled = 0;
    held.set(event.pointerId, event.offsetX);
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointerup = canvas.onpointercancel = (event) => held.delete(event.pointerId);
  canvas.onpointermove = (event) => {
    const [before, x] = [held.get(event.pointerId), event.offsetX];
    if (before === undefined) return showTip(timeline, event);
    const [, other] = [...held].find(([id]) => id !== event.pointerId) ?? [];
    // In a pinch, the time under each finger stays there. Fingers that are nearly in line say nothing of the scale.
    const apart = (/** @type {number} */ own) => Math.max(Math.abs(own - (other ?? 0)), 10);
    if (other === undefined) timeline.pan(before - x);
    else timeline.zoom(apart(x) / apart(before), timeline.timeAt(other));
    held.set(event.pointerId, x);
    travelled += Math.abs(x - before);
    [byId("tip").hidden, canvas.style.cursor] = [true, "grabbing"];
  };
  canvas.onpointerleave = () => (byId("tip").hidden = true);
  canvas.onclick = (event) => {
    const { row, id = -1 } = timeline.pick(event);
    if (travelled > 4) return;
    timeline.view.cursor = null;
    if (row && isHeading(row)) timeline.fold(row.group);
    else timeline.select(id < 0 ? null : id);
  };
  canvas.ondblclick = (event) => {
    const { start = 0, end = 0 } = timeline.pick(event);
    if (end > start) timeline.showAround(start, end, 0.05);
  };
  // A plain wheel is left to scroll. A touchpad's pinch arrives with Ctrl.
  canvas.onwheel = (event) => {
    const { deltaX, deltaY } = event;
    if (event.ctrlKey || event.metaKey) {
      const about = timeline.timeAt(Math.max(event.offsetX, gutter()));
      timeline.zoom(Math.exp(-Math.min(Math.max(deltaY, -40), 40) / 100), about);
    } else if (event.shiftKey || Math.abs(deltaX) > Math.abs(deltaY)) timeline.pan(deltaX || deltaY);
    else return;
    event.preventDefault();
  };
}

/** @param {Timeline} timeline */
export function listenToOverview(timeline) {
  const overview = byId("overview");
  const timeOf = (/** @type {MouseEvent} */ event) =>
    ((event.clientX - overview.getBoundingClientRect().left) / overview.clientWidth) * WIDEST;
  overview.onpointerdown = (down) => {
    const [anchor, half] = [timeOf(down), (timeline.view.to - timeline.view.from) / 2];
    timeline.show(anchor - half, anchor + half);
    overview.setPointerCapture(down.pointerId);
    overview.onpointermove = (event) => {
      if (!overview.hasPointerCapture(event.pointerId) || Math.abs(event.clientX - down.clientX) < 3) return;
      timeline.show(Math.max(Math.min(anchor, timeOf(event)), 0), Math.min(Math.max(anchor, timeOf(event)), WIDEST));
    };
  };
}
