// Helpers of all scripts. Names only ever enter the page as text nodes.

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const makeSwatch = (colour) => element("i", { className: "swatch", style: `background: ${colour}` });
const formatSigned = (value, digits = 1) => (value > 0 ? "+" : "") + (value || 0).toFixed(digits);

// Makes buttons one stop for Tab, with the arrow keys moving among them. `rows` may have gaps.
function enableArrowNavigation(rows) {
  const buttons = rows.flat().filter(Boolean);
  const makeStop = (chosen) => buttons.forEach((button) => (button.tabIndex = button === chosen ? 0 : -1));
  makeStop(buttons[0]);
  rows.forEach((row, down) => row.forEach((button, across) => button?.addEventListener("keydown", (event) => {
    const step = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] }[event.key];
    if (!step) return;
    const at = (distance) => rows[down + distance * step[0]]?.[across + distance * step[1]];
    const next = at(1) ?? at(2);
    if (!next) return;
    event.preventDefault();
    makeStop(next);
    next.focus();
  })));
}

// Going back in history can restore a control's old choice without a change event.
function observeControls(controls, update) {
  controls.forEach((control) => control.addEventListener("change", update));
  addEventListener("pageshow", () => setTimeout(update));
  update();
}
