// The lists of students. On paper they are whole, up to a size that the page states.
const PAGE = 50, CHIPS = 40, WHOLE = 300, PRINTED_STUDENTS = 3000, PRINTED_CHIPS = 20000;
const several = data.classes !== null && data.classes.values.length > 1;

function chip(i, className) {
  const found = button(name(i), "chip " + className, () => openStudent(i));
  if (several && !view.name) found.dataset.class = classOf(i);
  return found;
}

function chips(label, who, make, count) {
  const list = el("div", {});
  function draw(count) {
    const more = () => { draw(count + 5 * CHIPS); list.children[count].focus(); };
    list.replaceChildren(...who.slice(0, count).map(make), who.length > count ? button("and " + number(who.length - count) + " more", "link", more) : "");
  }
  draw(count);
  return who.length > 0 && el("div", { className: "chips" }, el("small", {}, label + " (" + number(who.length) + ")"), list);
}

function need(k, room) {
  const lists = ["low", "middle"].map((own) => {
    const who = view.members.filter((i) => band(i, k) === own).sort((a, b) => mastery(a, k) - mastery(b, k));
    const count = view.printing ? Math.min(who.length, room.left) : view.members.length <= WHOLE ? who.length : CHIPS / (own === "low" ? 1 : 2);
    room.left -= Math.min(count, room.left);
    return chips(words[own], who, (i) => {
      const first = lacking(i, k), title = percent(mastery(i, k)) + (first.length ? "; first needs " + names(first) : "");
      return Object.assign(chip(i, own + (first.length ? " held" : "")), { title });
    }, count);
  }).filter(Boolean);
  const nobody = view.order.includes(k) ? "Nobody who answered on it needs help." : "Nobody answered on it.";
  return el("div", { className: "need" },
    el("div", {}, el("h3", {}, attributes[k]), parents[k].length > 0 && el("small", {}, "Builds on " + names(parents[k]))),
    el("div", {}, lists.length ? lists : el("span", { className: "muted" }, nobody)));
}

let needCount = K > FEW ? 5 : K;
function drawNeeds() {
  const query = fold($("attribute-search").value), room = { left: PRINTED_CHIPS };
  const byNeed = view.printing && K > 4 * FEW && !query ? view.order : [...new Set([...view.order, ...range(K)])];
  const found = exactFirst(byNeed.filter((k) => fold(attributes[k]).includes(query)), (k) => fold(attributes[k]) === query);
  const count = view.printing ? K : needCount, rest = found.length - count;
  const more = () => { needCount += 10; drawNeeds(); focusOn($("need-list").children[count].querySelector("h3")); };
  const blocks = found.slice(0, count).map((k) => need(k, room));
  $("need-list").replaceChildren(view.printing && !room.left ? tooLong(number(PRINTED_CHIPS) + " names") : "", ...blocks, found.length ? "" : "No attribute matches.",
    rest > 0 ? button("Show more attributes (" + number(rest) + " left)", "link more", more) : "");
}

const tooLong = (most) => el("p", { className: "notice" }, "This printout stops at " + most + ". Choose a class to print all of its own.");
const haystack = students.map((id, i) => fold([id, ...data.columns.map((column) => cell(column, i))].join("\n")));
const inFile = [];
t.place.forEach((place, i) => (inFile[place] = i));
const answered = range(students.length).filter((i) => t.answers[i]), silent = inFile.filter((i) => !t.answers[i]);
const orders = { file: inFile, weakest: [...answered, ...silent], strongest: [...answered.reverse(), ...silent] };
const BANDS = ["low", "middle", "high"];
const described = () => [...data.columns, ...(several && !view.name ? [data.classes] : [])];

function studentRow(i) {
  const tally = (own) => range(K).filter((k) => band(i, k) === own).length;
  const named = data.columns.filter((column) => column.isName).map((column) => cell(column, i)).join(" ");
  return el("tr", {},
    el("th", { scope: "row" }, Object.assign(button(students[i], "link", () => openStudent(i)), { title: named }), named !== "" && el("div", { className: "called" }, named)),
    described().filter((column) => !column.isName).map((column) => el("td", {}, cell(column, i))),
    el("td", { className: "n muted" }, t.answers[i] ? result(i) : ""),
    K <= FEW
      ? range(K).map((k) => el("td", { className: "cell " + band(i, k), title: words[band(i, k)] }, shown(i, k)))
      : BANDS.map((own) => el("td", { className: "cell " + (tally(own) ? own : "none") }, String(tally(own)))),
    t.answers[i] ? el("td", { className: "learn" }, names(nextSteps(i).slice(0, K <= FEW ? 1 : STEPS))) : el("td", { className: "muted" }, "No answers"));
}

let studentCount = PAGE;
function drawStudents() {
  const { className, rest: query } = searched(), terms = query.split(" "), own = view.name || className;
  let found = orders[$("student-order").value].filter((i) => !own || classOf(i) === own);
  if (query) found = exactFirst(found.filter((i) => terms.every((term) => haystack[i].includes(term))), (i) => fold(students[i]) === query);
  const count = Math.min(found.length, view.printing ? PRINTED_STUDENTS : studentCount);
  const th = (text, className = "") => el("th", { className, scope: "col" }, el("span", {}, text));
  const head = [th("Student"), ...described().filter((column) => !column.isName).map((column) => th(column.name)), th(data.marks ? "Marks" : "Right", "n"),
    ...(K <= FEW ? attributes.map((text) => th(text, K > 6 ? "turned" : "cell")) : BANDS.map((own) => th(words[own] + " attributes", "cell"))),
    th("Learn next", "learn")];
  const more = () => { studentCount += 4 * PAGE; drawStudents(); $("student-list").querySelectorAll("tbody .link")[count].focus(); };
  $("student-list").replaceChildren(view.printing && count < found.length ? tooLong(number(count) + " students") : "",
    count ? table("rows even", head, found.slice(0, count).map(studentRow)) : "No student matches.",
    count < found.length ? button("Show more students", "link more", more) : "");
  $("student-count").textContent = (count < found.length ? "First " + number(count) + " of " : "") + number(found.length) + (found.length === 1 ? " student" : " students");
}

// A class's whole name in the search means that class, unless it is a student's id too.
const classNames = several ? data.classes.values.map((own) => [own, " " + fold(own) + " "]).sort((a, b) => b[1].length - a[1].length) : [];
const ids = new Set(students.map(fold));
function searched() {
  const query = fold($("student-search").value), padded = " " + query + " ";
  const found = ids.has(query) ? undefined : classNames.find(([, folded]) => padded.includes(folded));
  return found ? { className: found[0], rest: padded.replace(found[1], " ").trim() } : { className: "", rest: query };
}

function drawChanged() {
  const who = inFile.filter((i) => t.changed[i] && (!view.name || classOf(i) === view.name));
  const advice = "Check the key. If it is wrong, re-mark the answers and run this again. With right and wrong swapped, these students' results would change.";
  $("changed").replaceChildren(...(who.length ? [el("h3", {}, "Whose results would change"), el("p", {}, advice),
    chips("Students", who, (i) => chip(i, "middle"), view.printing ? PRINTED_CHIPS : CHIPS)] : []));
}
