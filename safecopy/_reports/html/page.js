"use strict";
// Selecting a step, by a click or with the up and down keys, shows that step's source panel.
for (const picture of document.querySelectorAll(".picture")) {
  const steps = [...picture.querySelectorAll("button.step")];
  // In a narrow window, start with the column of the selected step in view.
  const columns = picture.querySelector(".columns");
  const initial = picture.querySelector("[aria-expanded=true]")?.getBoundingClientRect();
  if (initial) columns.scrollLeft = initial.right - columns.getBoundingClientRect().right + 16;
  const select = (selected) => {
    picture.classList.add("has-selection");
    for (const step of steps) {
      step.setAttribute("aria-expanded", step === selected);
      document.getElementById(step.getAttribute("aria-controls")).hidden = step !== selected;
    }
  };
  steps.forEach((step, index) => {
    step.addEventListener("click", () => select(step));
    step.addEventListener("keydown", (event) => {
      const next = steps[index + { ArrowUp: -1, ArrowDown: 1 }[event.key]];
      if (next) {
        event.preventDefault();
        next.focus();
        select(next);
      }
    });
  });
}
