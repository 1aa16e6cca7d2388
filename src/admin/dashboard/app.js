// @ts-check
// The dashboard. Text only ever enters the page as text nodes, and the page's policy forbids any other way.

/** @typedef {Node | string} Child */
/** @typedef {Record<string, any>} Item */

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const problem = /** @type {HTMLElement} */ (document.querySelector("#problem"));
const whole = new Intl.NumberFormat("en");
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const money = new Intl.NumberFormat("en", { style: "currency", currency: "USD" });
const percent = new Intl.NumberFormat("en", { style: "percent" });
/** The chart shows at most this many of the newest requests. */
const CHART_POINTS = 2000;

class Locked extends Error {}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

/** @type {(tag: string, attributes: Record<string, string | number>, ...children: Child[]) => SVGElement} */
function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, String(value));
  node.append(...children);
  return node;
}

/** @type {(className: string, ...children: Child[]) => HTMLElement} */
const box = (className, ...children) => element("div", { className }, ...children);
/** @type {(time: string) => string} */
const when = (time) => new Date(time).toLocaleString(undefined, { dateStyle: "short", timeStyle: "short" });

/** @type {(path: string, query?: Item, method?: string, body?: Item) => Promise<Item>} */
async function api(path, query = {}, method = "GET", body = undefined) {
  const headers = { authorization: `Bearer ${encodeURI(sessionStorage.getItem("token") ?? "")}` };
  const response = await fetch(`api/${path}?${new URLSearchParams(query)}`, { method, headers, body: body && JSON.stringify(body) });
  if (response.status === 401) throw new Locked();
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error.message);
  return answer;
}

/** Runs an action, and shows what went wrong. @type {(action: () => Promise<unknown>) => Promise<void>} */
async function attempt(action) {
  problem.hidden = true;
  try {
    await action();
  } catch (error) {
    if (error instanceof Locked) return main.replaceChildren(signIn());
    problem.textContent = error instanceof Error ? error.message : String(error);
    problem.hidden = false;
  }
}

/** @type {(label: string, action: () => Promise<unknown>) => HTMLElement} */
const button = (label, action) => element("button", { type: "button", onclick: () => attempt(action) }, label);

/** @type {(action: () => Promise<unknown>, ...children: Child[]) => HTMLElement} */
function form(action, ...children) {
  const node = element("form", {}, ...children);
  node.addEventListener("submit", (event) => {
    event.preventDefault();
    void attempt(() => action().then(render));
  });
  return node;
}

/** @type {(label: string, properties?: Partial<HTMLInputElement>) => HTMLInputElement} */
const field = (label, properties = {}) => element("input", { placeholder: label, ariaLabel: label, required: true, ...properties });

/** A list that loads a page at a time. @type {(path: string, empty: string, show: (item: Item) => Node) => Promise<HTMLElement>} */
async function paged(path, empty, show) {
  const list = box("");
  /** @type {(offset: number) => Promise<void>} */
  const load = async (offset) => {
    const page = await api(path, { offset });
    list.append(...page.data.map(show));
    if (page.has_more) {
      const more = button("Show more", () => load(page.next_offset).then(() => more.remove()));
      list.append(more);
    }
  };
  await load(0);
  return list.hasChildNodes() ? list : box("faint", empty);
}

/** Its content is made when it is first opened. @type {(summary: string, content: () => Promise<Child> | Child) => HTMLElement} */
function fold(summary, content) {
  const node = element("details", {}, element("summary", {}, summary));
  node.addEventListener("toggle", () => attempt(async () => node.append(await content())), { once: true });
  return node;
}

/** @returns {HTMLElement} */
function signIn() {
  const token = field("Admin token", { type: "password", autofocus: true });
  const hint = sessionStorage.getItem("token") ? "That token was not accepted." : "The command “weir token” prints it.";
  const submit = async () => sessionStorage.setItem("token", token.value.trim());
  return box("", element("h1", {}, "Sign in"), form(submit, token, element("button", {}, "Open"), box("faint", hint)));
}

