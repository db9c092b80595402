// Checks exchanges with Jira Cloud against the schemas of jira.js, and prints the faults as JSON.
// Usage: AUDIT_SCHEMAS=true node jira_schemas.mjs FOLDER < exchanges.json
// That variable makes the schemas refuse keys and values that they do not know.
import { existsSync, readFileSync, readdirSync } from "node:fs";

const folder = process.argv[2];
const load = async (path) => Object.values(await import(`${folder}/${path}.js`))[0];

// An issue's `fields` are untyped there, so each is checked against the model that it holds.
const FIELD_MODELS = {
  status: "statusDetails",
  issuetype: "issueTypeDetails",
  project: "project",
  priority: "priority",
  creator: "userDetails",
  reporter: "userDetails",
  assignee: "userDetails",
  description: "document",
  issuelinks: "issueLink",
  attachment: "attachment",
};

// Calls each function of the library with placeholders, to learn which request it makes.
async function routes() {
  const placeholders = new Proxy({}, { get: (_, name) => ({ toString: () => `(?<${name}>[^/]+)` }) });
  const found = [];
  for (const file of readdirSync(`${folder}/api`).filter((name) => name.endsWith(".js"))) {
    for (const [name, call] of Object.entries(await import(`${folder}/api/${file}`))) {
      const sendRequest = async (route) => found.push({ ...route, name });
      await call({ sendRequest }, placeholders).catch(() => {}); // Uploads need a real file.
    }
  }
  const variables = (route) => route.url.split("(?<").length;
  return found.sort((a, b) => variables(a) - variables(b));
}

function faultsOf(schema, value, what) {
  const issues = schema.safeParse(value).error?.issues ?? [];
  return issues.map((issue) => `${what} ${issue.path.join(".")}: ${issue.message}`);
}

function unknown(given, known, what) {
  return Object.keys(given).filter((key) => !(key in known)).map((key) => `unknown ${what} ${key}`);
}

async function requestFaults(route, { path, query, body }) {
  const faults = unknown(query, route.searchParams ?? {}, "parameter");
  if (!existsSync(`${folder}/parameters/${route.name}.js`)) return faults;
  const schema = await load(`parameters/${route.name}`);
  const given = { ...path.match(`^${route.url}$`).groups, ...query };
  for (const [key, text] of Object.entries(given)) {
    const list = text.split(",");
    const readings = [text, Number(text), { true: true, false: false }[text] ?? text, list, list.map(Number)];
    given[key] = readings.find((value) => schema.shape[key]?.safeParse(value).success) ?? text;
  }
  const isWhole = Object.hasOwn(route.body ?? {}, "toString"); // The body is one parameter.
  if (body && !isWhole) faults.push(...unknown(body, route.body ?? {}, "key"));
  return [...faults, ...faultsOf(schema, { ...given, ...(isWhole ? { body } : body) }, "request")];
}

async function answerFaults(route, answer) {
  if (!route.schema) return [];
  const faults = faultsOf(route.schema, answer, "answer");
  for (const issue of answer.issues ?? [answer]) {
    for (const [field, model] of Object.entries(FIELD_MODELS)) {
      for (const value of [issue.fields?.[field] ?? []].flat()) {
        faults.push(...faultsOf(await load(`models/${model}`), value, `answer's ${field}`));
      }
    }
  }
  return faults;
}

const known = await routes();
const faults = new Set();
for (const exchange of JSON.parse(readFileSync(0, "utf8"))) {
  const { method, path, answer } = exchange;
  const route = known.find((each) => each.method === method && path.match(`^${each.url}$`));
  const found = route
    ? [...(await requestFaults(route, exchange)), ...(await answerFaults(route, answer))]
    : ["no such route"];
  for (const fault of found) faults.add(`${route?.name ?? `${method} ${path}`}: ${fault}`);
}
console.log(JSON.stringify([...faults]));
