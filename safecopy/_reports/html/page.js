"use strict";
for (const picture of document.querySelectorAll(".picture")) {
  const steps = [...picture.querySelectorAll("button.step")];
  const choose = (chosen) => {
    picture.classList.add("engaged");
    for (const step of steps) {
      step.setAttribute("aria-expanded", step === chosen);
      document.getElementById(step.getAttribute("aria-controls")).hidden = step !== chosen;
    }
  };
  steps.forEach((step, index) => {
    step.addEventListener("click", () => choose(step));
    step.addEventListener("keydown", (event) => {
      const next = steps[index + { ArrowUp: -1, ArrowDown: 1 }[event.key]];
      if (next) {
        event.preventDefault();
        next.focus();
        choose(next);
      }
    });
  });
}
