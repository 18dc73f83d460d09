// How fast a trace of 200,000 spans opens, and how smoothly it pans.
//
// Usage: NODE_PATH=.ci/node_modules node benches/page/main.cjs FITGRAPH [TRACE]
// Without a TRACE it records spans.toml. It exits 1 if opening takes 1 s, or if over 5% of frames are late.

const { execFileSync } = require("node:child_process");
const { mkdtempSync, rmSync, statSync } = require("node:fs");
const { tmpdir } = require("node:os");
const { join } = require("node:path");
const { pathToFileURL } = require("node:url");
const { launch } = require("./browser.cjs");

const [FRAMES, LATE_MS] = [180, 25];

/** @type {(values: number[], part: number) => number} */
const quantile = (values, part) => values.toSorted((a, b) => a - b)[Math.floor(part * values.length)];

/**
 * Runs in the page. It pans to and fro by one wheel event a frame, and returns the time between frames.
 * @param {number} frames
 */
async function pan(frames) {
  const [times, ranges] = [[await new Promise(requestAnimationFrame)], new Set()];
  for (let frame = 0; frame < frames; frame++) {
    document.getElementById("lanes")?.dispatchEvent(new WheelEvent("wheel", { deltaX: frame % 20 < 10 ? 20 : -20 }));
    times.push(await new Promise(requestAnimationFrame));
    ranges.add(document.getElementById("range")?.textContent);
  }
  if (ranges.size < 10) throw new Error("the view did not move");
  return times.slice(1).map((time, i) => time - times[i]);
}

/** @type {(file: string) => Promise<boolean>} */
async function measure(file) {
  const browser = await launch();
  const page = await browser.newPage({ viewport: { width: 1600, height: 900 } });
  const openings = [];
  for (let round = 0; round < 5; round++) {
    await page.goto("about:blank");
    const started = performance.now();
    await page.goto(pathToFileURL(file).href);
    await page.evaluate(() => new Promise((painted) => requestAnimationFrame(() => setTimeout(painted))));
    openings.push(performance.now() - started);
  }
  const spans = await page.evaluate(() => JSON.parse(document.getElementById("trace")?.textContent ?? "").spans.length);
  const [megabytes, opening] = [statSync(file).size / 1e6, quantile(openings, 0.5)];
  console.log(`${spans} spans in ${megabytes.toFixed(1)} MB open in ${opening.toFixed(0)} ms (target: 1000)`);

  let met = spans >= 200_000 && opening < 1000;
  console.log(`| In view | Median frame, ms | 95th percentile (target: ${LATE_MS}) |\n|---|---|---|`);
  await page.click("#zoom-nodes");
  for (const closer of [1, 6, 5, 5]) {
    for (let press = 0; press < closer; press++) await page.keyboard.press("w");
    const frames = await page.evaluate(pan, FRAMES);
    const [median, slow] = [quantile(frames, 0.5), quantile(frames, 0.95)];
    console.log(
      `| ${(await page.textContent("#range"))?.split(" from")[0]} | ${median.toFixed(1)} | ${slow.toFixed(1)} |`,
    );
    met &&= slow < LATE_MS;
  }
  await browser.close();
  return met;
}

async function main() {
  const [[fitgraph, trace], folder] = [process.argv.slice(2), mkdtempSync(join(tmpdir(), "fitgraph-"))];
  const file = join(folder, "spans.html");
  const record = ["run", join(__dirname, "spans.toml"), "--inputs", folder, "--outputs", folder, "--trace", file];
  execFileSync(fitgraph, trace ? ["trace", trace, "--out", file] : record);
  process.exitCode = (await measure(file).finally(() => rmSync(folder, { recursive: true }))) ? 0 : 1;
}

main();
