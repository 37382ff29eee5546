// Sorts, filters and pages the table of labels, and draws the curve of the one that is picked.
const PAGE = 15;
const curves = JSON.parse(document.getElementById("label-curves").textContent);
const table = document.getElementById("labels");
const filter = document.getElementById("filter");
const more = document.getElementById("more");
const rows = [...table.tBodies[0].rows];
const nameOf = (row) => row.cells[0].textContent;
let limit = PAGE;

// Only the rows that are shown stay in the document, which keeps thousands of labels quick.
function show() {
  const wanted = filter.value.toLowerCase();
  const found = rows.filter((row) => nameOf(row).toLowerCase().includes(wanted));
  table.tBodies[0].replaceChildren(...found.slice(0, limit));
  more.hidden = found.length <= limit;
  more.textContent = `Show more (${(found.length - limit).toLocaleString()} left)`;
}

function sortBy(header) {
  const column = header.cellIndex;
  const sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of header.parentNode.cells) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const names = new Intl.Collator(undefined, { numeric: true });
  const value = (row) => parseFloat(row.cells[column].textContent);
  const byValue = (a, b) => isNaN(value(a)) - isNaN(value(b)) || sign * (value(a) - value(b));
  rows.sort(column ? byValue : (a, b) => sign * names.compare(nameOf(a), nameOf(b)));
  show();
}

function pick(row, f1) {
  const own = document.querySelector("#curves .own");
  const point = (x, y) => `${44 + 400 * x},${230 - 220 * y}`;
  const cut = parseFloat(row.cells[2].textContent);
  own.querySelector("polyline").setAttribute("points", f1.map((y, i) => point(curves.thresholds[i], y)).join(" "));
  own.querySelector("path").setAttribute("d", isNaN(cut) ? "" : `M${point(cut, 0)}L${point(cut, 1)}`);
  own.querySelector("text").textContent = nameOf(row);
  for (const other of rows) other.classList.toggle("picked", other === row);
}

rows.forEach((row, index) => {
  row.hidden = false;
  if (index >= curves.f1.length) return;
  row.tabIndex = 0;
  row.onclick = row.onfocus = () => pick(row, curves.f1[index]);
});
for (const header of table.tHead.rows[0].cells) header.onclick = () => sortBy(header);
filter.oninput = show;
more.onclick = () => {
  limit *= 4;
  show();
};
show();
