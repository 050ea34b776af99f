// The hierarchy: columns of named boxes, whose edges are drawn once the boxes have found their places.
const SVG = "http://www.w3.org/2000/svg", PAPER = 680, READABLE = 0.8, PRINTED_BOXES = 60;
const graph = { around: -1, zoom: null };

function box(k) {
  const mean = view.means[k], colour = mean > 50 ? "var(--blue)" : "var(--orange)";
  const found = button("", "box" + (k === graph.around ? " chosen" : ""), () => showGraph(k, true));
  found.append(el("b", {}, attributes[k]), el("small", {}, "average " + mean + "%"));
  found.style.background = "color-mix(in srgb, " + colour + " " + Math.abs(mean - 50) + "%, var(--card))";
  return found;
}

function drawGraph() {
  if (!$("graph")) return;
  const k = graph.around, layers = k < 0 ? data.layers : [parents[k], [k], children[k]].filter((layer) => layer.length);
  const boxes = new Map(layers.flat().map((own) => [own, box(own)])), edges = document.createElementNS(SVG, "svg");
  const plane = el("div", { className: "plane" }, edges, layers.map((layer) => el("div", { className: "layer" }, layer.map((own) => boxes.get(own)))));
  const frame = el("div", { className: "frame" }, plane);
  $("graph").replaceChildren(frame);
  const path = data.edges.filter(([a, b]) => boxes.has(a) && boxes.has(b) && (k < 0 || a === k || b === k)).map(([a, b]) => {
    const from = boxes.get(a), to = boxes.get(b), x0 = from.offsetLeft + from.offsetWidth, x1 = to.offsetLeft;
    const y0 = from.offsetTop + from.offsetHeight / 2, y1 = to.offsetTop + to.offsetHeight / 2;
    // An edge that skips a column arches over whatever stands there.
    const lift = x1 - x0 > from.offsetWidth && Math.abs(y1 - y0) < from.offsetHeight ? from.offsetHeight : 0, bend = lift ? 10 : (x1 - x0) / 2;
    return `M${x0} ${y0}C${x0 + bend} ${y0 - lift} ${x1 - bend} ${y1 - lift} ${x1} ${y1}m-6 -4l6 4l-6 4`;
  });
  edges.appendChild(document.createElementNS(SVG, "path")).setAttribute("d", path.join(""));
  const width = plane.offsetWidth, height = plane.offsetHeight, fits = Math.min(1, $("graph").clientWidth / width);
  graph.scale = (zoom) => {
    plane.style.scale = graph.shown = zoom;
    Object.assign(frame.style, { width: width * zoom + "px", height: height * zoom + "px" });
  };
  graph.scale(view.printing ? Math.min(1, PAPER / width, 1.3 * PAPER / height) : graph.zoom ?? Math.max(fits, READABLE));
  $("hierarchy").classList.toggle("unprinted", boxes.size > PRINTED_BOXES);
  $("graph-whole").hidden = k < 0;
  $("graph-status").textContent = k < 0 ? "" : attributes[k] + ": builds on " + parents[k].length + ", and leads to " + children[k].length;
  const middle = boxes.get(k < 0 ? layers[0][0] : k);
  $("graph").scrollTo(k < 0 ? 0 : (middle.offsetLeft + middle.offsetWidth / 2) * graph.shown - $("graph").clientWidth / 2,
    (middle.offsetTop + middle.offsetHeight / 2) * graph.shown - $("graph").clientHeight / 2);
}

function showGraph(k, focus) {
  Object.assign(graph, { around: k, zoom: null });
  drawGraph();
  if (focus) ($("graph").querySelector(".chosen") ?? $("graph")).focus({ preventScroll: true });
}

function zoom(factor) {
  const port = $("graph"), before = graph.shown, x = port.scrollLeft + port.clientWidth / 2, y = port.scrollTop + port.clientHeight / 2;
  graph.scale((graph.zoom = Math.min(2, Math.max(0.05, before * factor))));
  port.scrollTo(x * graph.zoom / before - port.clientWidth / 2, y * graph.zoom / before - port.clientHeight / 2);
}

if ($("graph")) {
  $("graph-names").append(...attributes.map((value) => el("option", { value })));
  $("graph-search").oninput = () => {
    const query = fold($("graph-search").value);
    const [k = -1] = query ? exactFirst(range(K).filter((own) => fold(attributes[own]).includes(query)), (own) => fold(attributes[own]) === query) : [];
    if (k >= 0 || !query) showGraph(k, false);
    else $("graph-status").textContent = "No attribute matches.";
  };
  $("zoom-in").onclick = () => zoom(1.25);
  $("zoom-out").onclick = () => zoom(0.8);
  $("graph-whole").onclick = () => { $("graph-search").value = ""; showGraph(-1, true); };
}
