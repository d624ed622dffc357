const collator = new Intl.Collator(undefined, { numeric: true });

function sortBy(heading) {
  const table = heading.closest("table");
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of table.tHead.rows[0].cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");

  const column = heading.cellIndex;
  const body = table.tBodies[0];
  const rows = Array.from(body.rows, (row) => {
    const cell = row.cells[column];
    return { row, text: cell.textContent, value: parseFloat(cell.dataset.value) };
  });
  rows.sort((a, b) => {
    if (column === 0) return sign * collator.compare(a.text, b.text);
    // Undefined values go last in both directions.
    return Number.isNaN(a.value) - Number.isNaN(b.value) || sign * (a.value - b.value) || 0;
  });
  body.replaceChildren();
  for (const { row } of rows) body.append(row);
}

for (const heading of document.querySelectorAll("table.sortable thead th")) {
  heading.addEventListener("click", () => sortBy(heading));
}

document.getElementById("chart-choice")?.addEventListener("change", (event) => {
  for (const chart of document.querySelectorAll(".chart")) chart.hidden = chart.dataset.key !== event.target.value;
});
