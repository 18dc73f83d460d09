// Drives a trace's page in headless Chromium. `.ci/run` runs it, with FITGRAPH set to the built command.

const assert = require("node:assert/strict");
const { execFileSync, spawnSync } = require("node:child_process");
const fs = require("node:fs");
const { tmpdir } = require("node:os");
const { join } = require("node:path");
const { after, before, test } = require("node:test");
const { pathToFileURL } = require("node:url");
const { gunzipSync } = require("node:zlib");
const { launch } = require("../benches/page/browser.cjs");

const HOSTILE = "</script><img src=x>";
const COHORT = join(__dirname, "../examples/simulated-cohort.csv");
const folder = fs.mkdtempSync(join(tmpdir(), "fitgraph-"));
const env = { ...process.env, FITGRAPH_GPU: "off", FITGRAPH_CACHE: folder };
const fitgraph = (...args) => execFileSync(process.env.FITGRAPH, args, { cwd: folder, env, stdio: "pipe" }).toString();
const analyse = (name) => JSON.parse(fitgraph("trace", name, "--json"));
let browser, fit;

/** Writes simulated rows of `x`, and of binary traits `d0`, `d1` and so on that each follow a curve in it. */
function simulate(name, rows, traits) {
  let state = 1;
  const uniform = () => (state = (state * 48271) % 2147483647) / 2147483647;
  const columns = Array.from({ length: traits }, (_, j) => j);
  const row = (x = uniform()) => [x, ...columns.map((j) => Number(uniform() < 0.5 + 0.3 * Math.sin(5 * x + j)))];
  const lines = [["x", ...columns.map((j) => `d${j}`)], ...Array.from({ length: rows }, () => row())];
  fs.writeFileSync(join(folder, name), lines.join("\n"));
}

before(async () => {
  const formula = 'y ~ sex + s(age, bs="cr") + s(bmi, bs="cr")';
  fit = JSON.parse(
    fitgraph("fit", COHORT, "--formula", formula, "--family", "binomial", "--json", "--trace", "fit.html"),
  );
  const smooth = ["--family", "binomial", "--formula"];
  simulate("traits.csv", 1000, 200);
  const scan = ["--traits", "d*", "--results", "results.csv", "--trace", "traits.html"];
  fitgraph("fit", "traits.csv", ...smooth, '~ s(x, bs="cr")', ...scan);
  simulate("large.csv", 300_000, 1);
  const split = ["--devices", "0,0", "--shares", "1,19", "--trace", "split.html"];
  fitgraph("fit", "large.csv", ...smooth, 'd0 ~ s(x, bs="cr")', ...split);
  browser = await launch();
});

after(async () => {
  await browser?.close();
  fs.rmSync(folder, { recursive: true });
});

/** Fails if the page logs anything, throws, or asks for anything but itself. */
async function visit(name, use, options = {}) {
  const page = await browser.newPage({ viewport: { width: 1400, height: 900 }, ...options });
  const [url, problems] = [pathToFileURL(join(folder, name)).href, []];
  page.on("console", (message) => message.text().includes("willReadFrequently") || problems.push(message.text()));
  page.on("pageerror", (error) => problems.push(error.message));
  page.on("request", (request) => request.url() === url || problems.push(request.url()));
  await page.goto(url);
  await use(page);
  await page.close();
  assert.deepEqual(problems, []);
}

async function painted(page) {
  await page.evaluate(() => new Promise((done) => requestAnimationFrame(() => setTimeout(done))));
  return page.locator("#lanes").evaluate((canvas) => canvas.toDataURL());
}

/** The view's start and length, as percentages of the trace. */
async function view(page) {
  await painted(page);
  return page.locator("#window").evaluate(({ style }) => [parseFloat(style.left), parseFloat(style.width)]);
}

const detail = (page, term, panel = "#details") => page.locator(`${panel} dt:text-is("${term}") + dd`);
const column = (page, table, j) => page.locator(`#${table} tbody td:nth-child(${j})`).allTextContents();
const sortBy = (page, table, name) => page.locator(`#${table} th button:text-is("${name}")`).first().click();

