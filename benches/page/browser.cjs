// Starts headless Chromium, for the page's benchmark and its test. `CHROMIUM` names another browser's file.

const { execSync } = require("node:child_process");
const { chromium } = require("playwright-core");

exports.launch = () =>
  chromium.launch({ executablePath: process.env.CHROMIUM ?? execSync("command -v chromium").toString().trim() });
