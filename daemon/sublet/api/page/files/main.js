// Asks the daemon for the node once a second, and draws it.

import { HOUR, drawChart } from "./chart.js";
import { clock, count, element, fill, size, write } from "./elements.js";
import { drawGpu } from "./gpu.js";
import { drawReclaims } from "./reclaims.js";

const POLL_MS = 1000;
const PATIENCE_MS = 3000;

const known = { run: "", sample: 0, edition: "" }; // what the daemon need not send again
let samples = [];
let reclaims = [];
let heardAt = null;

async function poll() {
  try {
    if (!document.hidden || !heardAt) await refresh();
  } finally {
    setTimeout(poll, POLL_MS);
  }
}

async function refresh() {
  const signal = AbortSignal.timeout(PATIENCE_MS);
  const node = await fetch(`page/node?${new URLSearchParams(known)}`, { signal })
    .then((response) => (response.ok ? response.json() : null))
    .catch(() => null);
  if (node) {
    heardAt = Date.now() / 1000;
    remember(node);
    draw(node);
  }
  const lost = document.querySelector("#lost");
  const since = heardAt ? ` What you see is from ${clock(heardAt)}.` : "";
  write(lost, node ? "" : `Lost the daemon, and trying again.${since} Tenants keep their caps.`);
  lost.hidden = Boolean(node);
  document.body.classList.toggle("lost", !node);
}

function remember(node) {
  const isRecent = (each) => each.at > node.now - HOUR;
  const news = node.samples.map(([, at, gpus]) => ({ at, gpus }));
  samples = [...samples, ...news].filter(isRecent);
  reclaims = (node.reclaims ?? reclaims).filter(isRecent);
  known.sample = node.samples.at(-1)?.[0] ?? (node.run === known.run ? known.sample : 0);
  known.edition = node.edition ?? known.edition;
  known.run = node.run;
}

function draw(node) {
  document.title = `sublet on ${node.node}`;
  write(document.querySelector("#node"), `on ${node.node}`);
  write(document.querySelector("#summary"), summary(node.gpus));
  fill(document.querySelector("#notices"), [...notices(node)]);
  const cards = document.querySelector("#gpus");
  while (cards.children.length > node.gpus.length) cards.lastElementChild.remove();
  node.gpus.forEach((gpu, at) => {
    if (!cards.children[at]) cards.append(document.querySelector("#gpu").content.cloneNode(true));
    drawGpu(cards.children[at], gpu);
    drawChart(cards.children[at], gpu, samples, reclaims, node.sample_seconds);
  });
  drawReclaims(reclaims);
}

function summary(gpus) {
  const sum = (values) => values.reduce((a, b) => a + b, 0);
  const shares = gpus.flatMap((gpu) => gpu.tenants);
  const text = `${count(shares.length, "share")} of ${count(gpus.length, "GPU")}.`;
  if (!shares.length || shares.some((each) => each.used === null)) return text;
  const idle = sum(shares.map((each) => Math.max(0, each.request - each.used)));
  const requested = size(sum(shares.map((each) => each.request)));
  const borrowed = size(sum(shares.map((each) => each.borrowed)));
  return `${text} Requested: ${requested}, of which idle: ${size(idle)}. Borrowed: ${borrowed}.`;
}

function* notices({ simulated, harmless, failing }) {
  if (failing.length) {
    const text = `Not ready: ${failing.join(", ")}. Run "sublet doctor" on the node.`;
    yield element("li", { className: "alarm" }, text);
  }
  if (harmless) yield element("li", {}, "Paused or only observing, so guarantees can fail.");
  if (simulated) yield element("li", {}, "The driver is simulated: these GPUs are not real.");
}

poll();
