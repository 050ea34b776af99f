// Draws the sections that name students. Labels enter the page only as text nodes.
"use strict";
(async () => {
  const $ = (id) => document.getElementById(id);
  const data = JSON.parse($("data").textContent);
  const { students, attributes, words } = data;
  const K = attributes.length;
  const PAGE = 50, CHIPS = 40, FEW = 15, PRINTED = 300;
  const number = (n) => n.toLocaleString("en");
  const range = (n) => Array.from({ length: n }, (_, i) => i);

  function el(tag, properties, ...children) {
    const node = Object.assign(document.createElement(tag), properties);
    node.append(...children.flat().filter((child) => child !== null && child !== false));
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
  for (const column of data.carried) column.codes = await unpack(column.codes);

  const parents = attributes.map(() => []);
  for (const [parent, child] of data.edges) parents[child].push(parent);
  const STEPS = t.next.length / students.length;
  const mastery = (i, k) => t.mastery[i * K + k];
  const level = (i, k) => (mastery(i, k) >= data.high ? "high" : mastery(i, k) <= data.low ? "low" : "middle");
  const band = (i, k) => (t.asked[i * K + k] ? level(i, k) : "none");
  const lacking = (i, k) => (level(i, k) === "high" ? [] : parents[k].filter((p) => level(i, p) === "low"));
  const nextSteps = (i) => [...t.next.subarray(i * STEPS, (i + 1) * STEPS)].filter(Boolean).map((k) => k - 1);
  const names = (ks) => ks.map((k) => attributes[k]).join(", ");
  const cell = (column, i) => column.values[column.codes[i]];
  // A probability is never shown as a certainty.
  const percent = (i, k) => ({ 0: "<1%", 100: ">99%" })[mastery(i, k)] ?? mastery(i, k) + "%";
  const shown = (i, k) => (band(i, k) === "none" ? "(" + percent(i, k) + ")" : percent(i, k));
  const called = data.carried.filter((column) => /name/i.test(column.name)).slice(0, 2);
  const name = (i) => [students[i], ...called.map((column) => cell(column, i))].join(" ").trim();
  const fold = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();
  const exactFirst = (list, exact) => [...list.filter(exact), ...list.filter((x) => !exact(x))];
  let printing = false;

  // One student

  function attributeRow(i, k) {
    const at = i * K + k, own = band(i, k), track = el("div", { className: "track" });
    track.append(el("i", { className: own, style: "width:" + mastery(i, k) + "%" }));
    let spread = "";
    if (t.sd) {
      const sd = t.sd[at] * data.sdStep, from = Math.max(0, mastery(i, k) - sd), to = Math.min(100, mastery(i, k) + sd);
      track.append(el("u", { style: "left:" + from + "%;width:" + (to - from) + "%" }));
      spread = " ± " + sd;
    }
    const first = lacking(i, k);
    return el("tr", {},
      el("th", { scope: "row" }, attributes[k], first.length > 0 && el("div", { className: "small muted", style: "font-weight:400" }, "First needs " + names(first))),
      el("td", { style: "width:26%" }, track),
      el("td", { className: "n" }, shown(i, k) + spread),
      el("td", {}, words[own]),
      el("td", { className: "n muted" }, t.asked[at] ? t.right[at] + " of " + t.asked[at] : ""));
  }

  function advice(i) {
    if (!t.answers[i]) return ["No answers. These figures describe students in general, and not this one."];
    const next = nextSteps(i);
    if (!next.length) return ["Nothing that was tested stands out as still to learn."];
    const why = (k) => (band(i, k) === "none" ? " (no answers on it yet: check first)" : band(i, k) === "middle" && !data.degrees ? " (unsure: check first)" : "");
    return [el("b", {}, "Learn next: "), next.map((k) => attributes[k] + why(k)).join("; ")];
  }

  function openStudent(i) {
    const dialog = $("student"), next = nextSteps(i), list = el("div", {});
    const relevant = K <= 2 * FEW ? range(K) : range(K).filter((k) => t.asked[i * K + k] || next.includes(k));
    if (K > 2 * FEW) relevant.sort((a, b) => mastery(i, a) - mastery(i, b));
    const head = () => [["Attribute"], [data.degrees ? "Degree of mastery" : "Chance of mastery"], [""], [""], ["Right answers", "n"]]
      .map(([text, className = ""]) => el("th", { className }, text));
    const draw = (ks) => list.replaceChildren(table("rows", head(), ks.map((k) => attributeRow(i, k))),
      ks.length < K ? button("Show all " + number(K) + " attributes", "link more", () => draw(range(K))) : "");
    draw(relevant);
    const about = data.carried.filter((column) => cell(column, i)).map((column) => column.name + ": " + cell(column, i));
    const caution = t.sd ? "The black line and ± show one standard deviation: roughly two times in three, the degree lies within it."
      : data.degrees ? "This kind of fit does not say how uncertain each degree is."
      : "The nearer a chance is to 50%, the less sure the result. More questions on it would help.";
    dialog.replaceChildren(
      el("header", {}, el("h2", { id: "student-name" }, name(i)), button("Print", "button", () => print()), button("Close", "button", () => dialog.close())),
      el("p", { className: "muted" }, [...about, t.score[i] + " of " + t.answers[i] + " answers right"].join(" · ")),
      el("p", { className: "next" }, advice(i)), list,
      el("p", { className: "small muted", style: "margin-top:12px" }, caution));
    dialog.showModal();
    dialog.scrollTop = 0;
    dialog.querySelector("header button:last-child").focus();
  }
  $("student").onclick = (event) => {
    const box = $("student").getBoundingClientRect(), { clientX: x, clientY: y } = event;
    if (event.target === $("student") && (x < box.left || x > box.right || y < box.top || y > box.bottom)) $("student").close();
  };

  // Who needs what

  function chips(k, own) {
    const who = range(students.length).filter((i) => band(i, k) === own).sort((a, b) => mastery(a, k) - mastery(b, k));
    const list = el("div", {});
    function draw(count) {
      list.replaceChildren(...who.slice(0, count).map((i) => {
        const first = lacking(i, k), chip = button(name(i), "chip " + own + (first.length ? " held" : ""), () => openStudent(i));
        chip.title = percent(i, k) + (first.length ? "; first needs " + names(first) : "");
        return chip;
      }), who.length > count ? button("and " + number(who.length - count) + " more", "link", () => draw(count + 5 * CHIPS)) : "");
    }
    draw(students.length <= PRINTED ? who.length : CHIPS / (own === "low" ? 1 : 2));
    return who.length > 0 && el("div", { className: "chips" }, el("small", {}, words[own] + " (" + number(who.length) + ")"), list);
  }

  function need(k) {
    const lists = [chips(k, "low"), chips(k, "middle")].filter(Boolean);
    const nobody = data.order.includes(k) ? "Nobody who answered on it needs help." : "Nobody answered on it.";
    return el("div", { className: "need" },
      el("div", {}, el("h3", {}, attributes[k]), parents[k].length > 0 && el("small", {}, "Builds on " + names(parents[k]))),
      el("div", {}, lists.length ? lists : el("span", { className: "muted" }, nobody)));
  }

  let needCount = K > FEW ? 5 : K;
  const byNeed = [...new Set([...data.order, ...range(K)])];
  function drawNeeds() {
    const query = fold($("attribute-search").value.trim());
    const found = exactFirst(byNeed.filter((k) => fold(attributes[k]).includes(query)), (k) => fold(attributes[k]) === query);
    const count = printing && K <= 4 * FEW ? K : needCount, rest = found.length - count;
    $("need-list").replaceChildren(...found.slice(0, count).map(need), found.length ? "" : "No attribute matches.",
      rest > 0 ? button("Show more attributes (" + number(rest) + " left)", "link more", () => { needCount += 10; drawNeeds(); }) : "");
  }
  $("attribute-search").hidden = K <= FEW;
  $("attribute-search").oninput = drawNeeds;

  // Each student

  const described = [...new Set([...called, ...data.carried])].slice(0, 3);
  const haystack = students.map((id, i) => fold([id, ...data.carried.map((column) => cell(column, i))].join("\n")));
  const inFile = [];
  t.place.forEach((place, i) => (inFile[place] = i));
  const answered = range(students.length).filter((i) => t.answers[i]), silent = inFile.filter((i) => !t.answers[i]);
  const orders = { file: inFile, weakest: [...answered, ...silent], strongest: [...answered.reverse(), ...silent] };
  const BANDS = ["low", "middle", "high"];

  function studentRow(i) {
    const tally = (own) => range(K).filter((k) => band(i, k) === own).length;
    return el("tr", {},
      el("th", { scope: "row" }, button(students[i], "link", () => openStudent(i))),
      described.map((column) => el("td", {}, cell(column, i))),
      el("td", { className: "n muted" }, t.answers[i] ? t.score[i] + " of " + t.answers[i] : ""),
      K <= FEW
        ? range(K).map((k) => el("td", { className: "cell " + band(i, k), title: words[band(i, k)] }, shown(i, k)))
        : BANDS.map((own) => el("td", { className: "cell " + (tally(own) ? own : "none") }, String(tally(own)))),
      t.answers[i] ? el("td", {}, names(nextSteps(i).slice(0, K <= FEW ? 1 : STEPS))) : el("td", { className: "muted" }, "No answers"));
  }

  let studentCount = PAGE;
  function drawStudents() {
    const query = fold($("student-search").value.trim()), terms = query.split(/\s+/);
    let found = orders[$("student-order").value];
    if (query) found = exactFirst(found.filter((i) => terms.every((term) => haystack[i].includes(term))), (i) => fold(students[i]) === query);
    const count = Math.min(found.length, printing && found.length <= PRINTED ? PRINTED : studentCount);
    const th = (text, className = "") => el("th", { className, scope: "col" }, el("span", {}, text));
    const head = [th("Student"), ...described.map((column) => th(column.name)), th("Right", "n"),
      ...(K <= FEW ? attributes.map((text) => th(text, K > 6 ? "turned" : "cell")) : BANDS.map((own) => th(words[own] + " attributes", "cell"))),
      th("Learn next")];
    $("student-list").replaceChildren(count ? table("rows even", head, found.slice(0, count).map(studentRow)) : "No student matches.",
      count < found.length ? button("Show more students", "link more", () => { studentCount += 4 * PAGE; drawStudents(); }) : "");
    $("student-count").textContent = (count < found.length ? "First " + number(count) + " of " : "") + number(found.length) + (found.length === 1 ? " student" : " students");
  }
  $("student-search").oninput = $("student-order").onchange = () => { studentCount = PAGE; drawStudents(); };

  function draw(forPrint) {
    printing = forPrint;
    drawNeeds();
    drawStudents();
  }
  addEventListener("beforeprint", () => draw(true));
  addEventListener("afterprint", () => draw(false));
  draw(false);
  document.body.dataset.ready = "true";
})().catch((error) => {
  document.getElementById("student-count").textContent = "This browser could not list the students. Use a newer one, or open students.csv.";
  throw error;
});
