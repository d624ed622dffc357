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

for (const controls of document.querySelectorAll(".controls")) {
  const tables = controls.closest("section").querySelectorAll(".scroll");
  controls.querySelector("select")?.addEventListener("change", ({ target }) => {
    tables.forEach((table, place) => (table.hidden = place !== target.selectedIndex));
  });
  controls.querySelector("input").addEventListener("input", ({ target }) => {
    const wanted = target.value.trim().toLowerCase();
    for (const table of tables) {
      const rows = Array.from(table.querySelectorAll("tbody tr"));
      for (const row of rows) row.hidden = !row.cells[0].textContent.toLowerCase().includes(wanted);
      controls.querySelector("output").value = wanted && `${rows.filter((row) => !row.hidden).length} of ${rows.length}`;
    }
  });
}

const dialog = document.querySelector("dialog");
for (const button of document.querySelectorAll(".zoom")) {
  button.addEventListener("click", () => {
    dialog.querySelector("p").textContent = button.firstElementChild.alt;
    dialog.querySelector("div").replaceChildren(button.firstElementChild.cloneNode());
    dialog.showModal();
  });
}
dialog.addEventListener("click", () => dialog.close());

let closed = [];
addEventListener("beforeprint", () => {
  closed = document.querySelectorAll("details:not([open])");
  for (const details of closed) details.open = true;
});
addEventListener("afterprint", () => closed.forEach((details) => (details.open = false)));
