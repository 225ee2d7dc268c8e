// Keeps the page up to date, and sends actions without leaving it. Everything works without this.

const byId = (id) => document.getElementById(id);
const toggle = byId("live");
let timer, noticeTimer;
let latest = 0; // numbers the refreshes, so that a slow reply cannot undo a newer one

// patch makes an element match its counterpart in a fresh copy of the page. It changes only what
// differs, so that focus, scrolling, typed text and opened details stay as they are.
function patch(old, fresh, hold) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.hasAttribute("data-keep")) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }

  const unused = [...old.childNodes];
  const wanted = [...fresh.childNodes].map((node) => {
    const i = unused.findIndex((n) => n.nodeName === node.nodeName && n.dataset?.key === node.dataset?.key);
    if (i < 0) return node;
    patch(unused[i], node, hold);
    return unused.splice(i, 1)[0];
  });
  if (hold && old.matches("tbody")) return;
  unused.forEach((node) => node.remove());
  wanted.forEach((node, i) => {
    if (old.childNodes[i] !== node) old.insertBefore(node, old.childNodes[i] ?? null);
  });
}

function show(page) {
  const focused = document.activeElement;
  // Rows must not move while the pointer is about to press one's button.
  const hold = matchMedia("(hover: none)").matches ? false : document.querySelector("td.do:hover") !== null;
  for (const id of ["about", "main"]) patch(byId(id), page.getElementById(id), hold);
  if (document.activeElement !== focused) {
    (focused.isConnected ? focused : byId("main")).focus({ preventScroll: true });
  }
}

async function refresh() {
  const turn = ++latest;
  const began = performance.now();
  let trouble = "";
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(15_000) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (!response.ok || !page.getElementById("about")) {
      trouble = page.querySelector(".empty p")?.textContent ?? `the server answered ${response.status}`;
    } else if (turn === latest) {
      show(page);
    }
  } catch {
    trouble = "the server does not answer";
  }
  if (turn !== latest) return;
  const text = trouble && `This page is out of date: ${trouble}.`;
  if (byId("stale").textContent !== text) byId("stale").textContent = text;
  byId("stale").hidden = !trouble;
  // A server that needs long for a page is asked less often.
  plan(Math.min(Math.max(1000, 25 * (performance.now() - began)), 15_000));
}

function plan(wait) {
  clearTimeout(timer);
  if (toggle?.getAttribute("aria-pressed") !== "true" || document.hidden) return;
  timer = setTimeout(() => (getSelection().isCollapsed ? refresh() : plan(1000)), wait); // someone may be copying
}

function announce(text, failed) {
  const notice = byId("notice");
  notice.textContent = text;
  notice.className = failed ? "bad" : "";
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => (notice.textContent = ""), failed ? 15_000 : 5000);
}

document.addEventListener("submit", async (event) => {
  const action = event.submitter?.getAttribute("formaction");
  if (!action) return;
  event.preventDefault();
  try {
    const response = await fetch(`api/${action}`, { method: "POST", body: new URLSearchParams(new FormData(event.target)) });
    const reply = await response.json().catch(() => ({}));
    announce(reply.message ?? `Not done: ${reply.error ?? `the server answered ${response.status}`}`, !reply.message);
  } catch {
    announce("The server does not answer, so this may or may not have been done", true);
  }
  refresh();
});

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && search && !event.target.matches("input, select") && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    search.select();
    search.focus();
  }
});

document.addEventListener("visibilitychange", () => plan(0));

if (toggle) {
  toggle.hidden = false;
  toggle.addEventListener("click", () => {
    const live = toggle.getAttribute("aria-pressed") !== "true";
    toggle.setAttribute("aria-pressed", live);
    plan(0);
  });
  plan(1000);
}
