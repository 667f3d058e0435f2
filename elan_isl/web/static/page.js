// What both views share: requests, the status in the header and footer, notices, and errors.

const RECONNECT_INTERVAL_MS = 3000;

export const getElement = (id) => document.getElementById(id);

/** Create an element. Its `children` are nodes or plain text, so a gloss is never parsed as markup. */
export function createElement(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

export function formatCount(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

export function showError(message) {
  getElement("error").textContent = message;
  getElement("error").hidden = !message;
}

/** Show the view whose element has `id`, and hide the others. */
export function showView(id) {
  for (const view of document.querySelectorAll("main")) view.hidden = view.id !== id;
  const isGrid = id === "grid-view";
  getElement("show-signs").ariaPressed = !isGrid;
  getElement("show-grid").ariaPressed = isGrid;
  getElement("sign-keys").hidden = isGrid;
  getElement("grid-keys").hidden = !isGrid;
}

/** The latest status from the server, and whether the review has ended. */
export const review = { status: null, hasEnded: false, requestCount: 0 };

/** Replace the page by a final message. */
export function endReview(title, text) {
  review.hasEnded = true;
  showView("end-view");
  showError("");
  for (const element of document.querySelectorAll("footer, header > :not(h1), #restart, #notices")) element.hidden = true;
  getElement("end-title").textContent = title;
  getElement("end-text").textContent = text;
  getElement("end-title").focus();
}

function reportDisconnection(detail = "") {
  if (review.hasEnded) return;
  endReview(
    "The review has stopped",
    `${detail}Every gloss that the page accepted is kept.\nRun elan-isl review again to continue, and to save any that are waiting.`,
  );
  // A request can also fail while the computer sleeps or changes its network.
  setInterval(async () => (await fetch("status").catch(() => null))?.ok && location.reload(), RECONNECT_INTERVAL_MS);
}

/**
 * Send a request, and return the reply, or null after showing the error.
 *
 * The request is synchronous on purpose. The browser holds back further keys until the next sign is shown, so a fast
 * typist's key can never apply to the wrong sign or to outdated candidates.
 */
export function sendRequest(method, path, body = {}) {
  const request = new XMLHttpRequest();
  review.requestCount += 1;
  try {
    request.open(method, path, false);
    request.setRequestHeader("Content-Type", "application/json");
    request.send(JSON.stringify(body));
  } catch {
    request.abort();
  }
  if (request.status === 0 || request.status === 403) {
    reportDisconnection(method === "POST" ? "Your last key was not taken. " : "");
    return null;
  }
  const reply = JSON.parse(request.responseText);
  showError(reply.error ?? "");
  if (reply.error) return null;
  if (reply.status) showStatus(reply.status);
  return reply;
}

/** Fetch `path` without blocking the page, and return the reply, or null after showing the error. */
export async function fetchReply(path) {
  const response = await fetch(path).catch(() => null);
  if (!response || response.status === 403) {
    reportDisconnection();
    return null;
  }
  const reply = await response.json();
  if (reply.error) showError(reply.error);
  return reply.error ? null : reply;
}

/** Update the status, unless a later request has already brought a newer one. */
export async function pollStatus() {
  const requestCount = review.requestCount;
  const reply = await fetchReply("status");
  if (reply && requestCount === review.requestCount && !review.hasEnded) showStatus(reply.status);
}

export function showStatus(status) {
  const previous = review.status;
  review.status = status;
  const doneCount = status.total - status.open;
  getElement("progress").max = status.total || 1;
  getElement("progress").value = status.total ? doneCount : 1;
  getElement("progress-text").textContent = `${doneCount} of ${status.total} glossed`;
  const isBlocked = status.notices.some((notice) => notice.kind === "blocked");
  const hasConflict = status.notices.some((notice) => notice.kind === "conflict");
  let saveState = hasConflict ? "Needs your choice" : "All saved";
  if (status.unsaved) saveState = isBlocked ? `${status.unsaved} waiting to be saved` : "Saving…";
  getElement("save-state").textContent = saveState;
  getElement("undo").disabled = !status.last;
  if (JSON.stringify(status.last) !== JSON.stringify(previous?.last)) {
    const count = status.last?.count > 1 ? ` and ${status.last.count - 1} more` : "";
    getElement("last-decision").textContent = status.last ? `Last gloss: ${status.last.text}${count}` : "";
  }
  if (JSON.stringify(status.notices) !== JSON.stringify(previous?.notices)) {
    getElement("file-notices").replaceChildren(...status.notices.map(createNotice));
  }
}

function createNotice(notice) {
  const createButton = (label, action) => {
    const button = createElement("button", { type: "button", class: "outlined" }, label);
    button.onclick = () => {
      if (sendRequest("POST", `notices/${notice.file}/${action}`)) document.dispatchEvent(new Event("noticeanswered"));
    };
    return button;
  };
  const text = [notice.message, ...(notice.lines ?? [])].join("\n");
  const element = createElement("div", { class: "notice" }, createElement("p", {}, text));
  if (notice.canOverride) element.append(createButton("Use my glosses", "override"));
  if (notice.kind === "conflict") element.append(createButton("Keep the file's", "discard"));
  if (notice.kind === "changed") element.append(createButton("Dismiss", "dismiss"));
  return element;
}
