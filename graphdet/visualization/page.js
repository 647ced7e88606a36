// Draws DATA (see page.py) with Plotly, in the state of the form in page.html. Positions are physical, in array order.
// Text from users' files is only ever assigned to textContent, and never passed to Plotly, which renders markup.

const BACKGROUND_COLOUR = "#111";
const COMPARISON_COLOUR = "magenta";
const MAX_OUTLINED_SEGMENTS = 80_000;
const MAX_SURFACE_SIZE = 256; // vertices along a side of the slice in the 3D view
const BOX_DIAGONAL = 1.8; // Plotly's orthographic camera sees a height of 2
const TICKS_PER_LENGTH = 6;
const PLOT_CONFIG = {
  scrollZoom: true,
  displaylogo: false,
  showSendToCloud: false, // that button would upload the data
  showAxisDragHandles: false,
  doubleClick: "reset",
  modeBarButtonsToRemove: ["select2d", "lasso2d", "autoScale2d"],
};

const plot = document.getElementById("plot");
const tooltip = document.getElementById("measurements");
const form = document.getElementById("controls");
const controls = form.elements;
const spatialDims = DATA.spacing.length;
const graphs = DATA.graphs.map(decodeGraph);
let view = DATA.views[0]; // in the 3D view, this orients the slice

function decodeGraph({ arrays, columns }) {
  const graph = { columns, isMain: columns !== null };
  for (const [name, text] of Object.entries(arrays)) {
    const binary = atob(text);
    const bytes = new Uint8Array(binary.length).map((_, index) => binary.charCodeAt(index));
    graph[name] = new Float32Array(bytes.buffer);
  }
  return graph;
}

const is3dView = () => controls.view.value === "3d";
const getSlice = () => (controls.showSlice.checked ? view.slices[controls.slice.value] : null);
const getExtent = (axis) => DATA.high[axis] - DATA.low[axis];
const getAxisTitle = (axis) => ({ text: `axis ${axis} (${DATA.unit})` });

/** Return the array axis and the sign of each of Plotly's coordinates. */
function getCoordinateAxes() {
  // Scattergl collapses its lines when a reversed axis is panned or zoomed, so rows are negated instead.
  if (!is3dView()) return { x: [view.across, 1], y: [view.down, -1] };
  const { across, down, depth } = DATA.views[0];
  return { x: [across, 1], y: [down, 1], z: [depth, 1] };
}

/** Return the fractions of a segment between which its tube intersects the slice, or null if it does not. */
function clipToSlice(startDepth, stopDepth, radius, slice) {
  const spacing = DATA.spacing[view.depth];
  const maxDistance = Math.max(radius, spacing / 2); // a thin vessel still belongs to its nearest slice
  const near = slice.first * spacing - maxDistance - startDepth;
  const far = slice.last * spacing + maxDistance - startDepth;
  const rise = stopDepth - startDepth || Number.EPSILON;
  const from = Math.max(Math.min(near / rise, far / rise), 0);
  const to = Math.min(Math.max(near / rise, far / rise), 1);
  return from < to ? [from, to] : null;
}

/** Join the visible segments of each colour into one polyline with NaN gaps, which draws faster than many lines. */
function buildPolylines(graph, slice) {
  const { starts, stops, radii, branchRows } = graph;
  const colourIndices = graph[`${controls.colourBy.value}Colours`];
  const hiddenColours = new Set([...form.querySelectorAll("[name=class]:not(:checked)")].map((box) => +box.value));
  const coordinateAxes = Object.entries(getCoordinateAxes());
  const polylines = new Map();

  function addVertex(polyline, segment, fraction) {
    for (const [name, [axis, sign]] of coordinateAxes) {
      const index = segment * spatialDims + axis;
      (polyline[name] ??= []).push(sign * (starts[index] + fraction * (stops[index] - starts[index])));
    }
    polyline.customdata.push(branchRows[segment]);
  }

  let previous = null; // the polyline that ends where this segment starts
  for (let segment = 0; segment < radii.length; segment++) {
    const colourIndex = colourIndices?.[segment];
    const index = segment * spatialDims + view.depth;
    const span = slice ? clipToSlice(starts[index], stops[index], radii[segment], slice) : [0, 1];
    if (!span || hiddenColours.has(colourIndex)) {
      previous = null;
      continue;
    }
    if (!polylines.has(colourIndex)) polylines.set(colourIndex, { customdata: [] });
    const polyline = polylines.get(colourIndex);
    if (polyline !== previous || span[0] > 0 || branchRows[segment] !== branchRows[segment - 1]) {
      if (polyline.customdata.length) addVertex(polyline, segment, NaN);
      addVertex(polyline, segment, span[0]);
    }
    addVertex(polyline, segment, span[1]);
    previous = span[1] === 1 ? polyline : null;
  }
  return [...polylines].sort(([first], [second]) => first - second); // thick vessels on top
}

