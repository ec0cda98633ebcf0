// A row is a position in the columns, and so also a rank. Only one page of cards exists at a time.
// Text from the data is only ever set as textContent.
"use strict";

const PAGE_SIZE = 60;
const MOST_IN_MATRIX = 30;
const MOST_IN_LEGEND = 40;

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const columns = data.columns;
const allRows = Array.from(columns.sample.keys());
const storageKey = "ticked " + location.pathname + " " + data.title;
const state = { rows: allRows, start: 0, cell: null, open: 0, ticked: storedTicks() };

function element(tag, text, className) {
  const made = document.createElement(tag);
  made.textContent = text ?? "";
  made.className = className ?? "";
  return made;
}

// Ticks

function storedTicks() {
  try {
    const stored = new Set(JSON.parse(localStorage.getItem(storageKey)));
    return new Set(columns.sample.filter((name) => stored.has(name)));
  } catch {
    return new Set(); // a browser may keep nothing for local files
  }
}

function tick(rows, isTicked) {
  for (const row of rows) {
    state.ticked[isTicked ? "add" : "delete"](columns.sample[row]);
  }
  try {
    localStorage.setItem(storageKey, JSON.stringify([...state.ticked]));
  } catch {
    // they then last until the page is closed
  }
  showTicks();
}

function showTicks() {
  byId("save").textContent = `Save ${state.ticked.size.toLocaleString("en")} ticked as a list`;
  byId("save").disabled = byId("untick").disabled = state.ticked.size === 0;
  const rows = rowsOnPage();
  byId("cards").querySelectorAll("input").forEach((box, position) => {
    box.checked = state.ticked.has(columns.sample[rows[position]]);
  });
  byId("detail-tick").checked = state.ticked.has(columns.sample[state.rows[state.open]]);
}

function saveTicked() {
  const lines = [...state.ticked].sort().map((name) => name + "\n");
  const link = element("a");
  link.href = URL.createObjectURL(new Blob(lines, { type: "text/plain" }));
  link.download = data.is_labelled ? "exclude.txt" : "to-label.txt";
  link.click();
}

// Filtering and sorting

function chosenRows() {
  const tests = [];
  for (const name of ["split", "kind"]) {
    const wanted = byId(name).value;
    if (wanted) tests.push((row) => columns[name][row] === wanted);
  }
  const classId = byId("class").selectedIndex - 1;
  if (classId >= 0) tests.push((row) => columns.classes[row].includes(classId));
  const least = byId("least").valueAsNumber;
  if (!isNaN(least)) tests.push((row) => (columns.score[row] ?? NaN) >= least);
  const most = byId("most").valueAsNumber;
  if (!isNaN(most)) tests.push((row) => (columns.score[row] ?? NaN) <= most);
  const part = byId("name").value.toLowerCase();
  if (part) tests.push((row) => columns.sample[row].toLowerCase().includes(part));
  if (byId("only-ticked").checked) tests.push((row) => state.ticked.has(columns.sample[row]));
  return allRows.filter((row) => tests.every((test) => test(row)));
}

const collator = new Intl.Collator("en", { numeric: true });
const ORDERS = {
  rank: (a, b) => a - b,
  lowest: (a, b) => (columns.score[a] ?? Infinity) - (columns.score[b] ?? Infinity),
  highest: (a, b) => (columns.score[b] ?? -Infinity) - (columns.score[a] ?? -Infinity),
  name: (a, b) => collator.compare(columns.sample[a], columns.sample[b]),
};

function isChosenCell([labelled, predicted]) {
  return state.cell !== null && labelled === state.cell[0] && predicted === state.cell[1];
}

function update() {
  let rows = chosenRows();
  showMatrix(rows);
  byId("clear-cell").hidden = state.cell === null;
  if (state.cell) {
    rows = rows.filter((row) => columns.confusion[row].some(isChosenCell));
    const [labelled, predicted] = state.cell.map((id) => data.confusion_names[id]);
    byId("clear-cell").textContent = `labelled ${labelled}, predicted ${predicted} ✕`;
  }
  state.rows = rows.sort(ORDERS[byId("order").value]);
  showPage(0);
}

function chooseCell(cell) {
  state.cell = cell;
  update();
}

// The confusion matrix, of the rows that pass the filters

function showMatrix(rows) {
  const names = data.confusion_names;
  const counts = new Map();
  const totals = names.map(() => 0);
  const errors = names.map(() => 0);
  for (const row of rows) {
    for (const [labelled, predicted, count] of columns.confusion[row]) {
      const key = labelled * names.length + predicted;
      counts.set(key, (counts.get(key) ?? 0) + count);
      totals[labelled] += count;
      if (labelled !== predicted) {
        errors[labelled] += count;
        errors[predicted] += count;
      }
    }
  }
  const mostConfused = [...names.keys()].sort((a, b) => errors[b] - errors[a]);
  const shown = mostConfused.slice(0, MOST_IN_MATRIX).sort((a, b) => a - b);
  const compact = new Intl.NumberFormat("en", { notation: "compact" });

  const table = byId("confusion");
  table.replaceChildren();
  table.insertRow().append(element("th", "labelled ↓ predicted →"), ...shown.map((id) => element("th", names[id])));
  for (const labelled of shown) {
    const line = table.insertRow();
    line.appendChild(element("th", names[labelled])).scope = "row";
    for (const predicted of shown) {
      const cell = line.insertCell();
      const count = counts.get(labelled * names.length + predicted);
      if (!count) continue;
      const strength = Math.sqrt(count / totals[labelled]);
      const button = cell.appendChild(element("button", compact.format(count)));
      button.title = `labelled ${names[labelled]}, predicted ${names[predicted]}`;
      button.ariaPressed = isChosenCell([labelled, predicted]);
      button.style.background = `rgba(31, 95, 163, ${strength})`;
      button.style.color = strength > 0.6 ? "#fff" : "inherit";
      button.onclick = () => chooseCell(isChosenCell([labelled, predicted]) ? null : [labelled, predicted]);
    }
  }
}

