// All that is chosen on the page lives in the address's fragment, so that a link keeps the view.
// Runs are named by their files, so links outlast later runs.

const chosen = (key) => new URLSearchParams(location.hash.slice(1)).get(key) ?? "";

const linkTo = (choices) => `#${new URLSearchParams(Object.entries(choices).filter(([, value]) => value))}`;
const linkWith = (changes) => linkTo({...Object.fromEntries(new URLSearchParams(location.hash.slice(1))), ...changes});

const linkToCase = (series) =>
  linkTo({view: "history", machine: series.machine.name, case: series.name, metric: chosen("metric")});
const linkToRun = (run) => linkTo({view: "run", machine: run.machine.name, run: run.file});
const linkToComparison = (before, after) => linkTo({view: "compare", old: before.file, new: after.file});

const chosenRun = (key, runs) => runs.find((run) => run.file === chosen(key));
const chosenMachine = () =>
  data.machines.find((machine) => machine.name === chosen("machine")) ?? machineFindings[0].machine;
const chosenAmong = (key, values) => (values.includes(chosen(key)) ? chosen(key) : values[0]);
const searched = (cases) => {
  const search = chosen("search");
  return cases.filter((series) => series.matches(search));
};

// What a link asks for that this page does not have.
function unknownChoices() {
  const files = allRuns.map((run) => run.file);
  const known = {machine: data.machines.map((machine) => machine.name), run: files, old: files, new: files};
  return Object.keys(known)
    .filter((key) => chosen(key) && !known[key].includes(chosen(key)))
    .map(chosen);
}
