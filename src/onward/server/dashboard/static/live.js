// Fetches the page again and changes only what differs, so that scroll, focus, selection and typing survive.
// Everything else in the dashboard works without this script.

const INTERVAL_MS = 2000;
const PATIENCE_MS = 15000;
const indicator = document.getElementById("live");
let paused = false;
let latest = 0;

// Not `.id`, which a form's field could shadow.
const idOf = (node) => node.getAttribute?.("id") ?? "";
const alike = (one, other) => one.nodeName === other.nodeName && idOf(one) === idOf(other);

function update(node, fresh) {
  if (node.isEqualNode(fresh) || node.nodeName === "TEXTAREA") return;
  if (node.nodeType !== Node.ELEMENT_NODE) return void (node.nodeValue = fresh.nodeValue);
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open" || name === "checked") continue; // these are the reader's
    const value = fresh.getAttribute(name);
    if (value === null) node.removeAttribute(name);
    else if (value !== node.getAttribute(name)) node.setAttribute(name, value);
  }
  const wanted = [...fresh.childNodes];
  const unclaimed = new Set(node.childNodes);
  const kept = wanted.map((child) => {
    for (const old of unclaimed) if (alike(old, child) && unclaimed.delete(old)) return old;
  });
  for (const old of unclaimed) old.remove();
  let next = node.firstChild;
  wanted.forEach((child, index) => {
    const old = kept[index];
    if (old) update(old, child);
    // Step up to an element instead of moving it, which would take its focus and its scroll position.
    const isAhead = old?.tagName && next?.compareDocumentPosition(old) & Node.DOCUMENT_POSITION_FOLLOWING;
    if (old === next || isAhead) next = old.nextSibling;
    else node.insertBefore(old ?? child, next);
  });
}

function show(text, tone) {
  indicator.textContent = text;
  indicator.className = `plain dot ${tone}`;
}

async function refresh() {
  const mine = ++latest;
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
    const html = await response.text();
    if (mine !== latest) return;
    if (response.status === 401 || response.status === 404) return location.replace(location.pathname + location.search);
    if (!response.ok) throw new Error(response.statusText);
    const fresh = new DOMParser().parseFromString(html, "text/html").querySelector("main");
    update(document.querySelector("main"), fresh);
    if (!paused) show("Live", "good");
  } catch {
    show("Offline, retrying", "bad");
  }
}

async function copy(button) {
  const text = button.nextElementSibling;
  getSelection().selectAllChildren(text); // all that can be done without HTTPS, where there is no clipboard
  await navigator.clipboard?.writeText(text.textContent);
  button.textContent = navigator.clipboard ? "Copied" : "Selected";
}

document.addEventListener("click", (event) => {
  const target = event.target.closest("[data-copy], [data-stay]");
  if (target?.hasAttribute("data-copy")) copy(target);
  else if (target && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    history.pushState(null, "", target.href);
    const list = target.closest(".card:has(.pager)");
    refresh().then(() => list?.getBoundingClientRect().top < 0 && list.scrollIntoView());
  }
});

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("[type=search]");
  if (event.key === "Escape") document.querySelector(".menu")?.removeAttribute("open");
  if (event.key === "/" && search && !event.target.matches("input, textarea")) {
    event.preventDefault();
    search.focus();
  }
});

// Keep empty filters out of the address.
document.querySelector(".filters")?.addEventListener("formdata", ({ formData }) => {
  for (const [name, value] of [...formData]) if (!value) formData.delete(name);
});

if (indicator) {
  const address = new URL(location);
  address.searchParams.delete("done"); // so that a reload does not announce the action again
  history.replaceState(null, "", address);
  addEventListener("popstate", refresh);
  indicator.hidden = false;
  indicator.addEventListener("click", () => {
    paused = !paused;
    latest++;
    show(paused ? "Paused" : "Live", paused ? "quiet" : "good");
  });
  for (let took = 0; ; ) {
    // A slow page, such as a search through a large database, is asked for less often.
    await new Promise((resolve) => setTimeout(resolve, Math.min(Math.max(INTERVAL_MS, 4 * took), PATIENCE_MS)));
    const began = performance.now();
    if (!paused && !document.hidden) await refresh();
    took = performance.now() - began;
  }
}
