// The timeline's state: what is in view, what is selected, and what a search has found.

import { byId, header, spans } from "./data.js";
import { duration, instant, whole } from "./format.js";
import { AXIS, forgetStyles, gutter, paintLanes, paintOverview } from "./paint.js";
import { firstAbove, folded, inOrder, markFound, rowOfLane, rows, stackRows } from "./rows.js";

export const [NARROWEST, WIDEST] = [100, Math.max(header.end, 100)];

export class Timeline {
  /** @type {View} */
  view = { from: 0, to: WIDEST, selected: null, searching: false, cursor: null };
  /** @type {number[]} The spans that the search has found, in order of time. */
  found = [];
  isStale = false;
  canvas = /** @type {HTMLCanvasElement} */ (byId("lanes"));
  scroller = byId("scroller");
  search = /** @type {HTMLInputElement} */ (byId("search"));

  /** @param {(id: number | null) => void} onSelect */
  constructor(onSelect) {
    this.onSelect = onSelect;
    this.scroller.onscroll = () => this.repaint();
    this.restack();
    new ResizeObserver(() => this.refresh()).observe(this.scroller);
  }

  /** After a change of size or of colours. */
  refresh() {
    forgetStyles();
    this.canvas.style.height = `${this.scroller.clientHeight}px`;
    paintOverview(/** @type {HTMLCanvasElement} */ (byId("overview").firstElementChild));
    this.paint();
  }

  paint() {
    const { from, to } = this.view;
    this.isStale = false;
    paintLanes(this.canvas, this.view, this.scroller.scrollTop);
    byId("range").textContent = `${duration(to - from)} from ${instant(from, (to - from) / 100)}`;
    byId("window").style.cssText = `left: ${(100 * from) / WIDEST}%; width: ${(100 * (to - from)) / WIDEST}%`;
  }

  /** Paints once in the next frame, however many events come before it. */
  repaint() {
    if (!this.isStale) requestAnimationFrame(() => this.paint());
    this.isStale = true;
  }

  restack() {
    const height = AXIS + stackRows() + 6;
    byId("sheet").style.height = `${height}px`;
    this.canvas.style.height = `${Math.min(height, this.scroller.clientHeight)}px`;
    this.refresh();
  }

  /** @type {(from: number, to: number) => void} */
  show(from, to) {
    const length = Math.min(Math.max(to - from, NARROWEST), WIDEST);
    this.view.from = Math.min(Math.max((from + to - length) / 2, 0), WIDEST - length);
    this.view.to = this.view.from + length;
    this.repaint();
  }

  /** @type {(from: number, to: number, margin: number) => void} */
  showAround(from, to, margin) {
    this.show(from - margin * (to - from), to + margin * (to - from));
  }

  /** @type {(factor: number, about?: number) => void} */
  zoom(factor, about = (this.view.from + this.view.to) / 2) {
    const { from, to } = this.view;
    const shrink = Math.max(1 / factor, NARROWEST / (to - from));
    this.show(about - (about - from) * shrink, about + (to - about) * shrink);
  }

  /** @param {number} pixels */
  pan(pixels) {
    this.show(this.timeAt(gutter() + pixels), this.timeAt(this.canvas.clientWidth + pixels));
  }

  /** @param {number} x */
  timeAt(x) {
    return this.view.from + ((x - gutter()) * (this.view.to - this.view.from)) / (this.canvas.clientWidth - gutter());
  }

  /** The row under the pointer, and the place in its strip of whatever is within a few pixels. */
  pick(/** @type {MouseEvent} */ { offsetX: x, offsetY: y }) {
    const depth = y < AXIS ? -1 : y - AXIS + this.scroller.scrollTop;
    const row = rows.find(({ top, height }) => top !== null && top <= depth && depth < top + height);
    const strip = x >= gutter() ? row?.strip : undefined;
    if (!strip) return { row };
    const near = [0, 4].map((slack) => ({ slack, i: firstAbove(strip.ends, this.timeAt(x - slack)) }));
    const i = near.find(({ slack, i }) => strip.starts[i] <= this.timeAt(x + slack))?.i;
    return i === undefined ? { row } : { row, id: strip.ids[i], start: strip.starts[i], end: strip.ends[i] };
  }

  /** @param {number | null} id */
  select(id) {
    this.view.selected = id;
    const [place, count] = [this.found.indexOf(id ?? -1), this.found.length];
    const matches = place < 0 ? `${whole(count)} found` : `${whole(place + 1)} of ${whole(count)}`;
    byId("matches").textContent = this.view.searching ? matches : "";
    this.onSelect(id);
    this.repaint();
  }

  /** @param {number} id */
  reveal(id) {
    const [[lane, , start, time], length] = [spans[id], this.view.to - this.view.from];
    const row = /** @type {Row} */ (rowOfLane.get(lane));
    if (folded.delete(row.group)) this.restack();
    if (time > 0 && (time < length / 100 || time > length))
      this.showAround(start, start + time, time > length ? 0.1 : 5);
    else if (start < this.view.from || start + time > this.view.to) this.goTo(start + time / 2);
    this.scrollTo(row);
    this.select(id);
    byId("timeline").scrollIntoView({ block: "nearest" });
  }

  /** @param {Row} row */
  scrollTo(row) {
    const [top, room] = [row.top ?? 0, this.scroller.clientHeight - AXIS - row.height];
    this.scroller.scrollTop = Math.min(Math.max(this.scroller.scrollTop, top - room), top);
  }

  /** @param {string} group */
  fold(group) {
    if (!folded.delete(group)) folded.add(group);
    this.restack();
  }

  /** @param {number} time */
  goTo(time) {
    const half = Math.min(this.view.to - this.view.from, WIDEST / 20) / 2;
    this.show(time - half, time + half);
    byId("timeline").scrollIntoView({ block: "nearest" });
  }

  /** @param {Filter} isWanted */
  find(isWanted) {
    this.view.searching = this.search.value.trim() !== "";
    const isFound = (/** @type {number} */ id) => this.view.searching && isWanted(id);
    this.found = inOrder.filter(isFound);
    markFound(isFound);
    this.select(this.view.selected);
  }

  /** @type {Actions["highlight"]} */
  highlight(text, isWanted) {
    this.search.value = text;
    this.find(isWanted);
    if (this.found.length > 0) this.reveal(this.found.reduce((a, b) => (spans[b][3] > spans[a][3] ? b : a)));
  }
}
