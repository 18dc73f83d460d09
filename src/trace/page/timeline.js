// The timeline's state, and the pointer, keys and search that change it.

import { byId, header, nameOf, spans } from "./data.js";
import { duration, instant, whole } from "./format.js";
import { AXIS, GUTTER, forgetColours, paintLanes, paintOverview } from "./paint.js";
import { firstAbove, folded, inOrder, markFound, rowOfLane, rows, stackRows } from "./rows.js";

const [NARROWEST, WIDEST] = [100, Math.max(header.end, 100)];

export class Timeline {
  /** @type {View} */
  view = { from: 0, to: WIDEST, selected: null, searching: false };
  /** @type {number[]} The spans that the search has found, in order of time. */
  found = [];
  isStale = false;
  canvas = /** @type {HTMLCanvasElement} */ (byId("lanes"));
  scroller = byId("scroller");
  search = /** @type {HTMLInputElement} */ (byId("search"));

  /** @param {(id: number | null) => void} onSelect */
  constructor(onSelect) {
    this.onSelect = onSelect;
    this.listenToPointer();
    this.listenToOverview();
    this.listenToControls();
    this.restack();
    new ResizeObserver(() => this.refresh()).observe(this.scroller);
  }

  /** After a change of size or of colours. */
  refresh() {
    forgetColours();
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
    this.show(this.timeAt(GUTTER + pixels), this.timeAt(this.canvas.clientWidth + pixels));
  }

  /** @param {number} x */
  timeAt(x) {
    return this.view.from + ((x - GUTTER) * (this.view.to - this.view.from)) / (this.canvas.clientWidth - GUTTER);
  }

  /** The row under the pointer, and the place in its strip of whatever is within a few pixels. */
  pick(/** @type {MouseEvent} */ { offsetX: x, offsetY: y }) {
    const depth = y < AXIS ? -1 : y - AXIS + this.scroller.scrollTop;
    const row = rows.find(({ top, height }) => top !== null && top <= depth && depth < top + height);
    const strip = x >= GUTTER ? row?.strip : undefined;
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
    const [top, room] = [row.top ?? 0, this.scroller.clientHeight - AXIS - row.height];
    this.scroller.scrollTop = Math.min(Math.max(this.scroller.scrollTop, top - room), top);
    this.select(id);
  }

  /** @param {number} time */
  goTo(time) {
    const half = Math.min(this.view.to - this.view.from, WIDEST / 20) / 2;
    this.show(time - half, time + half);
    byId("timeline").scrollIntoView({ block: "nearest" });
  }

  /** @param {(label: Label, id: number) => boolean} isWanted */
  find(isWanted) {
    const wanted = header.labels.map(isWanted);
    this.view.searching = this.search.value.trim() !== "";
    const isFound = (/** @type {number} */ id) => this.view.searching && wanted[spans[id][1]];
    this.found = inOrder.filter(isFound);
    markFound(isFound);
    this.select(this.view.selected);
  }

  /** @type {Actions["highlight"]} */
  highlight(text, isWanted) {
    this.search.value = text;
    this.find(isWanted);
    if (this.found.length > 0) this.reveal(this.found.reduce((a, b) => (spans[b][3] > spans[a][3] ? b : a)));
    byId("timeline").scrollIntoView({ block: "nearest" });
  }

