"use strict";

for (const slider of document.querySelectorAll(".plane input")) {
  const plane = slider.closest(".plane");
  const slices = plane.querySelectorAll("g.slice");
  const show = () => {
    slices.forEach((slice, n) => slice.classList.toggle("shown", n === slider.valueAsNumber));
    plane.querySelector("output").textContent = slices[slider.valueAsNumber].dataset.caption;
  };
  slider.addEventListener("input", show);
  show(); // A browser may have restored the slider's place.
}

const controls = document.querySelector("#outlines");
controls?.addEventListener("input", () => {
  const number = controls.elements.number?.value;
  controls.parentElement.classList.toggle("by-class", number === "");
  for (const path of document.querySelectorAll(".plane path:not(.ignored)")) {
    const wanted = controls.elements[path.classList[0]].checked;
    path.classList.toggle("off", !wanted || (Boolean(number) && path.dataset.class !== number));
  }
});

for (const button of document.querySelectorAll("#cases th button")) {
  button.addEventListener("click", () => {
    const heading = button.parentElement;
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const names = new Intl.Collator(undefined, { numeric: true });
    const compare = heading.classList.contains("text") ? names.compare : (a, b) => a - b;
    const body = heading.closest("table").tBodies[0];
    const rows = [...body.rows].map((row) => [row.cells[heading.cellIndex].textContent, row]);
    // Blank cells go last in either direction.
    rows.sort(([a], [b]) => (a === "") - (b === "") || sign * compare(a, b));
    body.replaceChildren(...rows.map(([, row]) => row));
  });
}
