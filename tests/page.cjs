// Drives a trace's page in headless Chromium. `.ci/run` runs it, with FITGRAPH set to the built command.

const assert = require("node:assert/strict");
const { execFileSync } = require("node:child_process");
const fs = require("node:fs");
const { tmpdir } = require("node:os");
const { join } = require("node:path");
const { after, before, test } = require("node:test");
const { pathToFileURL } = require("node:url");
const { launch } = require("../benches/page/browser.cjs");

const HOSTILE = "</script><img src=x>";
const COHORT = join(__dirname, "../examples/simulated-cohort.csv");
const folder = fs.mkdtempSync(join(tmpdir(), "fitgraph-"));
const env = { ...process.env, FITGRAPH_GPU: "off", FITGRAPH_CACHE: folder };
const fitgraph = (...args) => execFileSync(process.env.FITGRAPH, args, { cwd: folder, env, stdio: "pipe" }).toString();
let browser, fit;

before(async () => {
  const formula = 'y ~ sex + s(age, bs="cr") + s(bmi, bs="cr")';
  fit = JSON.parse(
    fitgraph("fit", COHORT, "--formula", formula, "--family", "binomial", "--json", "--trace", "fit.html"),
  );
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

const detail = (page, term) => page.locator(`#details dt:text-is("${term}") + dd`);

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
    await page.locator("#iterations button").or(page.locator("#path button")).first().click();
    const reml = page.locator("#iterations tr", { has: page.getByText("REML", { exact: true }) });
    assert.equal(await reml.locator("td").nth(1).textContent(), String(fit.execution.ops["reml-step"]));
    const curves = await page.locator("#curves h3").allTextContents();
    const ending = fit.deviance.toLocaleString("en", { maximumSignificantDigits: 8 });
    assert.ok(curves.includes(`devianceends at ${ending}`) && curves.includes("ridge0 throughout"), String(curves));
    await page.locator("#graph .task", { hasText: "newton-test" }).click();
    assert.match(await page.textContent("#matches"), new RegExp(` of ${fit.execution.ops["newton-test"]}$`));
    await page.locator("#graphs").getByText("pass").click();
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
  for (const [name, warning] of Object.entries({ "failed.html": /did not succeed/, "empty.html": /dropped \d+/ })) {
    await visit(name, async (page) => {
      await page.click("#zoom-nodes");
      await page.click("#lanes");
      assert.match(await page.textContent("#warnings"), warning);
    });
  }
});