test("the wheel, a drag, keys and the overview zoom and pan", () =>
  visit("fit.html", async (page) => {
    const [whole, box] = [await painted(page), await page.locator("#lanes").boundingBox()];
    assert.deepEqual(await view(page), [0, 100]);
    await page.mouse.move(box.x + 150 + 0.75 * (box.width - 150), box.y + 10);
    await page.keyboard.down("Control");
    await page.mouse.wheel(0, -100);
    await page.keyboard.up("Control");
    await page.waitForFunction(() => document.getElementById("window").style.width !== "100%");
    const [start, length] = await view(page);
    assert.ok(length < 80 && Math.abs(start + 0.75 * length - 75) < 0.5, "the time under the pointer stays there");
    assert.notEqual(await painted(page), whole);

    await page.mouse.down();
    await page.mouse.move(box.x + 150 + 0.85 * (box.width - 150), box.y + 10, { steps: 4 });
    await page.mouse.up();
    assert.ok(Math.abs((await view(page))[0] - (start - 0.1 * length)) < 0.5, "the time follows the pointer");
    await page.keyboard.press("w");
    assert.ok((await view(page))[1] < 0.7 * length);

    const overview = await page.locator("#overview").boundingBox();
    await page.mouse.move(overview.x + 0.2 * overview.width, overview.y + 5);
    await page.mouse.down();
    await page.mouse.move(overview.x + 0.3 * overview.width, overview.y + 5, { steps: 2 });
    await page.mouse.up();
    assert.deepEqual((await view(page)).map(Math.round), [20, 10]);
    await page.click("#zoom-all");
    assert.deepEqual(await view(page), [0, 100]);
  }));

test("a search finds each run of an op, and its details lead to what it needed", () =>
  visit("fit.html", async (page) => {
    const [plain, passes] = [await painted(page), fit.execution.ops["pirls-pass"]];
    await page.keyboard.press("/");
    await page.keyboard.type("PIRLS-pass");
    assert.equal(await page.textContent("#matches"), `${passes} found`);
    assert.notEqual(await painted(page), plain);
    await page.keyboard.press("Enter");
    await page.keyboard.press("Enter");
    assert.equal(await page.textContent("#matches"), `2 of ${passes}`);
    assert.equal(await page.textContent("#details h3"), "pirls-pass");
    assert.deepEqual(await detail(page, "Within").locator("button").allTextContents(), [
      "run search",
      "REML 1",
      "PIRLS 1",
    ]);
    await detail(page, "Needed").getByText("to-local").click();
    assert.equal(await page.textContent("#details h3"), "to-local");
    assert.equal(await detail(page, "Needed by").textContent(), "pirls-pass");
    await page.fill("#search", "no such node");
    assert.equal(await page.textContent("#matches"), "0 found");
  }));

test("a click shows the span under it, and a double click fits it", () =>
  visit("fit.html", async (page) => {
    await page.locator("#iterations tr", { hasText: "run search" }).click();
    const start = await detail(page, "Start").textContent();
    await page.keyboard.press("Escape");
    assert.equal(await page.textContent("#details h3"), "Getting around");
    // The view is still on that run, and the first lane is that of the programs.
    const [box, [left, length]] = [await page.locator("#lanes").boundingBox(), await view(page)];
    const { header } = JSON.parse(await page.textContent("#trace"));
    const across = (((parseFloat(start) * 1e6 + 50e3) / header.end) * 100 - left) / length;
    const position = { x: 150 + across * (box.width - 150) + 1, y: 56 };
    await page.click("#lanes", { position });
    assert.deepEqual(
      [await page.textContent("#details h3"), await detail(page, "Start").textContent()],
      ["run search", start],
    );
    await page.dblclick("#lanes", { position });
    assert.ok((await view(page))[1] < length / 2);
  }));

test("the tables, curves and graph agree with the fit", () =>
  visit("fit.html", async (page) => {
    assert.equal(await page.textContent("#verdict"), fitgraph("trace", "fit.html").split("\n")[1]);
    const reml = page.locator("#iterations tr", { has: page.getByText("REML", { exact: true }) });
    assert.equal(await reml.locator("td").nth(1).textContent(), String(fit.execution.ops["reml-step"]));
    const curves = await page.locator("#curves h3").allTextContents();
    const ending = fit.deviance.toLocaleString("en", { maximumSignificantDigits: 8 });
    assert.ok(curves.includes(`devianceends at ${ending}`) && curves.includes("ridge0 throughout"), String(curves));
    await page.locator("#graph .task", { hasText: "newton-test" }).click();
    assert.match(await page.textContent("#matches"), new RegExp(` of ${fit.execution.ops["newton-test"]}$`));
    await page.selectOption("#graphs", {
      label: await page.locator("#graphs option", { hasText: /^pass/ }).textContent(),
    });
    assert.deepEqual(await page.locator("#graph .name").allTextContents(), ["bad_y-clear", "pirls-pass"]);
  }));

