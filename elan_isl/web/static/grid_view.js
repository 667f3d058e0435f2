// The view that confirms many signs at once: the likeliest tokens of a gloss, suspects, or a group of similar signs.

import { playClip, prefetchClips } from "./clips.js";
import { createElement, fetchReply, formatCount, getElement, review, sendRequest, showError, showView } from "./page.js";

const COLUMN_COUNT = 4;
const PAGE_SIZE = 12;
const MAX_LISTED_COUNT = 200;
const FOCUS_STEPS = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -COLUMN_COUNT, ArrowDown: COLUMN_COUNT };
const SOURCES = {
  glosses: {
    help: "Select the signs that are this gloss.",
    placeholder: "The gloss of the selected signs",
    noItems: "No sign has a gloss yet.\nGloss a few sign by sign, or name a group.",
    noTiles: "No unglossed sign is left to compare with this gloss.",
    describeTile: (tile) => `${Math.round(100 * tile.probability)}% likely`,
  },
  suspects: {
    help: "These glosses fit their signs less than another gloss does. Select the wrong ones: each takes the gloss that it looks like, or the one that you type.",
    placeholder: "The gloss that each looks like, or type one",
    noTiles: "No gloss looks wrong.",
    describeTile: (tile) => `${tile.text}, looks like ${tile.likelier}`,
  },
  groups: {
    help: "Each group is probably one sign. Clear the members that differ, and type its gloss.",
    placeholder: "Type the group's gloss",
    noItems: "No unglossed signs look alike.",
    noTiles: "Every member of this group has a gloss.",
    describeTile: () => "No gloss",
  },
};

const input = getElement("grid-gloss");
const filter = getElement("list-filter");
const tileGrid = getElement("tiles");
const sourceButtons = document.querySelectorAll("[data-source]");
let source = "glosses";
let items = [];
let itemName = null;
let tiles = [];
let pageIndex = 0;
let loadCount = 0;

/** Show the view with fresh lists, on the same item if it still exists. */
export async function showGrid() {
  showView("grid-view");
  prefetchClips([]);
  for (const button of sourceButtons) button.ariaPressed = button.dataset.source === source;
  filter.hidden = source !== "glosses";
  input.placeholder = SOURCES[source].placeholder;
  getElement("list-help").textContent = SOURCES[source].help;
  const reply = source === "suspects" ? { items: [] } : await loadLatest(source);
  if (!reply) return;
  items = reply.items;
  if (source === "glosses") showKnownGlosses();
  await showItem((items.find((item) => item.name === itemName) ?? items[0])?.name ?? null);
}

/** Handle a key of this view, and return whether it was one. */
export function handleGridKey(event) {
  const tile = event.target.closest(".tile");
  const isTyping = event.target instanceof HTMLInputElement;
  if (event.key === "PageDown" || (event.key === "]" && !isTyping)) turnPage(1);
  else if (event.key === "PageUp" || (event.key === "[" && !isTyping)) turnPage(-1);
  else if (event.key === "/" && !isTyping) (filter.hidden ? getElement("list").querySelector("button") : filter)?.focus();
  else if (event.shortcut === "a" && !isTyping) toggleAll();
  else if (event.key === "Enter" && event.target === filter) getElement("list").querySelector("button")?.click();
  else if (event.key === "Enter" && (tile || event.target === input)) confirmSelection();
  else if (event.key === "Escape" || (event.key === "ArrowDown" && event.target === input && !input.value)) focusTile(0);
  else if (tile && event.key === " ") tile.click();
  else if (tile && event.key in FOCUS_STEPS) focusTile([...tileGrid.children].indexOf(tile) + FOCUS_STEPS[event.key]);
  else {
    if (tile && event.key.length === 1 && !event.shortcut) {
      input.focus();
      input.select();
    }
    return false;
  }
  return true;
}

/** Fetch `path`, and return null if it fails or if the user has asked for something else meanwhile. */
async function loadLatest(path) {
  const count = ++loadCount;
  showTiles([], "Comparing the signs…");
  tileGrid.ariaBusy = true;
  const reply = await fetchReply(path);
  if (count !== loadCount) return null;
  tileGrid.ariaBusy = false;
  if (!reply) showTiles([], "");
  return reply;
}

async function showItem(name) {
  itemName = name;
  input.value = source === "glosses" ? (name ?? "") : "";
  showList();
  getElement("grid-example").hidden = true;
  if (name === null && source !== "suspects") return showTiles([], SOURCES[source].noItems);
  const reply = await loadLatest(`${source}/tiles?${new URLSearchParams({ name })}`);
  if (!reply) return;
  getElement("grid-example").hidden = reply.example === null;
  if (reply.example !== null) playClip(document.querySelector("#grid-example canvas"), `clips/${reply.example}/tile`);
  showTiles(reply.tiles, SOURCES[source].noTiles);
  const isTyping = document.activeElement === input || (document.activeElement === filter && filter.value);
  if (!isTyping) focusTile(0);
}

