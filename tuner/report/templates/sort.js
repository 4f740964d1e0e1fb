const table = document.getElementById("entries");
const headings = [...table.tHead.rows[0].cells];
const collator = new Intl.Collator("en", { numeric: true });

for (const [column, heading] of headings.entries()) {
  heading.addEventListener("click", () => {
    const body = table.tBodies[0];
    const rows = [...body.rows].map((row) => {
      const cell = row.cells[column];
      return { row, value: cell.dataset.value ?? cell.textContent };
    });
    const numeric = "value" in body.rows[0].cells[column].dataset;
    // Numbers start with the largest, text with A.
    const before = heading.getAttribute("aria-sort");
    const descending = before ? before === "ascending" : numeric;
    const compare = numeric ? (a, b) => a - b : collator.compare;
    // Rows without a value stay last in either direction.
    rows.sort((a, b) => (a.value === "") - (b.value === "") || compare(a.value, b.value) * (descending ? -1 : 1));
    body.replaceChildren();
    body.append(...rows.map(({ row }) => row));
    for (const other of headings) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
  });
}
