// Starts the page: its navigation, its buttons and its widgets.

const WIDGETS = { pairs: startPairs, confusion: startConfusion, viewer: startViewer };

function expandSection(hash) {
  const target = document.getElementById(hash.slice(1));
  if (target?.matches("details")) target.open = true;
}

// Marks the link of the section that is being read, and keeps that link in view.
function markCurrent(nav) {
  const links = [...nav.querySelectorAll("a:not(.other)")];
  const current = links.findLast((link) => document.querySelector(link.hash).getBoundingClientRect().top < 120) ?? links[0];
  if (current.ariaCurrent) return;
  links.forEach((link) => (link.ariaCurrent = link === current ? "true" : null));
  // Scrolling while the link is visible would move it away from a click in progress.
  const { left, right } = current.getBoundingClientRect();
  if (left < 0 || right > nav.clientWidth) nav.firstChild.scrollLeft = current.offsetLeft - nav.clientWidth / 2;
}

async function copyText(button) {
  const text = button.closest(".copyable").firstChild;
  getSelection().selectAllChildren(text);
  const copied = await navigator.clipboard?.writeText(text.textContent).then(() => true, () => false);
  button.textContent = copied ? "Copied" : "Press Ctrl+C";
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

// So that a line never breaks inside an option.
function keepWordsWhole(code) {
  code.replaceChildren(...code.textContent.split(/( )/).map((part) => (part.trim() ? element("span", {}, part) : part)));
}

function startWidget(root) {
  const start = () => WIDGETS[root.dataset.kind](root, JSON.parse(root.querySelector("script").textContent));
  const details = root.closest("details");
  // A viewer takes time and one of the browser's few WebGL contexts, so it waits until it is opened.
  if (root.dataset.kind === "viewer" && details && !details.open) details.addEventListener("toggle", start, { once: true });
  else start();
}

document.querySelectorAll(".sortable").forEach(makeSortable);
document.querySelectorAll(".copyable code").forEach(keepWordsWhole);
document.querySelectorAll(".widget").forEach(startWidget);
document.querySelectorAll(".copy").forEach((button) => (button.onclick = () => copyText(button)));
document.querySelectorAll("a[href^='#']").forEach((link) => (link.onclick = () => expandSection(link.hash)));
for (const nav of document.querySelectorAll("nav")) {
  addEventListener("scroll", () => markCurrent(nav), { passive: true });
  markCurrent(nav);
}
addEventListener("hashchange", () => expandSection(location.hash));
expandSection(location.hash);