function showKnownGlosses() {
  getElement("known-glosses").replaceChildren(...items.map((item) => createElement("option", { value: item.name })));
}

function foldText(text) {
  return text.normalize("NFKD").replace(/[\u0300-\u036f]/g, "").toLowerCase();
}

function showList() {
  const query = filter.hidden ? "" : foldText(filter.value);
  const matches = items.filter((item) => foldText(item.name).includes(query));
  matches.sort((first, second) => foldText(second.name).startsWith(query) - foldText(first.name).startsWith(query));
  const createItem = (item) => {
    const labels = [createElement("span", {}, item.name), createElement("span", { class: "muted" }, String(item.count))];
    const button = createElement("button", { type: "button", "aria-pressed": item.name === itemName }, ...labels);
    button.onclick = () => {
      filter.value = "";
      showItem(item.name);
    };
    return createElement("li", {}, button);
  };
  getElement("list").replaceChildren(...matches.slice(0, MAX_LISTED_COUNT).map(createItem));
}

function showTiles(newTiles, emptyText) {
  tiles = newTiles;
  tileGrid.hidden = !tiles.length;
  getElement("no-tiles").hidden = tiles.length > 0;
  getElement("no-tiles").textContent = emptyText;
  showPage(0);
}

function showPage(index) {
  pageIndex = index;
  const start = index * PAGE_SIZE;
  const pageTiles = tiles.slice(start, start + PAGE_SIZE);
  tileGrid.replaceChildren(...pageTiles.map(createTile));
  getElement("page-number").textContent = tiles.length ? `${start + 1}–${start + pageTiles.length} of ${tiles.length}` : "";
  getElement("previous-page").disabled = index === 0;
  getElement("next-page").disabled = start + PAGE_SIZE >= tiles.length;
  showSelectionCount();
}

function createTile(tile, index) {
  const canvas = createElement("canvas", { "aria-hidden": "true" });
  const description = SOURCES[source].describeTile(tile);
  const location = `${tile.time} · ${tile.file}`;
  const element = createElement(
    "div",
    { class: "tile", role: "checkbox", "aria-checked": source === "groups", tabindex: index ? -1 : 0, title: `${description}\n${location}` },
    canvas,
    createElement("span", {}, description),
    createElement("span", { class: "muted" }, location),
  );
  element.onclick = () => {
    element.ariaChecked = element.ariaChecked !== "true";
    showSelectionCount();
  };
  playClip(canvas, `clips/${tile.index}/tile`);
  return element;
}

/** Return the selected tiles. Only those on the page count, so that nothing is confirmed unseen. */
function listSelectedTiles() {
  return tiles.slice(pageIndex * PAGE_SIZE).filter((_, index) => tileGrid.children[index]?.ariaChecked === "true");
}

function showSelectionCount() {
  const count = listSelectedTiles().length;
  getElement("confirm").disabled = !count;
  getElement("confirm").lastChild.textContent = `${source === "suspects" ? "Correct" : "Confirm"} ${formatCount(count, "sign")}`;
}

function focusTile(index) {
  tileGrid.children[index]?.focus();
}

function turnPage(step) {
  const start = (pageIndex + step) * PAGE_SIZE;
  if (start < 0 || start >= tiles.length) return;
  showPage(pageIndex + step);
  focusTile(0);
}

function toggleAll() {
  const isChecked = listSelectedTiles().length < tileGrid.children.length;
  for (const element of tileGrid.children) element.ariaChecked = isChecked;
  showSelectionCount();
}

async function confirmSelection() {
  const selectedTiles = listSelectedTiles();
  if (!selectedTiles.length) return showError("No sign is selected.\nSelect some with Space or a click.");
  const text = input.value.trim();
  if (!text && source !== "suspects") {
    input.focus();
    return showError("The gloss is missing.\nType it, and press Enter.");
  }
  const choices = selectedTiles.map((tile) => ({ index: tile.index, text: text || tile.likelier, shownText: tile.text }));
  if (!sendRequest("POST", "signs", { choices })) return;
  input.blur();
  const hasUnseenMembers = source === "groups" && tiles.length > PAGE_SIZE;
  if (source === "groups" && !hasUnseenMembers) {
    // Members that were cleared would be selected again, so the next group follows.
    itemName = items[items.findIndex((item) => item.name === itemName) + 1]?.name ?? null;
  }
  if (hasUnseenMembers) {
    tiles.splice(pageIndex * PAGE_SIZE, PAGE_SIZE);
    showPage(0);
    focusTile(0);
  } else if (!review.hasEnded) {
    await showGrid();
  }
}

for (const button of sourceButtons) {
  button.onclick = () => {
    source = button.dataset.source;
    items = [];
    showList();
    showGrid();
  };
}
filter.oninput = showList;
getElement("confirm").onclick = confirmSelection;
getElement("select-all").onclick = toggleAll;
getElement("previous-page").onclick = () => turnPage(-1);
getElement("next-page").onclick = () => turnPage(1);
