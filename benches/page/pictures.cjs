// Draws the manual's two pictures of a trace's page, with the first match of a search selected.
//
// Usage: NODE_PATH=.ci/node_modules node benches/page/pictures.cjs PAGE.html SEARCH

const { join } = require("node:path");
const { pathToFileURL } = require("node:url");
const { launch } = require("./browser.cjs");

/** @type {(file: string, search: string) => Promise<void>} */
async function draw(file, search) {
  const browser = await launch();
  for (const colorScheme of /** @type {const} */ (["light", "dark"])) {
    const page = await browser.newPage({
      viewport: { width: 1440, height: 1100 },
      deviceScaleFactor: 1.5,
      colorScheme,
    });
    await page.goto(pathToFileURL(file).href);
    await page.fill("#search", search);
    await page.press("#search", "Enter");
    await page.fill("#search", "");
    await page.locator("#search").blur();
    await page.evaluate(() => new Promise((painted) => requestAnimationFrame(() => setTimeout(painted, 500))));
    await page.screenshot({ path: join(__dirname, `../../docs/images/trace-${colorScheme}.png`) });
  }
  await browser.close();
}

draw(process.argv[2], process.argv[3]);
