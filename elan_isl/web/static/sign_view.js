// The view that shows one sign at a time, with a combobox of candidates.

import { playClip, prefetchClips } from "./clips.js";
import { createElement, formatCount, getElement, review, sendRequest, showError, showView } from "./page.js";

const OPTION_COUNT = 5;
const END_INDEX = 2 ** 31; // This is past every sign.
const HAND_MASKS = [[true, false], [true, true], [false, true]];
const NOTES_BY_KIND = {
  new: "A new gloss",
  entry: "In the vocabulary, with no example yet",
  partial: "Fills in the prefix",
};

const input = getElement("gloss");
let sign = null;
let shownOptions = [];
let activeIndex = -1;
let hasDigitKeys = true;
let showsContext = false;

/** Show `newSign`, or the end of the review if it is null. */
export function showSign(newSign) {
  sign = newSign;
  getElement("skip").disabled = getElement("context").disabled = !sign;
  getElement("back").disabled = !review.status.total;
  if (!sign) return showEnd();
  showView("sign-view");
  input.value = "";
  getElement("location").textContent = `${sign.file} · ${sign.tier} · ${sign.time}`;
  const skipNote = sign.skipReason ? `This span ${sign.skipReason}, so its candidates do not use the video.` : "";
  const choiceNote = sign.unacceptedText && `In ELAN you chose "${sign.unacceptedText}" for this span. To keep that, skip it and run elan-isl accept.`;
  getElement("translation").textContent = [choiceNote, ...sign.translations, skipNote].filter(Boolean).join("\n");
  const createNeighbor = (text) => createElement("li", { dir: "auto", title: text }, text || "·");
  getElement("neighbors").replaceChildren(
    ...sign.before.map(createNeighbor),
    createElement("li", { "aria-current": "true", dir: "auto" }, sign.text || "?"),
    ...sign.after.map(createNeighbor),
  );
  playSign();
  showHands();
  showOptions(sign.options);
  input.focus();
}

/** Show the current sign again, or the next one if it has been glossed meanwhile. */
export function resumeSigns() {
  requestSign("GET", `signs/${sign ? sign.index - 1 : -1}/next`);
}

export function undoDecision() {
  requestSign("POST", "undo");
}

/** Handle a key of this view, and return whether it was one. */
export function handleSignKey(event) {
  const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
  const isBare = !hasModifier && !event.shiftKey;
  const movesBetweenSigns = isBare && (!sign || !input.value);
  if (event.key === "PageUp" || (event.key === "ArrowLeft" && movesBetweenSigns)) goBack();
  else if (!sign) return false;
  else if (event.key === "PageDown" || (event.key === "ArrowRight" && movesBetweenSigns)) skipSign();
  else if (event.shortcut === "k") toggleContext();
  else if (event.shortcut === "h") cycleHands();
  else return handleOptionKey(event, hasModifier);
  return true;
}

function handleOptionKey(event, hasModifier) {
  const digit = Number(/^(?:Digit|Numpad)(\d)$/.exec(event.code)?.[1]);
  let number = Number(/^F(\d)$/.exec(event.key)?.[1]);
  if (event.ctrlKey && !event.altKey) number = digit;
  else if (!hasModifier && hasDigitKeys && shownOptions[event.key - 1]) number = Number(event.key);
  if (number >= 1 && number <= OPTION_COUNT) {
    if (!event.repeat && shownOptions[number - 1]) takeOption(shownOptions[number - 1]);
  } else if (event.target !== input) {
    if (event.key.length === 1 && event.key !== " " && !hasModifier) input.focus();
    return false;
  } else if (event.key === "Enter") {
    if (shownOptions[activeIndex]) takeOption(shownOptions[activeIndex]);
    else if (input.value.trim()) decideGloss(input.value);
  } else if (event.key === "ArrowDown" || event.key === "ArrowUp") {
    const positionCount = shownOptions.length + 1; // The text box is one more position.
    activateOption(((activeIndex + 1 + (event.key === "ArrowDown" ? 1 : positionCount - 1)) % positionCount) - 1);
  } else if (event.key === "Escape") {
    setText("");
  } else {
    return false;
  }
  return true;
}

function requestSign(method, path, body) {
  const reply = sendRequest(method, path, body);
  if (reply) showSign(reply.sign);
  return reply;
}

function goBack() {
  if (review.status.total) requestSign("GET", `signs/${sign?.index ?? END_INDEX}/previous`);
}

function skipSign() {
  requestSign("GET", `signs/${sign.index}/next`);
}

function decideGloss(text) {
  if (requestSign("POST", `signs/${sign.index}`, { text, shownText: sign.text, handMask: sign.handMask })) return;
  if (review.hasEnded) return;
  // The sign may have changed elsewhere. The error and the user's input stay while it is read again.
  const message = getElement("error").textContent;
  const typedText = input.value;
  const handMask = sign.handMask;
  if (!requestSign("GET", `signs/${sign.index}`)) return;
  sign.handMask = handMask;
  showHands();
  setText(typedText);
  showError(message);
}

