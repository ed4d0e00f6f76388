const one = (selector) => document.querySelector(selector);
const all = (selector) => document.querySelectorAll(selector);
const cells = JSON.parse(one("#cells").textContent);
const tasks = [...one("#task").options].map((option) => option.value);

// Numbers go largest first and names from A. A dash stays at the foot either way.
function sort(heading) {
  const table = heading.closest("table"), body = table.tBodies[0];
  const named = heading.classList.contains("name"), now = heading.getAttribute("aria-sort");
  const sign = (now ? now === "descending" : named) ? 1 : -1;
  for (const other of table.rows[0].cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const byName = new Intl.Collator("en", { numeric: true }).compare;
  const keyed = [...body.rows].map((row) => {
    const cell = row.cells[heading.cellIndex];
    return [named ? cell.textContent : parseFloat(cell.dataset.order ?? cell.textContent), row];
  });
  keyed.sort(([a], [b]) => (named ? sign * byName(a, b) : isNaN(a) - isNaN(b) || sign * (a - b) || 0));
  for (const [, row] of keyed) body.append(row);
}

// A task is a column in some tables, a row in others, and the subject of the rest.
function filter() {
  const task = one("#task").value, part = one("#method").value.trim().toLowerCase();
  const other = (name) => Boolean(task && name && name !== task);
  for (const figure of all("figure")) figure.hidden = other(figure.dataset.task);
  for (const section of all("section")) {
    const [head, ...rows] = section.querySelector("table").rows;
    const names = [...head.cells].map((cell) => cell.textContent), at = names.indexOf("task");
    const gone = names.map((name) => tasks.includes(name) && other(name));
    for (const row of [head, ...rows]) gone.forEach((hide, index) => (row.cells[index].hidden = hide));
    for (const row of rows) {
      const unwanted = !row.cells[0].textContent.toLowerCase().includes(part);
      row.hidden = unwanted || other(row.cells[at]?.textContent);
    }
    const elsewhere = other(section.dataset.task) || (gone.includes(true) && !names.includes(task));
    section.hidden = elsewhere || rows.every((row) => row.hidden);
  }
}

function show(cell) {
  const pairs = (values) => Object.entries(values).map(([key, value]) => `${key} = ${JSON.stringify(value)}`);
  const item = (textContent) => Object.assign(document.createElement("li"), { textContent });
  const seeds = cell.by_seed.map((own) => [
    `seed ${own.seed}: ${own.accuracy.toFixed(2)}%`,
    ...(own.best_step ? [`checkpoint at step ${own.best_step}`] : []),
    ...pairs(own.chosen),
    ...(own.at_chance ? ["never left chance"] : []),
  ].join(", "));
  one("dialog h2").textContent = cell.title;
  one("#command").textContent = cell.command ?? "None: another program gave the answers.";
  one("#settings").previousElementSibling.hidden = cell.command === null;
  one("#seeds").replaceChildren(...seeds.map(item));
  one("#settings").replaceChildren(...pairs(cell.settings).map(item));
  one("dialog").showModal();
}

one("main").addEventListener("click", ({ target }) => {
  if (target.dataset.cell) show(cells[target.dataset.cell]);
  else if (target.closest("th")) sort(target.closest("th"));
});
one("#task").addEventListener("change", filter);
one("#method").addEventListener("input", filter);
addEventListener("pageshow", filter);
