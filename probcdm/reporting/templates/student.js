// One student's page.
function attributeRow(i, k) {
  const at = i * K + k, own = band(i, k), track = el("div", { className: "track" });
  track.append(el("i", { className: own, style: "width:" + mastery(i, k) + "%" }));
  let spread = "";
  if (t.sd) {
    const sd = t.sd[at] * data.sdStep, from = Math.max(0, mastery(i, k) - sd), to = Math.min(100, mastery(i, k) + sd);
    track.append(el("u", { style: "left:" + from + "%;width:" + (to - from) + "%" }));
    spread = " ± " + sd;
  }
  const first = lacking(i, k), aside = (text) => el("div", { className: "aside" }, text);
  const progress = data.earlier.map((when, n) => when + ": " + percent(t["earlier" + n][at])).join(" → ");
  return el("tr", {},
    el("th", { scope: "row" }, attributes[k], first.length > 0 && aside("First needs " + names(first)), own !== "none" && progress !== "" && aside(progress)),
    el("td", { className: "bar" }, track),
    el("td", { className: "n" }, shown(i, k) + spread),
    el("td", {}, words[own]),
    el("td", { className: "n muted" }, t.asked[at] ? t.right[at] + " of " + t.asked[at] : ""));
}

function reason(i, k, rank) {
  const at = i * K + k, child = t.neededFor[i * STEPS + rank] - 1;
  const evidence = t.asked[at] ? t.right[at] + " of " + t.asked[at] + " answers on it were " + (data.marks ? "fully right" : "right") : "there are no answers on it yet";
  const place = child >= 0 ? attributes[child] + " builds on it" : parents[k].length ? "what it builds on is in place" : "nothing has to come first";
  const check = band(i, k) === "none" || (band(i, k) === "middle" && !data.degrees) ? "; unsure, so check first" : "";
  return " (" + evidence + ", and " + place + check + ")";
}

function advice(i) {
  if (!t.answers[i]) return ["No answers. These figures describe students in general, and not this one."];
  const next = nextSteps(i);
  if (!next.length) return ["Nothing that was tested stands out as still to learn."];
  return [el("b", {}, "Learn next: "), next.map((k, rank) => attributes[k] + reason(i, k, rank)).join("; ")];
}

function levels(i) {
  let first = 0;
  const each = data.levels.map(([attribute, top]) => {
    const reached = [100, ...range(top).map((n) => mastery(i, first + n)), 0];
    const chances = range(top + 1).map((n) => reached[n] - reached[n + 1]), best = chances.indexOf(Math.max(...chances));
    first += top;
    return top > 1 && attribute + ": level " + best + " of " + top + " (" + percent(chances[best]) + " likely)";
  });
  return el("p", { id: "levels" }, el("b", {}, "Levels. "), each.filter(Boolean).join("; "));
}

function choices(i) {
  const each = range(t.firstChoice[i + 1] - t.firstChoice[i]).map((n) => {
    const item = t.choiceItem[t.firstChoice[i] + n];
    return data.items[item] + ": " + data.options[t.choiceOption[t.firstChoice[i] + n]] + " for " + data.keys[item];
  });
  return each.length > 0 && el("p", { id: "choices" }, el("b", {}, "Wrong answers chosen. "), each.join("; "));
}

function drawStudent(i) {
  const dialog = $("student"), next = nextSteps(i), list = el("div", {});
  const relevant = K <= 2 * FEW ? range(K) : range(K).filter((k) => t.asked[i * K + k] || next.includes(k));
  if (K > 2 * FEW) relevant.sort((a, b) => mastery(i, a) - mastery(i, b));
  const head = () => [["Attribute"], [data.degrees ? "Degree of mastery" : "Chance of mastery"], [""], [""], [data.marks ? "Full marks" : "Right answers", "n"]]
    .map(([text, className = ""]) => el("th", { className }, text));
  const draw = (ks) => list.replaceChildren(table("rows own", head(), ks.map((k) => attributeRow(i, k))),
    ks.length < K ? button("Show all " + number(K) + " attributes", "link more", () => { draw(range(K)); focusOn(list.querySelector("tbody th")); }) : "");
  draw(relevant);
  const about = data.columns.filter((column) => !column.isName && cell(column, i)).map((column) => column.name + ": " + cell(column, i));
  const meaning = data.degrees ? "A percentage is a degree of mastery. It is not a mark. " : "A percentage is the chance that the attribute is mastered. It is not a mark. ";
  const caution = t.sd ? "The line and ± show one standard deviation: roughly two times in three, the degree lies within it."
    : data.degrees ? "This kind of fit does not say how uncertain each degree is."
    : "The nearer it is to 50%, the less sure the result. More questions on it would help.";
  const doubt = document.querySelector("#overview > .notice");
  dialog.replaceChildren(...[
    el("header", {}, el("h2", { id: "student-name" }, name(i)), button("Print", "button", () => print()), button("Close", "button", () => dialog.close())),
    el("p", { id: "student-test" }, document.title + " · " + data.date),
    el("p", { className: "muted" }, [classOf(i) && "Class " + classOf(i), ...about, result(i) + (data.marks ? " marks" : " answers right")].filter(Boolean).join(" · ")),
    doubt && doubt.cloneNode(true),
    t.changed[i] > 0 && el("p", { className: "notice" }, "An answer key looks wrong. Re-marking would change some of these results."),
    el("p", { className: "next" }, advice(i)), data.levels && t.answers[i] > 0 && levels(i), list, t.firstChoice && choices(i),
    el("p", { className: "small muted meaning" }, meaning + caution)].filter(Boolean));
  if (!dialog.open) dialog.showModal();
  dialog.scrollTop = 0;
  dialog.querySelector("header button:last-child").focus();
}

function focusOn(node) {
  if (node.tabIndex < 0) node.tabIndex = -1;
  node.focus();
}
