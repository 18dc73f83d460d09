// Paints the timeline. The work for a row follows its width in pixels, and not its number of spans.

import { byId, causes, header, labelColours, nameOf, spans } from "./data.js";
import { bytes, html, instant } from "./format.js";
import { firstAbove, folded, pathStrip, rowOfLane, rows } from "./rows.js";

/** The height of the axis. */
export const AXIS = 22;

/** The width of the rows' names, which style.css sets by leaving room beside the overview. */
export const gutter = () => (knownGutter ??= parseFloat(getComputedStyle(byId("overview")).marginLeft));

/** @type {number | null} */
let knownGutter = null;

/** @typedef {{ pen: CanvasRenderingContext2D, left: number, width: number, from: number, scale: number }} Frame */

/** @type {Record<string, string | undefined>} For text on the paler colours. */
const INKS = { band: "text", wait: "quiet", host: "host-ink" };

/** @type {Map<string, { css: string, channels: number[], pixel: number }>} */
const shades = new Map();

// Every strip passes through these, since new ones for each would keep the garbage collector busy.
const line = new OffscreenCanvas(1, 1);
let image = new ImageData(1, 1);

export function forgetStyles() {
  shades.clear();
  knownGutter = null;
}

/**
 * A canvas cannot resolve `light-dark()`, so an element does.
 * @param {string} colour
 */
function shade(colour) {
  let known = shades.get(colour);
  if (!known) {
    const probe = document.body.appendChild(html("i", { style: `color: var(--${colour})` }));
    const css = getComputedStyle(probe).color;
    const channels = (css.match(/\d+/g) ?? []).slice(0, 3).map(Number);
    known = { css, channels, pixel: new Uint32Array(Uint8Array.of(...channels, 255).buffer)[0] };
    shades.set(colour, known);
    probe.remove();
  }
  return known;
}

