// The choices above a view.

const option = (value, text, current) => h("option", {value, selected: value === current}, text);

function select(key, caption, options, alsoChanged = {}) {
  const change = (event) => {
    location.hash = linkWith({[key]: event.target.value, ...alsoChanged});
  };
  return h("label", h("span", caption), h("select", {id: key, change}, options));
}

function selectAmong(key, caption, values, current) {
  const options = values.map((value) => option(value, value, current));
  return select(key, caption, options);
}

function machineSelect() {
  const entry = (found) => {
    const trouble = troublesOf(found).find(([count]) => count > 0);
    const {name} = found.machine;
    return option(name, trouble ? `${name} · ${trouble.join(" ")}` : name, chosenMachine().name);
  };
  return select("machine", "Machine", machineFindings.map(entry), {run: ""});
}

function runSelect(key, caption, machines, current) {
  const options = (machine) =>
    [...machine.runs].reverse().map((run) => option(run.file, describeRun(run), current.file));
  const group = (machine) => h("optgroup", {label: machine.name}, options(machine));
  return select(key, caption, machines.length > 1 ? machines.map(group) : options(machines[0]));
}

// Typing leaves the controls alone, and adds nothing to the browser's history.
function searchBox() {
  let timer;
  const input = (event) => {
    history.replaceState(null, "", linkWith({search: event.target.value, case: ""}));
    clearTimeout(timer);
    timer = setTimeout(renderContent, 120);
  };
  const attributes = {id: "search", type: "search", placeholder: "gemm bf16", value: chosen("search"), input};
  return h("label.search", h("span", "Search"), h("input", attributes));
}

const nothingFound = () => note(`No case has all of “${chosen("search")}” in its name.`);