function buildMarkers(graph, slice) {
  const markers = [...graph.markerNodes.keys()].filter((marker) => {
    const depth = graph.markerPoints[marker * spatialDims + view.depth];
    return !slice || clipToSlice(depth, depth, graph.markerRadii[marker], slice);
  });
  const trace = {
    mode: "markers",
    marker: { size: is3dView() ? 1.5 : 4, color: graph.isMain ? "white" : COMPARISON_COLOUR },
    customdata: markers.map((marker) => graph.markerNodes[marker]),
    hovertemplate: "node %{customdata}<extra></extra>",
  };
  for (const [name, [axis, sign]] of Object.entries(getCoordinateAxes())) {
    trace[name] = markers.map((marker) => sign * graph.markerPoints[marker * spatialDims + axis]);
  }
  return trace;
}

function buildGraphTraces(graph) {
  const slice = is3dView() ? null : getSlice();
  const polylines = buildPolylines(graph, slice);
  const lines = polylines.map(([colourIndex, polyline]) => ({
    ...polyline,
    mode: "lines",
    line: { color: graph.isMain ? DATA.palette[colourIndex] : COMPARISON_COLOUR, width: 2.2 },
    hoverinfo: graph.isMain ? "none" : "skip",
    meta: "branches",
  }));
  const hasOutline = graph.isMain && !is3dView() && graph.radii.length <= MAX_OUTLINED_SEGMENTS;
  const outlineStyle = { line: { color: "black", width: 3.6 }, hoverinfo: "skip" };
  const outlines = hasOutline ? lines.map((line) => ({ ...line, ...outlineStyle })) : [];
  const type = is3dView() ? "scatter3d" : "scattergl";
  return [...outlines, ...lines, buildMarkers(graph, slice)].map((trace) => ({ ...trace, type }));
}

/** Return a slice as a translucent surface for the 3D view. */
async function buildSliceSurface(slice) {
  const image = Object.assign(new Image(), { src: slice.image });
  await image.decode();
  const [width, height] = [image.width, image.height].map((size) => Math.min(Math.max(size, 2), MAX_SURFACE_SIZE));
  const context = new OffscreenCanvas(width, height).getContext("2d");
  context.drawImage(image, 0, 0, width, height);
  const { data: rgba } = context.getImageData(0, 0, width, height);
  const buildGrid = (getValue) =>
    Array.from({ length: height }, (_, row) => Array.from({ length: width }, (_, column) => getValue(row, column)));
  const positions = {
    [view.down]: buildGrid((row) => DATA.low[view.down] + ((row + 0.5) / height) * getExtent(view.down)),
    [view.across]: buildGrid((_, column) => DATA.low[view.across] + ((column + 0.5) / width) * getExtent(view.across)),
    [view.depth]: buildGrid(() => ((slice.first + slice.last) / 2) * DATA.spacing[view.depth]),
  };
  const surface = {
    type: "surface",
    surfacecolor: buildGrid((row, column) => Math.max(...rgba.subarray(4 * (row * width + column)).subarray(0, 3))),
    colorscale: [[0, "black"], [1, "white"]],
    cmin: 0,
    cmax: 255,
    opacity: 0.75,
    showscale: false,
    hoverinfo: "skip",
    lighting: { ambient: 1, diffuse: 0, specular: 0, fresnel: 0 },
  };
  for (const [name, [axis]] of Object.entries(getCoordinateAxes())) {
    surface[name] = positions[axis];
    (surface.contours ??= {})[name] = { highlight: false };
  }
  return surface;
}

function buildBackgroundImages() {
  const source = getSlice()?.image ?? view.projection;
  if (is3dView() || !source) return [];
  const [x, y] = [DATA.low[view.across], -DATA.low[view.down]];
  const [sizex, sizey] = [getExtent(view.across), getExtent(view.down)];
  return [{ source, x, y, sizex, sizey, xref: "x", yref: "y", sizing: "stretch", layer: "below" }];
}

function buildPlaneLayout() {
  const { low, high } = DATA;
  const { across, down } = view;
  const style = { showgrid: false, zeroline: false };
  return {
    dragmode: "pan",
    margin: { l: 60, r: 10, t: 10, b: 45 },
    xaxis: { ...style, title: getAxisTitle(across), range: [low[across], high[across]] },
    yaxis: { visible: false, range: [-high[down], -low[down]], scaleanchor: "x" },
    // This axis has no data. It labels the negated rows with their true values.
    yaxis2: { ...style, title: getAxisTitle(down), range: [high[down], low[down]], scaleanchor: "x", overlaying: "y" },
  };
}

function buildVolumeLayout() {
  const diagonal = Math.hypot(...[0, 1, 2].map(getExtent));
  const camera = { projection: { type: "orthographic" }, eye: { x: 0.6, y: -1.4, z: 1.4 } };
  const scene = { camera, aspectmode: "manual", aspectratio: {} };
  for (const [name, [axis]] of Object.entries(getCoordinateAxes())) {
    // Seen from above, the volume matches the main view. Depth runs in the direction that avoids a mirror image.
    const isReversed = name === "y" || (name === "z" && axis !== 1);
    const range = isReversed ? [DATA.high[axis], DATA.low[axis]] : [DATA.low[axis], DATA.high[axis]];
    const length = (BOX_DIAGONAL * getExtent(axis)) / diagonal;
    const style = { showspikes: false, gridcolor: "#444", zeroline: false, nticks: Math.ceil(TICKS_PER_LENGTH * length) };
    scene[`${name}axis`] = { ...style, title: getAxisTitle(axis), range };
    scene.aspectratio[name] = length;
  }
  return { scene, margin: { l: 0, r: 0, t: 0, b: 0 } };
}