function takeOption(option) {
  if (option.kind === "partial") setText(option.text.slice(0, -1));
  else decideGloss(option.text);
}

function setText(text) {
  input.value = text;
  input.focus();
  narrowOptions();
}

function narrowOptions() {
  const reply = sendRequest("GET", `signs/${sign.index}/options?${new URLSearchParams({ text: input.value })}`);
  if (reply) showOptions(reply.options);
}

function showOptions(options) {
  shownOptions = options.items;
  hasDigitKeys = options.areDigitsKeys;
  getElement("options").replaceChildren(...shownOptions.map(createOption));
  getElement("options").hidden = !shownOptions.length;
  getElement("no-options").hidden = shownOptions.length > 0;
  input.ariaExpanded = shownOptions.length > 0;
  let emptyText = "There is no gloss to suggest yet.\nType this sign's gloss and press Enter: the model learns from each one.";
  if (input.value.trim()) {
    emptyText = sign.vocabulary ? `No entry of the vocabulary "${sign.vocabulary}" matches.` : "This is a new gloss. Press Enter to take it.";
  }
  getElement("no-options").textContent = emptyText;
  const keys = hasDigitKeys ? `1–${OPTION_COUNT}` : `F1–F${OPTION_COUNT} or Ctrl+1–${OPTION_COUNT}`;
  const hints = [[keys, "takes a candidate"], ["Enter", "takes the text"]];
  if (hasDigitKeys) hints.push(["Space", "first, to start with a digit"]);
  getElement("hint").replaceChildren(...hints.flatMap(([key, text]) => [createElement("kbd", {}, key), ` ${text}\u2003`]));
  activateOption(-1);
}

function createOption(option, index) {
  const key = `${hasDigitKeys ? "" : "F"}${index + 1}`;
  const attributes = { role: "option", id: `option-${index}`, "aria-label": option.text, "aria-keyshortcuts": key, "data-key": key };
  const element = createElement("li", attributes, createElement("span", { dir: "auto" }, option.text));
  if (option.kind === "gloss") {
    const canvas = createElement("canvas", { "aria-hidden": "true" });
    element.prepend(canvas);
    playClip(canvas, `clips/${sign.index}/example?${new URLSearchParams({ gloss: option.text })}`);
  } else {
    element.dataset.note = NOTES_BY_KIND[option.kind];
  }
  element.onmousedown = (event) => event.preventDefault(); // The text box keeps the focus.
  element.onclick = (event) => {
    // The second click of a double click would take a candidate of the next sign unseen.
    if (event.detail < 2) takeOption(option);
  };
  return element;
}

function activateOption(index) {
  activeIndex = index;
  for (const [position, element] of [...getElement("options").children].entries()) element.ariaSelected = position === index;
  if (index < 0) input.removeAttribute("aria-activedescendant");
  else input.setAttribute("aria-activedescendant", `option-${index}`);
}

function playSign() {
  const size = showsContext ? "context" : "sign";
  playClip(getElement("sign-clip"), `clips/${sign.index}/${size}`, showsContext);
  prefetchClips(sign.upcoming.map((index) => `clips/${index}/${size}`));
  getElement("context").ariaPressed = showsContext;
  getElement("sign-mode").textContent = showsContext ? "In context: a yellow border marks the sign" : "";
}

function toggleContext() {
  showsContext = !showsContext;
  playSign();
}

function showHands() {
  const button = getElement("hands");
  const tiers = sign.tiers.filter((_, index) => sign.handMask[index]);
  button.hidden = sign.tiers.length < 2;
  button.lastChild.textContent = tiers.length > 1 ? " Two hands" : ` One hand: ${tiers[0]}`;
}

function cycleHands() {
  if (sign.tiers.length < 2) {
    showError("This sign has a span on one tier only.\nFor two hands, add a span on the other hand's tier in ELAN.");
    return;
  }
  // The first press switches between one hand and two. The second gives the other hand alone.
  sign.handOrder ??= sign.handMask.every(Boolean) ? [1, 0, 2] : [0, 1, 2];
  const position = sign.handOrder.findIndex((index) => String(HAND_MASKS[index]) === String(sign.handMask));
  sign.handMask = HAND_MASKS[sign.handOrder[(position + 1) % HAND_MASKS.length]];
  showHands();
}

function showEnd() {
  const { open, total } = review.status;
  showView("end-view");
  getElement("end-title").textContent = open ? `${formatCount(open, "sign")} skipped` : "Every sign has a gloss";
  let text = "Press Finish to end the review, or check the suspects under Gloss by gloss.";
  if (!total) text = `These files have no empty span.\n${text}`;
  getElement("end-text").textContent = open ? "You have reached the last sign. Skipped spans stay empty." : text;
  getElement("restart").hidden = !open;
  getElement("end-title").focus();
}

input.oninput = narrowOptions;
getElement("back").onclick = goBack;
getElement("skip").onclick = skipSign;
getElement("context").onclick = toggleContext;
getElement("hands").onclick = cycleHands;
getElement("restart").onclick = resumeSigns;
