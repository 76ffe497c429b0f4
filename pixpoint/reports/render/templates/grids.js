// Sortable tables, the grid of all pairs, and the confusion matrix.

// The stylesheet needs the column count for print, and each cell's heading for a narrow screen.
function annotateColumns(table) {
  const headings = [...table.tHead.rows[0].cells].map((header) => header.textContent);
  table.style.setProperty("--column-count", headings.length);
  table.classList.toggle("wide", headings.length > 3 && !table.matches(".grid"));
  table.classList.toggle("many-columns", headings.length > 12);
  for (const cell of table.querySelectorAll("tbody td")) cell.dataset.heading = headings[cell.cellIndex];
  return table;
}

function makeSortable(table) {
  annotateColumns(table);
  const headers = [...table.tHead.rows[0].cells];
  enableArrowNavigation([headers.map((header) => header.firstChild)]);
  headers.forEach((header, column) => header.addEventListener("click", () => {
    const rows = [...table.tBodies[0].rows];
    const text = (row) => row.cells[column].textContent;
    const number = (row) => Number(row.cells[column].dataset.value);
    const isNumeric = rows.some((row) => !isNaN(number(row)));
    const isDescending = header.ariaSort ? header.ariaSort === "ascending" : isNumeric && column > 0;
    const compare = (a, b) => (isNumeric ? number(a) - number(b) : text(a).localeCompare(text(b), "en", { numeric: true }));
    const isMissing = (row) => (isNumeric ? isNaN(number(row)) : !text(row));
    rows.sort((a, b) => isMissing(a) - isMissing(b) || (isDescending ? compare(b, a) : compare(a, b)) || 0);
    headers.forEach((other) => (other.ariaSort = null));
    header.ariaSort = isDescending ? "descending" : "ascending";
    table.tBodies[0].append(...rows);
  }));
}

const makeRowHeader = (...parts) => element("th", { className: "name", scope: "row" }, element("span", {}, ...parts));

function fillGrid(table, columns, rows) {
  const heads = columns.map((name) => element("th", { scope: "col" }, element("span", {}, name)));
  table.replaceChildren(
    element("thead", {}, element("tr", {}, element("th", { className: "name" }), ...heads)),
    element("tbody", {}, ...rows.map(([name, cells]) => element("tr", {}, makeRowHeader(name), ...cells))),
  );
  annotateColumns(table);
}

function buildPairTable({ methods, ious, classes }, pair) {
  const [first, second] = [ious[pair.first], ious[pair.second]];
  const differences = first.map((iou, n) => iou - second[n]);
  const total = differences.reduce((sum, difference) => sum + difference);
  const largest = Math.max(...differences.map(Math.abs), 1e-9);
  const makeCell = (text) => element("td", { className: "number" }, text);
  const rows = [...differences.keys()].sort((a, b) => differences[b] - differences[a]).map((n) => {
    const difference = differences[n];
    const width = (50 * Math.abs(difference)) / largest;
    const bar = element("i", {
      className: difference < 0 ? "behind" : "",
      style: `width: ${width}%; margin-left: ${difference < 0 ? 50 - width : 50}%`,
    });
    return element("tr", {},
      makeRowHeader(makeSwatch(classes[n][1]), classes[n][0]),
      makeCell(first[n].toFixed(1)), makeCell(second[n].toFixed(1)), makeCell(formatSigned(difference)),
      element("td", { className: "bar" }, bar),
      makeCell(classes.length > 1 ? formatSigned((total - difference) / (classes.length - 1)) : "-"));
  });
  const headings = [`IoU of ${methods[pair.first]}`, `IoU of ${methods[pair.second]}`, "Difference", "", "Mean without this class"];
  const header = [element("th", { className: "name" }, "Class"), ...headings.map((name) => element("th", { className: "number" }, name))];
  return annotateColumns(element("table", {}, element("thead", {}, element("tr", {}, ...header)), element("tbody", {}, ...rows)));
}

function startPairs(root, data) {
  const { methods, pairs } = data;
  const cells = methods.map(() => methods.map(() => element("td")));

  function selectPair(pair, cell) {
    root.querySelector(".chosen")?.classList.remove("chosen");
    cell.classList.add("chosen");
    const table = element("div", { className: "scroll" }, buildPairTable(data, pair));
    root.querySelector(".pair").replaceChildren(element("p", {}, pair.text), table);
  }

  for (const pair of pairs) {
    for (const [row, column, sign] of [[pair.first, pair.second, 1], [pair.second, pair.first, -1]]) {
      const cell = cells[row][column];
      const difference = sign * pair.difference;
      if (pair.isSignificant) cell.className = difference > 0 ? "ahead" : "behind";
      const ariaLabel = `${methods[row]} against ${methods[column]}: ${formatSigned(difference)}`;
      cell.append(element("button", { onclick: () => selectPair(pair, cell), ariaLabel }, formatSigned(difference)));
    }
  }
  fillGrid(root.querySelector(".grid"), methods, methods.map((name, n) => [name, cells[n]]));
  enableArrowNavigation(cells.map((row) => row.map((cell) => cell.firstChild)));
  selectPair(pairs[0], cells[pairs[0].first][pairs[0].second]);
}

function startConfusion(root, { methods, classes, csvNames }) {
  const method = root.querySelector(".confusion-method");
  const scope = root.querySelector(".confusion-scope");
  method.append(...methods.map(({ title }) => new Option(title)));
  observeControls([method, scope], () => {
    const matrix = methods[method.selectedIndex][scope.value];
    const rows = [...matrix.keys()].filter((n) => matrix[n]);
    const columns = [...classes.keys()].filter((n) => matrix[n] || matrix.some((row) => row?.[n]));
    const cell = (share) => element("td", { style: `--share: ${Math.sqrt(share / 100)}` }, share >= 0.5 ? share.toFixed(0) : "");
    const cells = rows.map((n) => [classes[n], columns.map((column) => cell(matrix[n][column]))]);
    fillGrid(root.querySelector(".grid"), columns.map((n) => classes[n]), cells);
    const quoted = (n) => `"${csvNames[n].replaceAll('"', '""')}"`;
    const lines = [["Truth", ...columns.map(quoted)], ...rows.map((n) => [quoted(n), ...columns.map((column) => matrix[n][column])])];
    root.querySelector("a").href = `data:text/csv;charset=utf-8,${encodeURIComponent(`${lines.join("\n")}\n`)}`;
  });
}
