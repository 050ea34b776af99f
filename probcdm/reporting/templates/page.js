// The chosen class, the search and the open student live in the address, so that Back and reload keep them.
const PARTS = ["size", "overview", "review_items"], FIELDS = { q: "student-search", order: "student-order", attribute: "attribute-search" };
const packedViews = new Map(data.views);
const views = new Map([["", { ...Object.fromEntries(PARTS.map((id) => [id, $(id).innerHTML])), order: data.order, means: data.means }]]);
for (const [own, packed] of packedViews) views.set(own, await unpack(packed));
let chosen = "", opened = -1;

function showClass(own) {
  own = views.has(own) ? own : "";
  if ($("class")) $("class").value = own;
  if (own === view.name) return false;
  if (views.get(own) instanceof Uint8Array) views.set(own, JSON.parse(new TextDecoder().decode(views.get(own))));
  const parts = views.get(own);
  for (const id of PARTS) $(id).innerHTML = parts[id]; // escaped when the file was written
  Object.assign(view, { name: own, order: parts.order, means: parts.means, members: range(students.length).filter((i) => !own || classOf(i) === own) });
  return true;
}

function draw() {
  drawGraph();
  drawNeeds();
  drawStudents();
  drawChanged();
}

function address() {
  const state = { class: chosen, ...Object.fromEntries(Object.entries(FIELDS).map(([key, id]) => [key, $(id).value])), student: students[opened] ?? "" };
  return "#" + new URLSearchParams(Object.entries(state).filter(([key, value]) => value && !(key === "order" && value === "file")));
}

function refresh() {
  studentCount = PAGE;
  if (showClass(searched().className || chosen)) draw();
  else drawStudents();
}

function restore(first) {
  const state = new URLSearchParams(location.hash.slice(1)), before = [chosen, ...Object.values(FIELDS).map((id) => $(id).value)].join("\n");
  chosen = state.get("class") ?? "";
  for (const [key, id] of Object.entries(FIELDS)) $(id).value = state.get(key) ?? (key === "order" ? "file" : "");
  $("student-order").value ||= "file";
  if (first || before !== [chosen, ...Object.values(FIELDS).map((id) => $(id).value)].join("\n")) {
    showClass(searched().className || chosen);
    draw();
  }
  opened = students.indexOf(state.get("student"));
  if (opened >= 0) drawStudent(opened);
  else $("student").close();
}

function openStudent(i) {
  drawStudent((opened = i));
  history.pushState({ opened: true }, "", address());
}

const remember = () => history.replaceState(null, "", address());
$("student").onclose = () => {
  if (opened < 0 || $("student").open) return;
  opened = -1;
  remember();
};
$("student").onclick = (event) => {
  const edge = $("student").getBoundingClientRect(), { clientX: x, clientY: y } = event;
  if (event.target === $("student") && (x < edge.left || x > edge.right || y < edge.top || y > edge.bottom)) $("student").close();
};
$("student-search").oninput = $("student-order").onchange = () => { refresh(); remember(); };
$("attribute-search").hidden = K <= FEW;
$("attribute-search").oninput = () => { drawNeeds(); remember(); };
if ($("class")) $("class").onchange = () => {
  chosen = $("class").value;
  if (searched().className) $("student-search").value = searched().rest;
  refresh();
  history.pushState(null, "", address());
};
addEventListener("click", (event) => {
  const link = event.target.closest?.("a[href^='#']");
  if (!link) return;
  event.preventDefault();
  const section = $(link.getAttribute("href").slice(1));
  section.scrollIntoView();
  focusOn(section.querySelector("h2"));
});
addEventListener("popstate", () => restore(false));
for (const [event, printing] of [["beforeprint", true], ["afterprint", false]]) addEventListener(event, () => {
  if ($("student").open) return;
  view.printing = printing;
  for (const rest of document.querySelectorAll("details.rest")) rest.open = printing;
  draw();
});
restore(true);
document.body.dataset.ready = "true";
