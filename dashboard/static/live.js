// Keeps the page up to date, and sends actions without leaving it. Everything works without this.

const byId = (id) => document.getElementById(id);
const liveButton = byId("live");
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

// After a press the page stands still for this long, so that the second half of a double click or tap
// meets the same busy button, and not whatever would have taken its place.
const SETTLE_MS = 700;
// Rows keep their places for this long after a touch, since another often follows.
const TOUCH_HOLD_MS = 3000;

// --- Patching the page ---

// patch makes a node match its counterpart in a fresh copy of the page. It changes only what differs, so
// that focus, selection, scrolling, typed text and opened details stay as they are. With hold, no row of
// a table comes, goes or moves; it returns whether any should have.
function patch(old, fresh, hold) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return false;
  }
  if (old.matches("select:focus")) return false; // its menu may be open
  patchAttributes(old, fresh);

  let heldBack = false;
  const unused = Map.groupBy(old.childNodes, identity);
  const wanted = [...fresh.childNodes].map((node) => {
    const counterpart = unused.get(identity(node))?.shift();
    if (counterpart && patch(counterpart, node, hold)) heldBack = true;
    return counterpart ?? node;
  });
  const gone = [...unused.values()].flat();

  if (hold && old.matches("tbody")) {
    const rows = wanted.filter((node) => node.matches?.("tr"));
    gone.forEach((node) => node.classList?.add("gone"));
    return heldBack || rows.length !== old.rows.length || rows.some((row, i) => row !== old.rows[i]);
  }
  gone.forEach((node) => node.remove());
  let next = old.firstChild;
  for (const node of wanted) {
    if (node === next) next = next.nextSibling;
    else old.insertBefore(node, next);
  }
  return heldBack;
}