test("it follows the system's theme, and the button overrides that", () =>
  visit(
    "fit.html",
    async (page) => {
      const red = () => page.evaluate(() => Number(getComputedStyle(document.body).backgroundColor.match(/\d+/)[0]));
      const dark = await painted(page);
      assert.ok((await red()) < 50);
      await page.click("#theme");
      assert.ok((await red()) > 200);
      assert.notEqual(await painted(page), dark);
    },
    { colorScheme: "dark" },
  ));

test("names that look like markup stay text", async () => {
  const name = JSON.stringify(HOSTILE);
  const graph = `format = 1\nname = "<!--<script>"\nwatch = ["<b>"]\noutputs = { go = "u8" }\nlocals = { "<b>" = "f64" }
    steps = [{ op = "fill", name = ${name}, with = { value = 1 }, writes = ["to = go"] },
      { while = "go", cap = 2, band = ${name}, body = [{ op = "fill", writes = ["to = <b>"] }] }]`;
  fs.writeFileSync(join(folder, "graph.toml"), graph);
  fitgraph("run", "graph.toml", "--inputs", ".", "--outputs", ".", "--trace", "node.html");
  await visit("node.html", async (page) => {
    await page.locator("#kernels tr", { hasText: HOSTILE }).click();
    assert.equal(await page.textContent("#details h3"), HOSTILE);
    assert.ok((await page.locator("#graph .name").allTextContents()).includes(HOSTILE));
    assert.equal(await page.locator("img, b").count(), 0);
  });

  fs.writeFileSync(join(folder, "data.csv"), fs.readFileSync(COHORT, "utf8").replace("bmi", HOSTILE));
  fitgraph("fit", "data.csv", "--formula", `y ~ \`${HOSTILE}\``, "--trace", "column.html");
  await visit("column.html", async (page) => {
    assert.ok((await page.textContent("#title")).includes(HOSTILE));
    assert.equal(await page.locator("img").count(), 0);
  });
});

test("a trace that failed early, or dropped everything, still opens and says so", async () => {
  assert.throws(() => fitgraph("fit", "missing.csv", "--formula", "y ~ x", "--trace", "failed.html"));
  fitgraph("fit", COHORT, "--formula", "y ~ age", "--trace", "empty.html", "--trace-limit", "0");
  const notices = { "failed.html": ["#failure", /input was refused/], "empty.html": ["#warnings", /dropped \d+/] };
  for (const [name, [panel, notice]] of Object.entries(notices)) {
    await visit(name, async (page) => {
      await page.click("#zoom-nodes");
      await page.click("#lanes");
      assert.match(await page.textContent(panel), notice);
    });
  }
});

test("a trace of format 1 opens", async () => {
  fitgraph("trace", join(__dirname, "fixtures/v1/trace/run.html"), "--out", "old.html");
  await visit("old.html", async (page) => {
    assert.ok((await column(page, "iterations", 1)).includes("halving"));
    assert.deepEqual(await Promise.all(["#traits", "#devices"].map((id) => page.isVisible(id))), [false, false]);
  });
});

test("of 200 traits, it names the slowest, sorts them by their steps, and finds each one's batch", () =>
  visit("traits.html", async (page) => {
    const { traits } = analyse("traits.html");
    const slowest = traits.reduce((a, b) => (b.time > a.time ? b : a));
    assert.equal(traits.length, 200);
    assert.ok((await page.textContent("#verdict")).includes(`The slowest trait, “${slowest.name}”`));
    assert.equal((await column(page, "traits", 1))[0], slowest.name);

    const [names, ...results] = fs.readFileSync(join(folder, "results.csv"), "utf8").trim().split("\n");
    const place = names.split(",").indexOf("iterations");
    const steps = new Map(results.map((line) => [line.split(",")[0], Number(line.split(",")[place])]));
    await page.getByText("Show 192 more").click();
    await sortBy(page, "traits", "Steps");
    const [sorted, counts, restarts] = await Promise.all([1, 5, 6].map((j) => column(page, "traits", j)));
    assert.deepEqual(
      counts,
      counts.toSorted((a, b) => b - a),
    );
    sorted.forEach((name, i) => restarts[i] === "0" && assert.equal(Number(counts[i]), steps.get(name)));

    await page.fill("#search", "D13");
    assert.equal(await page.textContent("#matches"), "1 found");
    await page.press("#search", "Enter");
    assert.match(await page.textContent("#details h3"), /^batch \d+$/);
    assert.match(await detail(page, "d13").textContent(), /s, \d+ steps?, .*converged$/);
    const chart = page.locator("#curves > div", { hasText: "deviance" });
    assert.equal(await chart.locator("polyline").count(), 50);
  }));

