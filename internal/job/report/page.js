// Pointing at an epoch in one chart shows its values in the legends of all. The page is complete without this.
const charts = [...document.querySelectorAll("figure")].map(figure => ({
  figure,
  first: Number(figure.dataset.first),
  last: Number(figure.dataset.last),
  cursor: figure.querySelector(".cursor"),
  legend: [...figure.querySelectorAll("[data-readings]")].map(element => ({
    element,
    final: element.textContent,
    values: new Map([...element.dataset.readings.matchAll(/(\d+) (\S+)/g)].map(m => [Number(m[1]), m[2]])),
  })),
}));

function show(epoch) {
  for (const {figure, first, last, cursor, legend} of charts) {
    const pointed = legend.some(entry => entry.values.has(epoch));
    figure.classList.toggle("pointed", pointed);
    figure.querySelector("output").textContent = pointed ? "epoch " + epoch : "";
    for (const {element, final, values} of legend) {
      element.textContent = pointed ? values.get(epoch) ?? "–" : final;
    }
    const {left, right} = cursor.dataset;
    cursor.style.translate = Number(left) + (right - left) * (epoch - first) / (last - first) + "px";
  }
}

for (const {figure, first, last, cursor} of charts) {
  const svg = figure.querySelector("svg");
  svg.addEventListener("pointermove", event => {
    const {x} = new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());
    const {left, right} = cursor.dataset;
    show(Math.round(first + (last - first) * Math.min(Math.max((x - left) / (right - left), 0), 1)));
  });
  svg.addEventListener("pointerleave", () => show(0));
}
