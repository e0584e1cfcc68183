// One GPU's card: its bars and its tenants.

import { count, element, fill, size, write } from "./elements.js";

const PARTS = ["guaranteed", "borrowed", "unattributed", "free", "parked"];
const LABELS = { unattributed: "no tenant's", parked: "parked on the host" };

export function drawGpu(card, gpu) {
  const requested = `${size(gpu.requested)} of ${size(gpu.capacity)} requested`;
  write(card.querySelector(".title"), `GPU ${gpu.index}`);
  write(
    card.querySelector(".terms"),
    `${gpu.state}, ${count(gpu.tenants.length, "tenant")}, ${requested}`,
  );
  drawMemory(card, gpu.memory);
  drawCompute(card, gpu);
  card.querySelector("table").hidden = !gpu.tenants.length;
  fill(card.querySelector("tbody"), gpu.tenants.map(row));
}

function drawMemory(card, memory) {
  if (!memory) return meter(card, "memory", [], [[null, "The driver gives no figures."]]);
  const named = PARTS.filter((part) => part !== "unattributed" || memory[part]);
  const legend = named.map((part) => [part, `${size(memory[part])} ${LABELS[part] ?? part}`]);
  meter(card, "memory", PARTS.map((part) => [part, memory[part]]), legend);
}

function drawCompute(card, { compute, compute_is_time, compute_requested, tenants }) {
  const used = tenants.length ? compute : 0;
  const what = compute_is_time ? "of its time used" : "SM utilisation";
  const legend = [used === null ? [null, "compute unknown"] : ["busy", `${percent(used)} ${what}`]];
  if (compute_requested) legend.push([null, `${compute_requested}% requested`]);
  meter(card, "compute", used === null ? [] : [["busy", used], ["free", 100 - used]], legend);
}

function meter(card, kind, parts, legend) {
  const bar = card.querySelector(`.bar.${kind}`);
  const segments = parts.filter(([, amount]) => amount).map(([className, amount]) => {
    const segment = element("span", { className });
    segment.style.flex = `${amount} 0 0`;
    return segment;
  });
  fill(bar, segments);
  bar.ariaLabel = legend.map(([, text]) => text).join(", ");
  const items = legend.map(([className, text]) => element("li", className && { className }, text));
  fill(card.querySelector(`.legend.${kind}`), items);
}

function row(tenant) {
  const cell = (text, className = "") => element("td", { className }, text);
  const request = tenant.compute_request ? ` of ${tenant.compute_request}%` : "";
  return element(
    "tr",
    {},
    cell(tenant.name),
    cell(size(tenant.request)),
    cell(size(tenant.limit), "wide"),
    cell(size(tenant.used)),
    cell(size(tenant.peak), "wide"),
    cell(size(tenant.borrowed), tenant.borrowed ? "borrowed" : "quiet"),
    cell(size(tenant.parked), tenant.parked ? "parked" : "quiet"),
    cell(percent(tenant.time ?? tenant.utilization) + request, "wide"),
  );
}

const percent = (value) => (value === null ? "?" : `${Math.round(value)}%`);
