// Looping clips. The server sends a clip as one image with its frames in a grid, and a canvas shows them in turn.

const SLOW_SPEED = 0.3;
const LOOP_PAUSE_MS = 350; // Holding the last frame shows where a short sign ends.
const MAX_REQUEST_COUNT = 2; // A browser has six connections, and a decision must never wait for one.
const MAX_IDLE_CLIP_COUNT = 12;
const MAX_IDLE_CLIP_PIXELS = 2e6; // A larger clip is dropped as soon as it is not needed.
const MARK_COLOR = "#ffd24d";

const clips = new Map(); // By URL, the oldest first.
const players = new Map(); // By canvas, in order of priority.
let prefetchUrls = [];
let requestCount = 0;
let speed = 1;

export function setSlowMotion(isSlow) {
  speed = isSlow ? SLOW_SPEED : 1;
}

/** Loop the clip at `url` on `canvas`. With `marksSign`, a border marks the frames of the sign itself. */
export function playClip(canvas, url, marksSign = false) {
  if (players.get(canvas)?.url === url) return;
  const player = { url, marksSign, elapsedMs: 0, frame: null };
  players.set(canvas, player);
  canvas.dataset.state = "loading";
  canvas.getContext("2d").clearRect(0, 0, canvas.width, canvas.height);
  queueMicrotask(loadClips); // By then, the caller has attached its canvases.
}

export function prefetchClips(urls) {
  prefetchUrls = urls;
}

function listNeededUrls() {
  for (const canvas of players.keys()) if (!canvas.isConnected) players.delete(canvas);
  const urls = [...players].filter(([canvas]) => !canvas.closest("[hidden]")).map(([, player]) => player.url);
  // The next sign comes before the examples, which a fast reviewer does not wait for.
  return new Set([...urls.slice(0, 1), ...prefetchUrls.slice(0, 1), ...urls, ...prefetchUrls]);
}

function loadClips() {
  const neededUrls = listNeededUrls();
  for (const url of neededUrls) {
    if (!clips.has(url) && requestCount < MAX_REQUEST_COUNT) loadClip(url);
  }
  const idleUrls = [...clips.keys()].filter((url) => !neededUrls.has(url) && !clips.get(url).isLoading);
  for (const [index, url] of idleUrls.reverse().entries()) {
    const bitmap = clips.get(url).bitmap;
    if (index < MAX_IDLE_CLIP_COUNT && bitmap && bitmap.width * bitmap.height <= MAX_IDLE_CLIP_PIXELS) continue;
    bitmap?.close();
    clips.delete(url);
  }
}

async function loadClip(url) {
  const clip = { isLoading: true };
  clips.set(url, clip);
  requestCount += 1;
  try {
    const response = await fetch(url);
    if (response.ok) {
      const layout = response.headers.get("X-Clip-Layout").split(" ").map(Number);
      [clip.frameCount, clip.columnCount, clip.durationMs, clip.signStartMs, clip.signEndMs] = layout;
      clip.bitmap = await createImageBitmap(await response.blob());
    } else {
      clip.error = (await response.json()).error;
    }
  } catch {
    clip.error = "The video could not be loaded.";
  }
  clip.isLoading = false;
  requestCount -= 1;
  loadClips();
}

function drawFrame(canvas, player, clip) {
  const timeMs = Math.min(player.elapsedMs % (clip.durationMs + LOOP_PAUSE_MS * speed), clip.durationMs - 1);
  const frame = Math.floor((timeMs / clip.durationMs) * clip.frameCount);
  if (frame === player.frame) return;
  const width = clip.bitmap.width / clip.columnCount;
  const height = clip.bitmap.height / Math.ceil(clip.frameCount / clip.columnCount);
  if (player.frame === null) Object.assign(canvas, { width, height }).dataset.state = "playing";
  player.frame = frame;
  const context = canvas.getContext("2d");
  const left = (frame % clip.columnCount) * width;
  const top = Math.floor(frame / clip.columnCount) * height;
  context.drawImage(clip.bitmap, left, top, width, height, 0, 0, width, height);
  if (player.marksSign && timeMs >= clip.signStartMs && timeMs < clip.signEndMs) {
    Object.assign(context, { strokeStyle: MARK_COLOR, lineWidth: height / 25 }).strokeRect(0, 0, width, height);
  }
}

function drawError(canvas, message) {
  Object.assign(canvas, { width: canvas.clientWidth, height: canvas.clientHeight, title: message });
  canvas.dataset.state = "failed";
  const context = Object.assign(canvas.getContext("2d"), { fillStyle: "#dde3e6", font: "14px system-ui", textAlign: "center" });
  for (const [index, line] of message.split("\n").entries()) {
    context.fillText(line.trim(), canvas.width / 2, canvas.height / 2 + 22 * index, canvas.width - 16);
  }
}

let previousTimeMs = 0;

function animatePlayers(timeMs) {
  const stepMs = Math.min(timeMs - previousTimeMs, 100) * speed; // A background tab gets no animation frames.
  previousTimeMs = timeMs;
  for (const [canvas, player] of players) {
    const clip = clips.get(player.url);
    if (canvas.closest("[hidden]")) continue;
    if (clip?.bitmap) {
      drawFrame(canvas, player, clip);
      player.elapsedMs += stepMs;
    } else if (clip?.error && canvas.dataset.state !== "failed") {
      drawError(canvas, clip.error);
    } else if (!clip) {
      loadClips();
    }
  }
  requestAnimationFrame(animatePlayers);
}

requestAnimationFrame(animatePlayers);
