"use strict";
document.getElementById("copy").addEventListener("click", async ({ target }) => {
  const recipe = document.getElementById("recipe");
  // Selected too, so that it can be copied by hand where the browser withholds the clipboard.
  getSelection().selectAllChildren(recipe);
  await navigator.clipboard.writeText(recipe.textContent);
  target.textContent = "Copied";
});

function fitTables() {
  for (const table of document.querySelectorAll("table:has(thead)")) {
    table.classList.remove("stacked");
    table.classList.toggle("stacked", table.offsetWidth > table.parentElement.clientWidth);
  }
}

for (const row of document.querySelectorAll("thead + tbody tr")) {
  const table = row.closest("table");
  for (const cell of row.cells) {
    const [heading, ...column] = [...table.rows].map((each) => each.cells[cell.cellIndex].textContent);
    cell.dataset.column = heading;
    cell.classList.toggle("long", column.some((text) => text.length > 10));
  }
  // A card is headed by its first cell, or by its rank and the name after that.
  const [first, second] = row.cells, isRanked = first.dataset.column === "rank";
  (isRanked ? second : first).classList.add("first");
  if (isRanked) {
    first.classList.add("rank");
    second.dataset.column = `${first.textContent}.`;
  }
}
addEventListener("resize", fitTables);
fitTables();