/** @type {(route: Item) => HTMLElement} */
function routeCard(route) {
  /** @type {(value: string, label: string) => HTMLElement} */
  const figure = (value, label) => box("", element("strong", {}, value), box("faint", label));
  const { money_saved: saved, cost_direct: direct, prices } = route.estimate;
  const verb = route.observe ? "that it would save" : "saved";
  const hits = route.reported_cache_hit_rate;
  return box(
    "card",
    element("h3", {}, `${route.name} `, element("span", { className: "faint" }, `to ${route.upstream}, budget ${whole.format(route.budget)}`)),
    box(
      "figures",
      figure(short.format(route.tokens_saved), `tokens ${verb} of ${short.format(route.tokens_received)}, net of ${whole.format(route.own_calls)} own calls`),
      figure(money.format(saved), `estimate: ${verb} of ${money.format(direct)}, at ${money.format(prices.input)} a million tokens`),
      figure(hits === null ? "–" : percent.format(hits), "cache hit rate, as the upstream reports it"),
      figure(whole.format(route.requests), `requests, with ${whole.format(route.compactions)} compactions and ${whole.format(route.hidden_rounds)} hidden rounds`),
    ),
  );
}

/** @returns {Promise<Child[]>} */
async function home() {
  /** @type {(className: string, ...cells: Child[]) => HTMLElement} */
  const row = (className, ...cells) => box(`row ${className}`, ...cells.map((cell) => box("", cell)));
  /** @type {(item: Item) => HTMLElement} */
  const line = (item) => {
    const link = element("a", { href: `#/conversations/${encodeURIComponent(item.id)}` }, item.title || "(untitled)");
    return row("", link, item.user || "–", whole.format(item.requests), short.format(item.tokens_received), short.format(item.tokens_forwarded), when(item.updated));
  };
  const heading = row("faint", "Title", "User", "Requests", "Received", "Forwarded", "Last request");
  const routes = await paged("routes", "There are no routes.", routeCard);
  return [element("h2", {}, "Savings by route"), routes, element("h2", {}, "Conversations"), box("card", heading, await paged("conversations", "None yet.", line))];
}