function updateControls(isGraphVisible) {
  const slice = getSlice();
  const isColouredByClass = controls.colourBy.value === "label";
  document.getElementById("class-legend").hidden = !isColouredByClass;
  document.getElementById("radius-legend").hidden = isColouredByClass;
  plot.classList.toggle("grey", isColouredByClass && isGraphVisible); // red arteries would not show on a red fundus
  controls.sliceIndex.value = slice ? [...new Set([slice.first, slice.last])].join("–") : "";
  document.getElementById("help").textContent =
    `Drag to ${is3dView() ? "rotate" : "pan"}, scroll to zoom, and point at a branch for its measurements. ` +
    "To hide a graph, clear its box above or press G.";
  tooltip.hidden = true;
}

let drawnView = null;
async function drawPlot() {
  const surfaces = is3dView() && getSlice() ? [await buildSliceSurface(getSlice())] : [];
  const visibleGraphs = [...form.querySelectorAll("[name=graph]:checked")].map((box) => graphs[box.value]);
  // The empty trace keeps the axes, and so the zoom, while every graph is hidden.
  const placeholder = is3dView() ? { type: "scatter3d", z: [NaN] } : { type: "scatter", yaxis: "y2" };
  const traces = [...visibleGraphs.flatMap(buildGraphTraces), ...surfaces, { ...placeholder, x: [NaN], y: [NaN] }];
  const images = buildBackgroundImages();
  updateControls(visibleGraphs.length > 0);
  if (drawnView === controls.view.value) return Plotly.react(plot, traces, { ...plot.layout, images }, PLOT_CONFIG);

  drawnView = controls.view.value;
  const theme = { paper_bgcolor: BACKGROUND_COLOUR, plot_bgcolor: BACKGROUND_COLOUR, font: { color: "#ddd" } };
  const layout = { ...theme, ...(is3dView() ? buildVolumeLayout() : buildPlaneLayout()), images, showlegend: false };
  await Plotly.newPlot(plot, traces, layout, PLOT_CONFIG);
  plot.on("plotly_hover", ({ points: [point] }) => point.data.meta === "branches" && showTooltip(point.customdata));
  plot.on("plotly_unhover", () => (tooltip.hidden = true));
}

/** Draw the current state. Requests that arrive meanwhile, such as from a dragged slider, merge into one redraw. */
let isStale = false;
async function requestRedraw() {
  isStale = true;
  if (plot.ariaBusy === "true") return;
  plot.ariaBusy = "true";
  try {
    while (isStale) {
      await new Promise(requestAnimationFrame);
      isStale = false;
      await drawPlot();
    }
  } finally {
    plot.ariaBusy = "false";
  }
}

function selectView(newView) {
  view = newView;
  controls.slice.max = Math.max(view.slices.length - 1, 0);
  controls.slice.value = Math.floor(view.slices.length / 2);
}

let pointer = { clientX: 0, clientY: 0 };
function positionTooltip() {
  tooltip.style.left = `${Math.min(pointer.clientX + 16, innerWidth - tooltip.offsetWidth)}px`;
  tooltip.style.top = `${Math.min(pointer.clientY + 16, innerHeight - tooltip.offsetHeight)}px`;
}

function showTooltip(row) {
  tooltip.textContent = graphs
    .at(-1)
    .columns.filter(({ values }) => values[row] !== null && values[row] !== "")
    .map(({ name, unit, values }) => `${name}: ${values[row]} ${unit}`.trim())
    .join("\n");
  tooltip.hidden = false;
  positionTooltip();
}

function trackPointer(event) {
  pointer = event;
  positionTooltip();
}

function toggleGraphs() {
  const boxes = [...form.querySelectorAll("[name=graph]")];
  const isAnyVisible = boxes.some((box) => box.checked);
  for (const box of boxes) box.checked = !isAnyVisible;
  requestRedraw();
}

form.addEventListener("input", ({ target }) => {
  if (target.name === "view" && !is3dView()) selectView(DATA.views.find(({ depth }) => depth === +target.value));
  if (target.name === "slice") controls.showSlice.checked = true;
  requestRedraw();
});
document.addEventListener("keydown", ({ key, ctrlKey, metaKey }) => {
  if (key.toLowerCase() === "g" && !ctrlKey && !metaKey) toggleGraphs();
});
document.addEventListener("mousemove", trackPointer, { capture: true });
new ResizeObserver(() => drawnView && Plotly.Plots.resize(plot)).observe(plot);
selectView(view);
requestRedraw();
