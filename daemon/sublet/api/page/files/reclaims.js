// The list of reclaims, and the story of the one whose ID is after the # of the address.

import { clock, element, fill, write } from "./elements.js";

const dialog = document.querySelector("#story");

export function headline({ at, gpu, name, outcome }) {
  return `${clock(at)}, GPU ${gpu}: for ${name}, ${outcome}`;
}

export function drawReclaims(reclaims) {
  const link = (each) => element("a", { href: `#${each.id}`, className: each.outcome }, headline(each));
  document.querySelector("#no-reclaims").hidden = reclaims.length > 0;
  fill(document.querySelector("#reclaims ol"), reclaims.map((each) => element("li", {}, link(each))));
}

async function tellStory() {
  const id = location.hash.slice(1);
  if (!/^[0-9a-f]{32}$/.test(id)) return dialog.close();
  const story = await fetch(`page/reclaims/${id}`, { signal: AbortSignal.timeout(4000) })
    .then((response) => response.json())
    .catch(() => null);
  const details = `On the node, "sublet explain ${id.slice(0, 8)}" tells all of it.`;
  const missing = "It is over an hour old, or the daemon is away.";
  write(dialog.querySelector("h2"), story ? `Reclaim, ${story.outcome}` : "No story to show");
  write(dialog.querySelector("p"), `${story ? `At ${clock(story.at)}.` : missing} ${details}`);
  fill(dialog.querySelector("ol"), (story?.steps ?? []).map(step));
  if (!dialog.open) dialog.showModal();
}

function step({ seconds, text, notes }) {
  return element(
    "li",
    {},
    element("span", { className: "quiet" }, `${seconds.toFixed(3)} s`),
    element("span", {}, text),
    element("ul", {}, ...notes.map((note) => element("li", {}, note))),
  );
}

addEventListener("hashchange", tellStory);
dialog.addEventListener("close", () => history.replaceState(null, "", location.pathname));
tellStory();
