const form = document.querySelector("form");
const links = [...document.querySelectorAll("#grid a")];
const cells = links.map((link) => {
  const details = document.querySelector(link.hash);
  link.addEventListener("click", (event) => {
    event.preventDefault();
    details.open = true;
    details.scrollIntoView();
    details.querySelector("summary").focus();
  });
  return { link, details, facts: JSON.parse(details.dataset.facts) };
});

function filter() {
  const { gpu, driver, ...others } = Object.fromEntries(new FormData(form));
  const ranThere = ([name, version]) => (!gpu || name === gpu) && (!driver || version === driver);
  for (const { link, details, facts } of cells) {
    const shown =
      Object.entries(others).every(([key, value]) => !value || facts[key] === value) &&
      (!(gpu || driver) || facts.runs.some(ranThere));
    link.hidden = details.hidden = !shown;
  }
  for (const row of document.querySelectorAll("#grid tbody tr")) row.hidden = !row.querySelector("a:not([hidden])");
  const count = links.filter((link) => !link.hidden).length;
  document.getElementById("shown").textContent = `Showing ${count} of ${links.length} cells.`;
}

form.addEventListener("change", filter);
form.addEventListener("reset", () => setTimeout(filter));
form.hidden = false;
filter();