// Cards

function picture(row, view) {
  const number = columns.picture[row];
  if (number === null) return element("span", "not drawn: raise --pictures", "quiet");
  const image = element("img");
  image.alt = view;
  image.loading = "lazy";
  image.onload = () => image.classList.toggle("small", image.naturalWidth < 200);
  image.src = `${data.folder}/${Math.floor(number / data.perFolder)}/${number}-${view}.jpg`;
  return image;
}

function finding(row) {
  const label = columns.label[row];
  const predicted = columns.predicted[row];
  return columns.reason[row] || [label && `labelled ${label}`, predicted && `predicted ${predicted}`].filter(Boolean).join(", ");
}

function figures(row) {
  const suspicion = data.is_labelled && `suspicion ${columns.suspicion[row].toFixed(2)}`;
  const score = columns.score[row] !== null && `${data.score_name} ${Number(columns.score[row].toPrecision(3))}`;
  return [`#${row + 1}`, columns.split[row], suspicion, score].filter(Boolean).join(" · ");
}

function card(row, position) {
  const opener = element("button");
  opener.append(picture(row, byId("view").value));
  opener.onclick = () => showDetail(state.start + position);
  const box = element("input");
  box.type = "checkbox";
  box.onchange = () => tick([row], box.checked);
  const label = element("label");
  label.append(box, " ", element("b", columns.sample[row]));
  const made = element("article");
  made.append(opener, label, element("p", finding(row)), element("p", figures(row), "quiet"));
  return made;
}

function rowsOnPage() {
  return state.rows.slice(state.start, state.start + PAGE_SIZE);
}

function showPage(start) {
  state.start = start;
  const rows = rowsOnPage();
  byId("cards").replaceChildren(...rows.map(card));
  const [first, last, all] = [start + 1, start + rows.length, state.rows.length].map((n) => n.toLocaleString("en"));
  const beyond = data.total > allRows.length ? `; review.csv has all ${data.total.toLocaleString("en")}` : "";
  byId("count").textContent = rows.length ? `${first} to ${last} of ${all}${beyond}` : "No sample matches";
  byId("previous").disabled = start === 0;
  byId("next").disabled = start + PAGE_SIZE >= state.rows.length;
  showTicks();
}

// One sample, large

function showDetail(position) {
  if (position < 0 || position >= state.rows.length) return;
  state.open = position;
  const row = state.rows[position];
  byId("detail-name").textContent = columns.sample[row];
  byId("detail-text").textContent = [finding(row), figures(row), columns.judgedBy[row]].filter(Boolean).join(" · ");
  const shown = data.views.map((view) => {
    const figure = element("figure");
    figure.append(element("figcaption", view, "quiet"), picture(row, view));
    return figure;
  });
  byId("figures").replaceChildren(...shown);
  showTicks();
  if (!byId("detail").open) byId("detail").showModal();
}

function onKeyInDetail(event) {
  if (event.key === "ArrowLeft") showDetail(state.open - 1);
  else if (event.key === "ArrowRight") showDetail(state.open + 1);
  else if (event.key === " ") tick([state.rows[state.open]], !byId("detail-tick").checked);
  else return;
  event.preventDefault();
}

// Setting up

function fill(id, names, withAll) {
  const options = names.map((name) => new Option(name, name));
  byId(id).append(...(withAll ? [new Option("all", ""), ...options] : options));
  byId(id).parentElement.hidden = names.length < (withAll ? 1 : 2);
}

function distinct(column) {
  return [...new Set(column)].filter(Boolean).sort();
}

fill("split", distinct(columns.split), true);
fill("kind", distinct(columns.kind), true);
fill("class", data.classes, true);
fill("view", data.views, false);
byId("view").selectedIndex = data.views.length > 1 ? 1 : 0;
byId("matrix").hidden = data.confusion_names.length === 0;
if (data.legend.length > 1 && data.legend.length <= MOST_IN_LEGEND) {
  for (const [name, colour] of data.legend) {
    const swatch = element("i");
    swatch.style.background = colour;
    byId("legend").appendChild(element("span")).append(swatch, name);
  }
}

function turnTo(start) {
  showPage(start);
  scrollTo(0, 0);
}

for (const control of byId("controls").elements) {
  control.addEventListener(control.tagName === "SELECT" ? "change" : "input", control.id === "view" ? () => showPage(state.start) : update);
}
byId("controls").onsubmit = (event) => event.preventDefault();
byId("previous").onclick = () => turnTo(state.start - PAGE_SIZE);
byId("next").onclick = () => turnTo(state.start + PAGE_SIZE);
byId("clear-cell").onclick = () => chooseCell(null);
byId("tick-page").onclick = () => tick(rowsOnPage(), true);
byId("untick").onclick = () => confirm("Untick all samples?") && tick(allRows, false);
byId("save").onclick = saveTicked;
byId("detail-tick").onchange = (event) => tick([state.rows[state.open]], event.target.checked);
byId("detail").onkeydown = onKeyInDetail;
byId("close").onclick = () => byId("detail").close();
update();