const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ""} ${node.getAttribute?.("name") ?? ""}`;

function patchAttributes(old, fresh) {
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || name === "aria-busy" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
}

// --- Holding rows still ---

let lastTouch = { at: -Infinity, row: null };
const movedAt = new WeakMap(); // when each row last took a new place

// heldRow returns the row whose buttons are under the pointer or have just been touched.
function heldRow() {
  if (performance.now() - lastTouch.at < TOUCH_HOLD_MS && lastTouch.row?.isConnected) return lastTouch.row;
  return matchMedia("(hover: hover)").matches ? document.querySelector("tr:has(td.do:hover)") : null;
}

// show returns whether it has held any rows back.
function show(page, row) {
  const focused = document.activeElement;
  const rows = () => [...document.querySelectorAll("tr:has(td.do)")];
  const places = new Map(rows().map((r) => [r, r.offsetTop]));
  const rowTop = row?.getBoundingClientRect().top;
  const hold = Boolean(row) || !getSelection().isCollapsed; // someone may be copying

  patch(byId("about"), page.getElementById("about"), false);
  const heldBack = patch(byId("main"), page.getElementById("main"), hold);

  if (row?.isConnected) scrollBy(0, row.getBoundingClientRect().top - rowTop); // what is above it may have grown
  for (const r of rows()) {
    if (r !== row && r.offsetTop !== places.get(r)) movedAt.set(r, performance.now());
  }
  if (document.activeElement !== focused) {
    (focused.isConnected ? focused : byId("main")).focus({ preventScroll: true });
  }
  return heldBack;
}

document.addEventListener("pointerdown", (event) => {
  const row = event.pointerType === "mouse" ? null : event.target.closest("tr:has(td.do)");
  lastTouch = { at: performance.now(), row };
});

// --- Refreshing ---

let timer;
let latest = 0; // numbers the refreshes, so that a slow reply cannot undo a newer one
let lastPressAt = -Infinity;
let live = true;

async function settled() {
  while (performance.now() - lastPressAt < SETTLE_MS) await sleep(50);
}

// load returns a fresh copy of the page, or why there is none.
async function load(row) {
  try {
    const headers = row?.dataset.key ? { "Belfry-Held-Row": encodeURIComponent(row.dataset.key) } : {};
    const response = await fetch(location.href, { headers, signal: AbortSignal.timeout(15_000) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (response.ok && page.getElementById("about")) return { page };
    return { trouble: page.querySelector(".empty p")?.textContent ?? `the server answered ${response.status}` };
  } catch {
    return { trouble: "the server does not answer" };
  }
}

async function refresh() {
  const turn = ++latest;
  const began = performance.now();
  const row = heldRow();
  const slow = setTimeout(() => turn === latest && showHealth("the server is slow to answer", false), 4000);
  const { page, trouble } = await load(row);
  const took = performance.now() - began;
  clearTimeout(slow);
  await settled();
  if (turn !== latest) return;
  showHealth(trouble, page ? show(page, heldRow() ?? row) : false);
  // A server that needs long for a page is asked less often.
  refreshIn(Math.min(Math.max(1000, 10 * took), 10_000));
}

function refreshIn(wait) {
  clearTimeout(timer);
  if (liveButton && live && !document.hidden) timer = setTimeout(refresh, wait);
}

// showHealth says whether what the page shows is current.
function showHealth(trouble, heldBack) {
  const text = trouble ? `This page is out of date: ${trouble}.` : "";
  if (byId("stale").textContent !== text) byId("stale").textContent = text;
  byId("stale").hidden = !trouble;
  if (!liveButton) return;

  let [label, title] = ["Live", "Stop keeping this page up to date"];
  if (!live) [label, title] = ["Not live", "Keep this page up to date"];
  else if (trouble) label = "Stale";
  else if (heldBack) [label, title] = ["Holding", "Rows keep their places while you point at a button or select text"];
  if (liveButton.textContent !== label) liveButton.textContent = label;
  liveButton.title = title;
  liveButton.className = label.toLowerCase().replace(" ", "-");
  liveButton.setAttribute("aria-pressed", live);
}

// The choice holds for every page in this tab. A browser may forbid storage, and then it holds for this one.
function rememberLive(choice) {
  try {
    if (choice !== undefined) sessionStorage.setItem("belfry-live", choice);
    live = sessionStorage.getItem("belfry-live") !== "false";
  } catch {
    live = choice ?? live;
  }
  showHealth("", false);
}

liveButton?.addEventListener("click", () => {
  rememberLive(!live);
  refreshIn(0);
});
document.addEventListener("visibilitychange", () => refreshIn(0));

// After Back, the browser may restore the page as it was left: with old rows, and menus that were changed to leave it.
addEventListener("pageshow", (event) => {
  if (!event.persisted) return;
  for (const form of document.forms) {
    form.reset();
    form.removeAttribute("aria-busy");
  }
  rememberLive();
  if (liveButton) refresh();
});

// --- Actions ---

let noticeTimer;

function announce(text, tone = "") {
  const notice = byId("notice");
  notice.textContent = text;
  notice.className = tone;
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => (notice.textContent = ""), tone ? 15_000 : 5000);
}

// send says that an action was not done only if the dashboard itself says so, or the request was refused.
async function send(action, form) {
  let response;
  try {
    const body = new URLSearchParams(new FormData(form));
    response = await fetch(`api/${action}`, { method: "POST", body, signal: AbortSignal.timeout(20_000) });
  } catch {
    announce("This may have been done: the server does not answer", "warn");
    return false;
  }
  const reply = await response.json().catch(() => ({}));
  const cause = reply.error ?? `the server answered ${response.status}`;
  if (response.ok && reply.message) announce(reply.message);
  else if (reply.uncertain) announce(cause[0].toUpperCase() + cause.slice(1), "warn");
  else if (reply.error || (response.status >= 400 && response.status < 500)) announce(`Not done: ${cause}`, "bad");
  else announce(`This may have been done: ${cause}`, "warn");
  return response.ok;
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  const action = event.submitter?.getAttribute("formaction");
  if (!action) return;
  const busy = form.hasAttribute("aria-busy");
  if (!busy && form.hasAttribute("data-navigates")) {
    form.setAttribute("aria-busy", true);
    return;
  }
  event.preventDefault();
  lastPressAt = performance.now();
  if (busy) return;

  const row = form.closest("tr");
  if (row && row === lastTouch.row && Math.abs(lastTouch.at - movedAt.get(row)) < 400) {
    announce("Not done: the list had just moved under your finger", "bad");
    return;
  }

  form.setAttribute("aria-busy", true);
  latest++; // a refresh in flight may show the state before the action
  const done = await send(action, form);
  await refresh();
  if (done) form.reset();
  const token = form.elements.token;
  if (token) token.value += "+"; // the next press is a new one, even if the refresh has brought no new token
  form.removeAttribute("aria-busy");
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && event.repeat && event.target.closest("form[method=post]")) event.preventDefault();

  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && search && !event.target.matches("input, select") && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    search.select();
    search.focus();
  }
});

if (byId("notice").textContent) announce(byId("notice").textContent);
rememberLive();
if (liveButton) liveButton.hidden = false;
refreshIn(1000);
