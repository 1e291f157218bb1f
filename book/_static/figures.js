// Draws the figures that numlib's Sphinx extension embeds, in the page's light or dark text colour.
document.addEventListener("DOMContentLoaded", async () => {
  const ink = () => getComputedStyle(document.body).color;
  const figures = [...document.querySelectorAll(".numlib-figure")];
  const config = { responsive: true, displaylogo: false, showSendToCloud: false, scrollZoom: false };
  new MutationObserver(() => {
    for (const element of figures) if (element.layout) Plotly.relayout(element, { "font.color": ink() });
  }).observe(document.documentElement, { attributeFilter: ["data-theme"] });
  for (const element of figures) {
    await new Promise((resume) => setTimeout(resume)); // the page stays responsive between figures
    const { data, layout } = JSON.parse(element.nextElementSibling.textContent);
    layout.font = { ...layout.font, color: ink() };
    // On a touch screen a drag should scroll the page; the toolbar still offers zoom.
    if (matchMedia("(pointer: coarse)").matches) layout.dragmode = false;
    Plotly.newPlot(element, data, layout, config);
  }
});
