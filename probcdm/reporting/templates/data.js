// The packed results, and what the other scripts share. Labels enter the page only as text nodes.
const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const { students, attributes, words } = data;
const K = attributes.length, FEW = 15;
const number = (n) => n.toLocaleString("en");
const range = (n) => Array.from({ length: n }, (_, i) => i);

function el(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  for (const child of children.flat()) if (child !== null && child !== false) node.append(child);
  return node;
}
const button = (text, className, onclick) => el("button", { type: "button", className, onclick }, text);
const table = (className, head, rows) =>
  el("div", { className: "scroll" }, el("table", { className }, el("thead", {}, el("tr", {}, head)), el("tbody", {}, rows)));

async function unpack(packed) {
  const text = atob(packed.data), deflated = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) deflated[i] = text.charCodeAt(i);
  const stream = new Response(deflated).body.pipeThrough(new DecompressionStream("deflate"));
  const Kind = { 1: Uint8Array, 2: Uint16Array, 4: Uint32Array }[packed.size];
  const values = new Kind(await new Response(stream).arrayBuffer());
  if (packed.differences) for (let i = K; i < values.length; i++) values[i] += values[i - K];
  return values;
}
const t = {};
for (const [name, packed] of Object.entries(data.tables)) t[name] = await unpack(packed);
for (const column of [...data.columns, data.classes]) if (column) column.codes = await unpack(column.codes);

const parents = attributes.map(() => []), children = attributes.map(() => []);
for (const [parent, child] of data.edges) parents[child].push(parent), children[parent].push(child);
const STEPS = t.next.length / students.length;
const mastery = (i, k) => t.mastery[i * K + k];
const level = (i, k) => (mastery(i, k) >= data.high ? "high" : mastery(i, k) <= data.low ? "low" : "middle");
const band = (i, k) => (t.asked[i * K + k] ? level(i, k) : "none");
const lacking = (i, k) => (level(i, k) === "high" ? [] : parents[k].filter((p) => level(i, p) === "low"));
const nextSteps = (i) => [...t.next.subarray(i * STEPS, (i + 1) * STEPS)].filter(Boolean).map((k) => k - 1);
const names = (ks) => ks.map((k) => attributes[k]).join(", ");
const cell = (column, i) => column.values[column.codes[i]];
const classOf = (i) => (data.classes ? cell(data.classes, i) : "");
// A probability is never shown as a certainty.
const percent = (value) => ({ 0: "<1%", 100: ">99%" })[value] ?? value + "%";
const shown = (i, k) => (band(i, k) === "none" ? "(" + percent(mastery(i, k)) + ")" : percent(mastery(i, k)));
const name = (i) => [students[i], ...data.columns.filter((column) => column.isName).map((column) => cell(column, i))].join(" ").trim();
const result = (i) => (data.marks ? data.marks[i] : t.score[i] + " of " + t.answers[i]);

// Letters that no accent makes, as people type them without a special keyboard.
const PLAIN = { ł: "l", ø: "o", đ: "d", ð: "d", ħ: "h", ı: "i", ŧ: "t", ß: "ss", æ: "ae", œ: "oe", þ: "th" };
const fold = (text) => text.toLowerCase().normalize("NFKD").replace(/[\p{M}'’‘ʼʻ`´]/gu, "").replace(/\p{Pd}/gu, "-")
  .replace(/[łøđðħıŧßæœþ]/g, (letter) => PLAIN[letter]).replace(/[ \t]+/g, " ").trim();
const exactFirst = (list, exact) => [...list.filter(exact), ...list.filter((x) => !exact(x))];

// What is being shown: the class, its students, and their order of attributes and mean mastery.
const view = { name: "", members: range(students.length), order: data.order, means: data.means, printing: false };
