// Keeps a page current. It changes only what differs, so that the reader keeps their
// place: scroll, focus, selected text, open details and what they have typed.
"use strict";

const every = 5000, patience = 40000;
const main = document.querySelector("main"), stale = document.getElementById("stale");
const signedOut = "Your sign-in has expired, or you are no longer allowed here.";
let timer, busy = false;

const keyOf = node => `${node.nodeName} ${node.dataset?.key ?? node.id ?? ""}`;

function isSelected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(node, true);
}

// inHand returns what the reader has selected, or else what has the focus.
function inHand() {
  const selection = getSelection();
  return selection.isCollapsed ? document.activeElement : selection.anchorNode;
}

function update(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data && !isSelected(old)) old.data = fresh.data;
    return;
  }
  if (old.matches("[data-keep], input, select, textarea")) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name); else old.setAttribute(name, value);
  }
  if (old.nodeName !== "NOSCRIPT") updateChildren(old, fresh);
}

function updateChildren(parent, fresh) {
  const unused = new Map();
  for (const node of parent.childNodes) {
    const key = keyOf(node);
    if (unused.has(key)) unused.get(key).push(node); else unused.set(key, [node]);
  }
  const wanted = [...fresh.childNodes].map(node => {
    const old = unused.get(keyOf(node))?.shift();
    if (old) update(old, node);
    return old ?? node;
  });
  for (const node of [...unused.values()].flat()) node.remove();

  // An element that moves loses its focus, selection and scroll, so the rest move around it.
  const held = inHand();
  let next = parent.firstChild;
  for (const node of wanted) {
    const afterSpace = next?.nodeType === Node.TEXT_NODE && node === next.nextElementSibling;
    if (node === next || afterSpace || node.contains(held)) next = node.nextSibling; else parent.insertBefore(node, next);
  }
}

function show(page) {
  // What is in view stays there when something above it comes or goes. The top of the page stays the top.
  const held = inHand(), marks = [...main.querySelectorAll("[data-key], h2")];
  const inView = scrollY === 0 ? [] : [...marks.filter(node => node.contains(held)), ...marks]
    .map(node => [node, node.getBoundingClientRect().top]).filter(([, top]) => top >= 0 && top < innerHeight);
  updateChildren(main, page);
  const [anchor, top] = inView.find(([node]) => node.isConnected) ?? [];
  if (anchor) scrollBy(0, anchor.getBoundingClientRect().top - top);
}

// load returns why the page could not be refreshed, if it could not.
async function load() {
  const response = await fetch(location.href, {
    headers: {"Postern-Refresh": "1"}, redirect: "manual", signal: AbortSignal.timeout(patience),
  });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (response.ok && page.querySelector("main > #live")) return show(page.querySelector("main"));
  const problem = page.querySelector("main > .notice[role=alert]");
  if (problem) return problem.textContent;
  // An application may redirect to its sign-in, refuse, or answer with the form.
  const refused = response.type === "opaqueredirect" || response.ok || [401, 403].includes(response.status);
  return refused ? signedOut : `The server answered with status ${response.status}.`;
}

function warn(problem) {
  const text = problem ? `Not refreshed since ${main.querySelector("#live time").textContent} UTC. ${problem} ` +
    (problem === signedOut ? "Reload the page to sign in." : "Trying again.") : "";
  if (stale.textContent !== text) stale.textContent = text;
  stale.hidden = !problem;
}

async function refresh() {
  if (busy) return;
  clearTimeout(timer);
  if (document.hidden) return;
  busy = true;
  timer = setTimeout(() => stale.hidden && warn("The server or its database is slow."), every);
  warn(await load().catch(() => "The server does not answer."));
  clearTimeout(timer);
  busy = false;
  timer = setTimeout(refresh, every);
}

document.addEventListener("visibilitychange", refresh);
timer = setTimeout(refresh, every);