/** @type {(requests: Item[]) => HTMLElement} */
function chart(requests) {
  const [width, height, left, edge] = [1040, 250, 52, 22];
  const largest = Math.max(4, ...requests.flatMap((request) => [request.received, request.forwarded]));
  const unit = 10 ** Math.floor(Math.log10(largest / 4));
  const step = Math.ceil(largest / 4 / unit) * unit;
  /** @type {(index: number) => number} */
  const x = (index) => left + ((width - left - 8) * index) / Math.max(1, requests.length - 1);
  /** @type {(tokens: number) => number} */
  const y = (tokens) => height - edge - ((height - edge - 10) * tokens) / (4 * step);
  const picture = shape("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "Tokens received and forwarded for each request" });
  for (const tokens of [0, 1, 2, 3, 4].map((line) => line * step)) {
    picture.append(shape("line", { class: "grid", x1: left, x2: width, y1: y(tokens), y2: y(tokens) }));
    picture.append(shape("text", { x: left - 8, y: y(tokens) + 4, "text-anchor": "end" }, short.format(tokens)));
  }
  for (const series of ["received", "forwarded"]) {
    const points = requests.map((request, index) => `${x(index)},${y(request[series])}`);
    if (requests.length === 1) points.push(`${width},${y(requests[0][series])}`);
    picture.append(shape("polyline", { class: series, points: points.join(" ") }));
  }
  requests.forEach((request, index) => {
    const title = shape("title", {}, `Compacted to ${whole.format(request.forwarded)} tokens`);
    if (request.compacted) picture.append(shape("circle", { class: "compaction", cx: x(index), cy: y(request.forwarded), r: 4 }, title));
  });
  picture.append(shape("text", { x: width, y: height - 4, "text-anchor": "end" }, `${whole.format(requests.length)} requests`));
  return box("card", box("legend", box("received", "━ tokens received"), box("forwarded", "━ tokens forwarded"), box("compaction", "● compaction")), picture);
}

/** @type {(id: string) => Promise<Child[]>} */
async function conversation(id) {
  const path = `conversations/${id}`;
  const about = await api(path);
  /** @type {Item[]} */
  const requests = [];
  for (let offset = 0; offset !== null && offset < CHART_POINTS; ) {
    const page = await api(`${path}/requests`, { offset, limit: 500 });
    requests.push(...page.data);
    offset = page.next_offset;
  }
  requests.sort((a, b) => a.messages - b.messages);
  /** @type {(label: string, text: string) => HTMLElement} */
  const quoted = (label, text) => box("", box("faint", label), element("pre", {}, text));
  /** @type {(item: Item) => HTMLElement} */
  const overview = (item) => {
    const kind = item.text === null ? "nothing cut" : `${item.written ? "written and extracted" : "extracted"}, ${whole.format(item.tokens)} tokens`;
    return fold(`Up to message ${item.messages} · ${kind} · ${when(item.at)}`, () => element("pre", {}, item.text ?? "Only the newest messages were shortened."));
  };
  /** @type {(item: Item) => HTMLElement} */
  const preview = (item) =>
    fold(`Message ${item.message} ${item.tool} · ${whole.format(item.original_tokens)} tokens shown as ${whole.format(item.tokens)} · ${item.reference}`, async () => {
      const original = await api(`originals/${item.original}`).catch((error) => ({ text: error.message }));
      return box("pair", quoted("What the model saw", item.text), quoted("The original", original.text));
    });
  /** @type {(round: Item) => HTMLElement} */
  const recall = (round) => box("", ...round.calls.map((/** @type {Item} */ call) => fold(`${call.tool} ${call.arguments}`, () => element("pre", {}, call.result))));
  return [
    element("h1", {}, about.title || "(untitled)"),
    box("faint", [about.route, about.model, about.user, about.tenant, `started ${when(about.started)}`].filter(Boolean).join(" · ")),
    element("h2", {}, "Tokens in each request"),
    chart(requests),
    element("h2", {}, "Overviews, newest first"),
    await paged(`${path}/overviews`, "It has not been compacted.", overview),
    element("h2", {}, "Previews"),
    await paged(`${path}/previews`, "None are in the archive.", preview),
    element("h2", {}, "What the model recalled"),
    await paged(`${path}/recalls`, "Nothing.", recall),
  ];
}

/** @type {(person: Item) => HTMLElement} */
function personCard({ tenant, user, facts }) {
  const owner = { tenant, user };
  /** @type {(fact: Item) => HTMLElement} */
  const line = (fact) => {
    const [text, path] = [field("Fact", { value: fact.text }), `facts/${encodeURIComponent(fact.id)}`];
    const origin = [`by a ${fact.author}`, fact.kind, when(fact.updated), fact.quote && `from “${fact.quote}”`].filter(Boolean).join(" · ");
    const remove = button("Delete", () => api(path, owner, "DELETE").then(render));
    return form(() => api(path, owner, "PATCH", { text: text.value }), text, element("button", {}, "Save"), remove, box("faint", origin));
  };
  const added = field("A new fact");
  const erase = button("Erase this user", async () => confirm(`Erase all facts and conversations of ${user}?`) && api("users", owner, "DELETE").then(render));
  const adding = form(() => api("facts", owner, "POST", { text: added.value }), added, element("button", {}, "Add"), erase);
  return box("card", element("h3", {}, `${user} `, element("span", { className: "faint" }, tenant)), ...facts.map(line), adding);
}

/** @returns {Promise<Child[]>} */
async function facts() {
  const [user, tenant, text] = [field("User"), field("Tenant, if in doubt", { required: false }), field("Fact")];
  const add = () => api("facts", { user: user.value, tenant: tenant.value }, "POST", { text: text.value });
  const people = await paged("users", "No user has facts yet.", personCard);
  return [element("h2", {}, "Facts by user"), people, element("h2", {}, "Another user"), box("card", form(add, user, tenant, text, element("button", {}, "Add")))];
}

/** @returns {Promise<void>} */
async function render() {
  const asked = location.hash;
  const [, page, id] = asked.split("/");
  const content = await (page === "facts" ? facts() : page === "conversations" && /^\w+$/.test(id) ? conversation(id) : home());
  if (asked === location.hash) main.replaceChildren(...content);
}

addEventListener("hashchange", () => attempt(render));
void attempt(render);