/** @type {(canvas: HTMLCanvasElement, left: number, from: number, to: number) => Frame} */
function begin(canvas, left, from, to) {
  const [pen, width] = [/** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d")), canvas.clientWidth];
  const size = [width, canvas.clientHeight].map((side) => Math.round(side * devicePixelRatio));
  if (canvas.width !== size[0] || canvas.height !== size[1]) [canvas.width, canvas.height] = size;
  pen.reset();
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "11px Inter, system-ui, sans-serif";
  pen.textBaseline = "middle";
  return { pen, left, width, from, scale: Math.max(width - left, 1) / (to - from) };
}

/** @type {(frame: Frame, time: number) => number} */
const across = ({ left, from, scale }, time) => left + (time - from) * scale;

/** @type {(frame: Frame, colour: string, x: number, y: number, width: number, height: number) => void} */
function box({ pen }, colour, x, y, width, height) {
  pen.fillStyle = shade(colour).css;
  pen.fillRect(x, y, width, height);
}

/** @type {(frame: Frame, colour: string, text: string, x: number, y: number, room: number) => void} */
function caption({ pen }, colour, text, x, y, room) {
  const needed = pen.measureText(text).width;
  const letters = Math.floor((text.length * (room - 10)) / needed);
  pen.fillStyle = shade(colour).css;
  if (needed <= room) pen.fillText(text, x, y);
  else if (letters > 2) pen.fillText(`${text.slice(0, letters)}…`, x, y, room);
}

/** @type {(frame: Frame, id: number, colour: string, x: number, y: number, room: number) => void} */
function nameSpan(frame, id, colour, x, y, room) {
  const [name, number] = [nameOf(id), spans[id]?.[4] ?? null];
  const text = number !== null && frame.pen.measureText(name).width > room ? String(number) : name;
  caption(frame, INKS[colour] ?? "ink", text, x, y, room);
}

/**
 * Gives each pixel of idle time its causes' colours in proportion, and leaves it as clear as the device was busy.
 * @type {(strip: Strip, totals: Float64Array[], from: number, scale: number) => void}
 */
function blend({ starts, ends, ids }, totals, from, scale) {
  const colours = causes.map((cause) => shade(cause).channels);
  const [passed, sums] = [causes.map(() => 0), [0, 0, 0]];
  for (let column = -1, i = 0; column < image.width; column++) {
    const time = from + (column + 1) / scale;
    let idle = 0;
    i = firstAbove(ends, time, i);
    sums.fill(0);
    for (let cause = 0; cause < causes.length; cause++) {
      const total = totals[cause][i] + (ids[i] === ~cause ? Math.max(time - starts[i], 0) : 0);
      const part = (total - passed[cause]) * scale;
      for (let j = 0; j < 3; j++) sums[j] += part * colours[cause][j];
      passed[cause] = total;
      idle += part;
    }
    if (column < 0) continue;
    for (let j = 0; j < 3; j++) image.data[4 * column + j] = sums[j] / idle;
    image.data[4 * column + 3] = 255 * idle;
  }
}

/**
 * Spans become a line of pixels, which is then stretched: one call, where thousands of boxes would miss the frame.
 * @type {(frame: Frame, strip: Strip, top: number, height: number) => void}
 */
function paintStrip(frame, strip, top, height) {
  const [{ pen, left, width, from }, { starts, ends, ids, totals }, ratio] = [frame, strip, devicePixelRatio];
  const [columns, scale] = [Math.max(Math.ceil((width - left) * ratio), 1), frame.scale * ratio];
  if (line.width !== columns) [line.width, image] = [columns, new ImageData(columns, 1)];
  const pixels = new Uint32Array(image.data.buffer).fill(0);
  /** @type {[id: number, colour: string, x: number, width: number][]} */
  const extras = [];
  for (let i = firstAbove(ends, from - 1); i < ids.length;) {
    const first = Math.max(Math.floor((starts[i] - from) * scale), 0);
    if (first >= columns) break;
    const wide = Math.max(Math.min(Math.floor((ends[i] - from) * scale), columns + 1) - first, 1);
    const colour = ids[i] < 0 ? causes[~ids[i]] : labelColours[spans[ids[i]][1]];
    pixels.fill(shade(colour).pixel, first, first + wide - Number(wide > 4));
    if (colour === "mark" || (wide > 24 * ratio && left > 0))
      extras.push([ids[i], colour, left + first / ratio, wide / ratio]);
    // Whatever else ends within the same pixel could not be seen.
    i = firstAbove(ends, from + (first + wide) / scale, i + 1);
  }
  if (totals) blend(strip, totals, from, scale);
  line.getContext("2d")?.putImageData(image, 0, 0);
  pen.imageSmoothingEnabled = false;
  pen.drawImage(line, left, top, columns / ratio, height);
  for (const [id, colour, x, wide] of extras) {
    pen.fillStyle = shade(colour).css;
    if (colour === "mark") pen.fill(new Path2D(`M${x + 0.5} ${top + height / 2 - 5}l5 5l-5 5l-5 -5z`));
    else nameSpan(frame, id, colour, x + 4, top + height / 2 + 0.5, wide - 8);
  }
}

/** @type {(frame: Frame, samples: Sample[], top: number, height: number) => void} */
function paintCounter(frame, samples, top, height) {
  const most = samples.reduce((largest, sample) => Math.max(largest, sample.value), 0);
  const edge = (/** @type {number} */ i) =>
    Math.round(Math.min(Math.max(across(frame, samples[i]?.time ?? header.end), frame.left), frame.width));
  samples.forEach(({ value }, i) => {
    const [x, next, tall] = [edge(i), edge(i + 1), (height * value) / most];
    if (next > x) box(frame, "band", x, top + height - tall, next - x, tall);
    if (next > x) box(frame, "node5", x, top + height - tall, next - x, 1);
  });
  const isMemory = header.labels[samples[0].label].kind === "memory";
  caption(frame, "quiet", `peak ${isMemory ? bytes(most) : most}`, frame.left + 4, top + height / 2 + 1, 200);
}

/** @type {(frame: Frame, height: number) => void} */
function paintAxis(frame, height) {
  const least = Math.max(110 / frame.scale, 1);
  const power = 10 ** Math.floor(Math.log10(least));
  const step = power * ([1, 2, 5].find((times) => times * power >= least) ?? 10);
  for (let tick = 0, time = Math.ceil(frame.from / step) * step; tick < 50; tick++, time += step) {
    const x = Math.round(across(frame, time));
    if (x > frame.width) break;
    box(frame, "line", x, 6, 1, height);
    caption(frame, "quiet", instant(time, step), x + 4, AXIS / 2 + 1, 110);
  }
}

/**
 * Outlines a span, and draws an arrow to it from each span that it needed.
 * @type {(frame: Frame, id: number, offset: number) => void}
 */
function paintSelection(frame, id, offset) {
  const { pen } = frame;
  /** @type {(id: number) => [number, number, number] | null} Its left, its right and its middle. */
  const place = (id) => {
    const [lane, , start, time] = spans[id];
    const row = rowOfLane.get(lane);
    const [from, to] = [start, start + time].map((end) => Math.min(Math.max(across(frame, end), -1e4), 1e5));
    return !row || row.top === null ? null : [from, to, offset + row.top + row.height / 2];
  };
  const own = place(id);
  if (!own) return;
  const [start, end, y] = own;
  pen.strokeStyle = pen.fillStyle = shade("text").css;
  pen.lineWidth = 2;
  pen.strokeRect(start - 1, y - 9, Math.max(end - start, 1) + 1, 18);
  pen.lineWidth = 1.25;
  for (const before of spans[id][6].map(place)) {
    if (!before) continue;
    const x = Math.max(before[0], before[1] - 14);
    pen.stroke(new Path2D(`M${x} ${before[2]}C${x + 18} ${before[2]} ${start - 24} ${y} ${start - 5} ${y}`));
    pen.fill(new Path2D(`M${start - 1} ${y}l-7 -4v8zM${x - 2.5} ${before[2]}a2.5 2.5 0 1 0 0 -0.01z`));
  }
}

/** @type {(canvas: HTMLCanvasElement, view: View, scrolled: number) => void} */
export function paintLanes(canvas, view, scrolled) {
  const [frame, height, offset] = [begin(canvas, gutter(), view.from, view.to), canvas.clientHeight, AXIS - scrolled];
  const { pen, left, width } = frame;
  const indent = Math.round(left / 6);
  paintAxis(frame, height);
  pen.clip(new Path2D(`M0 ${AXIS}H${width}V${height}H0z`));
  rows.forEach((row, i) => {
    const top = offset + (row.top ?? Infinity);
    if (top > height || top + row.height < AXIS) return;
    const [middle, inner] = [top + row.height / 2 + 0.5, row.height - 4];
    if (row === view.cursor) box(frame, "band", 0, top, left - 2, row.height);
    if (row.strip) {
      pen.globalAlpha = view.searching ? 0.18 : 1;
      paintStrip(frame, row.strip, top + 2, inner);
      pen.globalAlpha = 1;
      if (view.searching && row.found) paintStrip(frame, row.found, top + 2, inner);
    } else if (row.samples) {
      paintCounter(frame, row.samples, top + 2, inner);
    } else {
      box(frame, row === view.cursor ? "band" : "stripe", 0, top + 2, width, inner);
      pen.save();
      pen.font = `600 ${pen.font}`;
      caption(frame, "text", `${folded.has(row.group) ? "▸" : "▾"}  ${row.name}`, 10, middle, width);
      pen.restore();
      return;
    }
    if (row.name !== rows[i - 1].name) caption(frame, "quiet", row.name, indent, middle, left - indent - 6);
  });
  pen.clip(new Path2D(`M${left - 2} 0H${width}V${height}H${left - 2}z`));
  if (view.selected !== null) paintSelection(frame, view.selected, offset);
}

/** @param {HTMLCanvasElement} canvas */
export function paintOverview(canvas) {
  const frame = begin(canvas, 0, 0, Math.max(header.end, 1));
  box(frame, "wait", 0, 3, frame.width, 10);
  paintStrip(frame, pathStrip, 3, 10);
}