test("of a split fit, it names the device that waited, what crossed, and why a node is where it is", () =>
  visit("split.html", async (page) => {
    assert.match(await page.textContent("#verdict"), / cpu spent [\d.]+% of it waiting for cpu#2\.$/);
    assert.match((await column(page, "devices", 1))[0], /^cpu \(/);
    assert.deepEqual(await column(page, "devices", 5), ["cpu#2", "cpu"]);
    await page.locator("#crossings tr", { hasText: "cpu#2 → cpu" }).click();
    assert.equal(await detail(page, "Route").textContent(), "cpu#2 → cpu");
    await page.locator("#kernels tr", { hasText: "pirls-passon cpu#2" }).first().click();
    assert.match(await detail(page, "Placed").textContent(), /^It reads the rows, .* of the 300000\.$/);

    const tabs = (await page.locator("#graphs option").allTextContents()).map((tab) => tab.split(" · ")[0]);
    assert.equal(new Set(tabs).size, tabs.length);
    await page.locator("#iterations .link").click();
    const shares = (await column(page, "iterations", 4)).map(parseFloat).filter(Number.isFinite);
    assert.ok(shares.length > 8 && shares.reduce((sum, share) => sum + share) < 100.5, String(shares));
    await page.fill("#search", "REML 2");
    await page.press("#search", "Enter");
    assert.deepEqual([await page.textContent("#matches"), await page.textContent("#details h3")], ["1 of 1", "REML 2"]);
  }));

test("of a fit recorded on two logical devices of an H100, it does the same, and draws one deviance", async () => {
  const recorded = fs.readFileSync(join(__dirname, "fixtures/h100/split.json.gz"));
  fs.writeFileSync(join(folder, "h100.json"), gunzipSync(recorded));
  fitgraph("trace", "h100.json", "--out", "h100.html");
  await visit("h100.html", async (page) => {
    // The first device has few of the rows, but all the steps in λ.
    assert.match(await page.textContent("#verdict"), / cuda:0#2 spent [\d.]+% of it waiting for cuda:0\.$/);
    assert.deepEqual(await column(page, "devices", 5), ["cuda:0", "cuda:0#2"]);
    await page.locator("#crossings tr", { hasText: "cuda:0#2 → cuda:0" }).click();
    assert.equal(await detail(page, "Route").textContent(), "cuda:0#2 → cuda:0");
    await page.locator("#kernels tr", { hasText: "pirls-passon cuda:0#2" }).first().click();
    assert.match(await detail(page, "Placed").textContent(), / 950000 of the 1000000\.$/);
    assert.match(await detail(page, "Within").textContent(), /REML \d/);

    const points = await page
      .locator("#curves > div", { hasText: "deviance" })
      .locator("polyline")
      .getAttribute("points");
    const depths = points.split(" ").map((point) => Number(point.split(",")[1]));
    assert.equal(depths.length, 5);
    assert.deepEqual(
      depths,
      depths.toSorted((a, b) => a - b),
    );
  });
});

test("of a failed fit, it first gives the cause, the node and the ridges", async () => {
  const convex = 'fitgraph_likelihood = 1\nname = "convex"\ndata = ["y"]\npredictors = ["m"]\nloglik = "(y - m)^2"';
  fs.writeFileSync(join(folder, "convex.toml"), convex);
  const args = ["fit", "traits.csv", "--likelihood", "convex.toml", "--formula", "d0 ~ s(x)", "--trace", "convex.html"];
  assert.equal(spawnSync(process.env.FITGRAPH, args, { cwd: folder, env }).status, 4);
  await visit("convex.html", async (page) => {
    const [panel, verdict] = await Promise.all(["#failure", "#verdict"].map((id) => page.locator(id).boundingBox()));
    assert.ok(panel.y + panel.height <= verdict.y);
    assert.match(await page.textContent("#failure h2"), /numerical failure .* not positive definite/);
    assert.match(await detail(page, "Within", "#failure").textContent(), /^run search › REML \d+$/);
    const ridges = (await detail(page, "Last ridges", "#failure").textContent()).split(", ").map(Number);
    assert.ok(ridges.length > 1 && Math.abs(ridges[1] / ridges[0] - 10) < 0.1, String(ridges));
    await detail(page, "Last breakdown", "#failure").getByRole("button").click();
    assert.equal(await page.textContent("#details h3"), "cholesky");
  });
});

test("idle time is shaded in proportion", async () => {
  // An invented device is idle for 12 ns of every 100, which is far less than a pixel.
  const label = { name: "node", kind: "node", op: "node", device: 0, flops: 0, bytes: 0, details: [] };
  const header = { format: 1, title: "", end: 1e6, dropped: 0, lost_runs: 0, labels: [label], graphs: [] };
  const spans = Array.from({ length: 1e4 }, (_, i) => [0, 0, 100 * i, 88, null, null, []]);
  const places = { devices: [{ name: "cpu" }], lanes: [{ device: 0, name: "main" }] };
  const trace = JSON.stringify({ header: { ...header, ...places }, spans, samples: [] });
  fs.writeFileSync(join(folder, "bare.html"), `<script id="trace" type="application/json">${trace}</script></html>`);
  fitgraph("trace", "bare.html", "--out", "idle.html");
  await visit("idle.html", async (page) => {
    await painted(page);
    // Under the axis lie a heading, the critical path, a heading and the lane.
    const alphas = await page.locator("#lanes").evaluate((canvas) => {
      const { data } = canvas.getContext("2d").getImageData(160, 22 + 24 + 20 + 24 + 20 + 10, canvas.width - 170, 1);
      return [...data].filter((_, i) => i % 4 === 3).sort((a, b) => a - b);
    });
    assert.ok(Math.abs(alphas[alphas.length >> 1] / 255 - 0.12) < 0.02, String(alphas[alphas.length >> 1]));
  });
});

test("the keys alone choose a span, fit it, fold a device and sort a table", () =>
  visit("fit.html", async (page) => {
    const press = async (...keys) =>
      keys.reduce((done, key) => done.then(() => page.keyboard.press(key)), Promise.resolve());
    const tabTo = async (selector) => {
      for (
        let tabs = 0;
        !(await page
          .locator(selector)
          .first()
          .evaluate((own) => own.matches(":focus")));
        tabs++
      ) {
        assert.ok(tabs < 100, `Tab does not reach ${selector}`);
        await press("Tab");
      }
    };
    await tabTo("#lanes");
    // The span halfway through may be any of its lane's, but after a step left it is not the last.
    await press("ArrowDown", "ArrowDown", "ArrowLeft");
    const first = await page.textContent("#details");
    assert.match(await page.textContent("#details h3"), /^(run|prepare) /);
    await press("ArrowRight");
    assert.notEqual(await page.textContent("#details"), first);
    await press("ArrowLeft");
    assert.equal(await page.textContent("#details"), first);
    await press("Enter");
    assert.ok((await view(page))[1] < 100);
    const height = () => page.locator("#sheet").evaluate((sheet) => sheet.offsetHeight);
    const unfolded = await height();
    await press("ArrowUp", "Enter");
    assert.ok((await height()) < unfolded);

    await tabTo("#kernels th:nth-child(2) button");
    await press("Enter", " ");
    assert.equal(await page.getAttribute("#kernels th:nth-child(2)", "aria-sort"), "ascending");
    const least = Math.min(...analyse("fit.html").kernels.map((kernel) => kernel.count));
    assert.equal((await column(page, "kernels", 2))[0], String(least));
    await tabTo("#kernels tbody tr");
    await press(" ");
    assert.ok((await column(page, "kernels", 1))[0].startsWith(await page.textContent("#details h3")));
  }));

test("on a phone nothing is cut off, and a pinch zooms about the fingers", () =>
  visit(
    "split.html",
    async (page) => {
      assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= 375));
      const box = await page.locator("#lanes").boundingBox();
      assert.ok(box.width - 84 > 250);
      const touch = await page.context().newCDPSession(page);
      const at = (part) => ({ x: box.x + 84 + part * (box.width - 84), y: box.y + 60 });
      const send = (type, ...parts) =>
        touch.send("Input.dispatchTouchEvent", { type, touchPoints: parts.map((part, id) => ({ ...at(part), id })) });
      await send("touchStart", 0.4, 0.6);
      for (const apart of [0.2, 0.3, 0.4]) await send("touchMove", 0.5 - apart, 0.5 + apart);
      await send("touchEnd");
      const [start, length] = await view(page);
      assert.ok(Math.abs(length - 25) < 2 && Math.abs(start - 37.5) < 2, `${start}, ${length}`);
    },
    { viewport: { width: 375, height: 700 }, hasTouch: true, isMobile: true },
  ));