  listenToPointer() {
    const [canvas, tip] = [this.canvas, byId("tip")];
    let [lastX, travelled] = [0, 0];
    canvas.onpointerdown = (event) => {
      [lastX, travelled] = [event.clientX, 0];
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointermove = (event) => {
      const isDragging = canvas.hasPointerCapture(event.pointerId);
      if (isDragging) this.pan(lastX - event.clientX);
      [lastX, travelled] = [event.clientX, travelled + (isDragging ? Math.abs(lastX - event.clientX) : 0)];
      const { id, start = 0, end = 0 } = isDragging ? {} : this.pick(event);
      canvas.style.cursor = isDragging ? "grabbing" : id === undefined ? "grab" : "pointer";
      tip.hidden = id === undefined;
      if (id === undefined) return;
      tip.textContent = `${id < 0 ? "idle: " : ""}${nameOf(id)}${end > start ? ` · ${duration(end - start)}` : ""}`;
      const left = Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 20);
      tip.style.cssText = `left: ${left}px; top: ${event.clientY + 16}px`;
    };
    canvas.onpointerleave = () => (tip.hidden = true);
    canvas.onclick = (event) => {
      const { row, id = -1 } = this.pick(event);
      if (travelled > 4) return;
      if (!row || row.strip || row.samples) return this.select(id < 0 ? null : id);
      if (!folded.delete(row.group)) folded.add(row.group);
      this.restack();
    };
    canvas.ondblclick = (event) => {
      const { start = 0, end = 0 } = this.pick(event);
      if (end > start) this.showAround(start, end, 0.05);
    };
    // A plain wheel is left to scroll. A pinch arrives with Ctrl.
    canvas.onwheel = (event) => {
      const { deltaX, deltaY } = event;
      if (event.ctrlKey || event.metaKey) {
        this.zoom(Math.exp(-Math.min(Math.max(deltaY, -40), 40) / 100), this.timeAt(Math.max(event.offsetX, GUTTER)));
      } else if (event.shiftKey || Math.abs(deltaX) > Math.abs(deltaY)) this.pan(deltaX || deltaY);
      else return;
      event.preventDefault();
    };
    this.scroller.onscroll = () => this.repaint();
  }

  listenToOverview() {
    const overview = byId("overview");
    const timeOf = (/** @type {MouseEvent} */ event) =>
      ((event.clientX - overview.getBoundingClientRect().left) / overview.clientWidth) * WIDEST;
    overview.onpointerdown = (down) => {
      const [anchor, half] = [timeOf(down), (this.view.to - this.view.from) / 2];
      this.show(anchor - half, anchor + half);
      overview.setPointerCapture(down.pointerId);
      overview.onpointermove = (event) => {
        if (!overview.hasPointerCapture(event.pointerId) || Math.abs(event.clientX - down.clientX) < 3) return;
        this.show(Math.max(Math.min(anchor, timeOf(event)), 0), Math.min(Math.max(anchor, timeOf(event)), WIDEST));
      };
    };
  }

  listenToControls() {
    const find = () => {
      const text = this.search.value.trim().toLowerCase();
      this.find(({ name, path, op }) => [name, path, op].some((own) => own?.toLowerCase().includes(text)));
    };
    this.search.oninput = find;
    this.search.onkeydown = ({ key, shiftKey }) => {
      const [place, count] = [this.found.indexOf(this.view.selected ?? -1), this.found.length];
      const next = shiftKey ? Math.max(place, 0) + count - 1 : place + 1;
      if (key === "Enter" && count > 0) this.reveal(this.found[next % count]);
    };
    const [closer, further] = [() => this.zoom(1.6), () => this.zoom(1 / 1.6)];
    const [all, left, right] = [() => this.show(0, WIDEST), () => this.pan(-90), () => this.pan(90)];
    [byId("zoom-in").onclick, byId("zoom-out").onclick, byId("zoom-all").onclick] = [closer, further, all];
    byId("zoom-nodes").onclick = () => {
      const nodes = spans.filter((span) => header.labels[span[1]].kind === "node");
      const from = nodes.reduce((least, span) => Math.min(least, span[2]), WIDEST);
      const to = nodes.reduce((most, span) => Math.max(most, span[2] + span[3]), 0);
      if (nodes.length > 0) this.showAround(from, to, 0.01);
    };
    /** @type {Record<string, (() => void) | undefined>} */
    const keys = {
      ...{ w: closer, "+": closer, "=": closer, s: further, "-": further, 0: all },
      ...{ a: left, ArrowLeft: left, d: right, ArrowRight: right },
      "/": () => this.search.focus(),
      Escape: () => {
        [this.search.value, this.view.selected] = ["", null];
        this.search.blur();
        find();
      },
    };
    document.onkeydown = (event) => {
      const isTyping = event.target === this.search && event.key !== "Escape";
      if (isTyping || event.ctrlKey || event.metaKey || event.altKey || !keys[event.key]) return;
      keys[event.key]?.();
      event.preventDefault();
    };
  }
}
