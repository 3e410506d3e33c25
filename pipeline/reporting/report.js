for (const input of document.querySelectorAll("input[data-filters]")) {
  input.addEventListener("input", () => {
    const query = input.value.trim().toLowerCase();
    for (const item of document.querySelectorAll(input.dataset.filters)) {
      item.hidden = !item.dataset.name.toLowerCase().includes(query);
    }
  });
}

for (const button of document.querySelectorAll("th button")) {
  button.addEventListener("click", () => {
    const heading = button.parentElement;
    const body = heading.closest("table").tBodies[0];
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    for (const other of heading.parentElement.cells) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    const rows = [...body.rows].map((row) => [row.cells[heading.cellIndex].textContent, row]);
    // Values that could not be measured stay last.
    rows.sort(([a], [b]) => (a === "–") - (b === "–") || sign * (a - b || a.localeCompare(b)));
    body.append(...rows.map(([, row]) => row));
  });
}
