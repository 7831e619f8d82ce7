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

for (const cell of document.querySelectorAll("thead + tbody td")) {
  cell.dataset.column = cell.closest("table").rows[0].cells[cell.cellIndex].textContent;
}
addEventListener("resize", fitTables);
fitTables();
