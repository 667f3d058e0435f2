// The page's start-up, and the keys and buttons that apply in both views.

import { setSlowMotion } from "./clips.js";
import { handleGridKey, showGrid } from "./grid_view.js";
import { endReview, getElement, pollStatus, review, sendRequest, showError, showStatus } from "./page.js";
import { handleSignKey, resumeSigns, showSign, undoDecision } from "./sign_view.js";

const POLL_INTERVAL_MS = 1000;

const isGridShown = () => !getElement("grid-view").hidden;
const refreshView = () => (isGridShown() ? showGrid() : resumeSigns());

function toggleSlowMotion() {
  const button = getElement("slow");
  button.ariaPressed = button.ariaPressed !== "true";
  setSlowMotion(button.ariaPressed === "true");
}

function undo() {
  if (!isGridShown()) undoDecision();
  else if (sendRequest("POST", "undo")) showGrid();
}

function finishReview() {
  if (!sendRequest("POST", "finish")) return;
  const problems = review.status.notices.filter((notice) => notice.kind === "conflict" || (notice.kind === "blocked" && review.status.unsaved));
  if (problems.length) {
    const causes = problems.map((notice) => notice.message.split("\n")[0]).join("\n");
    endReview("Some glosses are not in the files yet", `${causes}\nThey are kept. Close ELAN, and run elan-isl review again.`);
  } else {
    endReview("Everything is saved", "You can close this tab.\nIf a file is open in ELAN, open it again without saving: Save there would remove these glosses.\nIf you do save there, elan-isl review offers to restore them.");
  }
}

/** Return the letter of a Ctrl or Cmd shortcut, on any keyboard layout. Ctrl with Alt is AltGr, which types text. */
function getShortcut(event) {
  if (!(event.ctrlKey || event.metaKey) || event.altKey || event.shiftKey) return null;
  return (/^[a-z]$/i.test(event.key) ? event.key : event.code.replace("Key", "")).toLowerCase();
}

function handleKey(event) {
  if (review.hasEnded || event.isComposing || !event.key) return;
  event.shortcut = getShortcut(event);
  if (event.shortcut === "z") event.repeat || undo();
  else if (event.shortcut === "l") toggleSlowMotion();
  else if (event.shortcut === "g") isGridShown() ? resumeSigns() : showGrid();
  else if (!(isGridShown() ? handleGridKey(event) : handleSignKey(event))) return;
  event.preventDefault();
}

async function pollRepeatedly() {
  if (review.hasEnded) return;
  await pollStatus().finally(() => setTimeout(pollRepeatedly, POLL_INTERVAL_MS));
}

document.addEventListener("keydown", handleKey);
document.addEventListener("noticeanswered", refreshView);
// A click on a button leaves the focus where the user types.
for (const element of document.querySelectorAll("footer, #hands")) element.onmousedown = (event) => event.preventDefault();
getElement("show-signs").onclick = resumeSigns;
getElement("show-grid").onclick = showGrid;
getElement("slow").onclick = toggleSlowMotion;
getElement("undo").onclick = undo;
getElement("finish").onclick = finishReview;
getElement("error").onclick = () => showError("");
getElement("dismiss-warnings")?.addEventListener("click", () => {
  getElement("warnings").remove();
  refreshView();
});

const initialState = JSON.parse(getElement("initial-state").textContent);
showStatus(initialState.status);
showSign(initialState.sign);
setTimeout(pollRepeatedly, POLL_INTERVAL_MS);
