// What does weir know about this user, and how is it removed?

import { keep, setting } from "./address.js";
import { api } from "./api.js";
import { canBeUndone, confirmAndDelete } from "./deletion.js";
import { box, button, counted, details, element, field, form, heading, live, paged, piece, title, when, wrappingField } from "./widgets.js";

/** @typedef {import("./api.js").Item} Item */
/** @typedef {{tenant: string, user: string}} Owner */

/** @type {(owner: Item) => string} */
const address = ({ tenant, user }) => `#/users/${encodeURIComponent(tenant)}/${encodeURIComponent(user)}`;
/** @type {(owner: Item) => HTMLElement} */
export const personLink = (owner) => element("a", { href: address(owner) }, owner.user);

/** A tenant without a name is a hash of its key, which only its use tells from others. @type {() => Promise<Map<string, string>>} */
async function tenantLabels() {
  const [status, used] = await Promise.all([api("status"), api("tenants")]);
  const labels = new Map(status.tenants.map((/** @type {string} */ name) => [name, name]));
  for (const { tenant, route, model, day } of used.data) {
    const name = tenant === "anonymous" ? "the app without a key" : tenant.replace(/^key-(.{6}).{26}$/, "an unnamed key ($1)");
    labels.set(tenant, `${name}, last used ${day} for ${model || "any model"} on ${route}`);
  }
  return labels;
}

/** @type {(tenant: string, labels: Promise<Map<string, string>>) => HTMLElement} */
function tenantLine(tenant, labels) {
  const line = details(`tenant ${tenant}`);
  labels.then((known) => (line.textContent = `tenant: ${known.get(tenant) ?? tenant}`)).catch(() => {});
  return Object.assign(line, { title: tenant });
}

/** @returns {HTMLElement[]} */
export function people() {
  const [part, labels] = [field("Search the names", { required: false, type: "search", value: setting("name") }), tenantLabels()];
  /** @type {(owner: Item) => HTMLElement} */
  const draw = (owner) => box("line", personLink(owner), tenantLine(owner.tenant, labels));
  const empty = () => (part.value ? "No user's name holds that." : "No request has named a user.");
  const list = paged({ path: "people", query: () => ({ q: part.value }), key: address, draw, empty });
  part.oninput = () => (keep("name", part.value), list.refresh());
  const user = field("User");
  const tenants = live(async () => {
    const known = [...(await tenantLabels())];
    const options = [...(known.length === 1 ? [] : [["", "Choose the app"]]), ...known];
    const choice = () => element("select", { ariaLabel: "Tenant", required: true }, ...options.map(([value, label]) => element("option", { value }, label)));
    return [known.length ? piece("choice", known, choice) : piece("none", true, () => box("faint", "No app has sent a request yet."))];
  });
  const open = () => {
    const tenant = tenants.querySelector("select")?.value;
    if (!tenant) throw new Error("A user belongs to an app. Send one request from it first, or name it under [[routes.clients]].");
    if (!user.value.trim()) throw new Error("A user needs a name.");
    location.hash = address({ tenant, user: user.value.trim() });
  };
  const hint = box("faint", "A tenant is an app, told by its key. The same name under two tenants is two users.");
  return [title("Users"), box("card", form(list.refresh, part), list), heading("A new user"), box("card", form(open, user, tenants, element("button", {}, "Open"), hint))];
}

/** A deletion in one list may take items of the others too. @type {() => Promise<unknown>} */
const refreshAll = () => Promise.all([...document.querySelectorAll(".live")].map((list) => /** @type {import("./widgets.js").Live} */ (list).refresh()));

/** @type {(owner: Owner) => HTMLElement} */
function facts(owner) {
  /** Those that were deleted on this page, and can be put back. @type {Map<string, Item>} */
  const deleted = new Map();
  /** Counts each fact's saves, so that its field shows the text as weir has tidied it. @type {Record<string, number>} */
  const saves = {};
  /** @type {(fact: Item, method: string, body: Item | undefined, then: () => unknown) => Promise<void>} */
  const change = (fact, method, body, then) => api(`facts/${encodeURIComponent(fact.id)}`, owner, method, body).then(then).then(list.refresh);
  /** @type {(fact: Item) => HTMLElement} */
  const editor = (fact) => {
    const text = wrappingField("Fact", fact.text);
    const saved = () => (text.removeAttribute("data-typed"), (saves[fact.id] = (saves[fact.id] ?? 0) + 1));
    const save = () => change(fact, "PATCH", { text: text.value }, saved);
    const remove = button("Delete", async () => {
      const gone = await confirmAndDelete("Delete this fact?", `facts/${encodeURIComponent(fact.id)}`, owner);
      if (gone && canBeUndone(gone)) deleted.set(fact.id, fact);
      await refreshAll();
    });
    return form(save, text, element("button", {}, "Save"), remove);
  };
  /** @type {(fact: Item) => HTMLElement} */
  const notes = (fact) =>
    box(
      "notes",
      details(`by a ${fact.author}`, fact.kind, fact.speaker, when(fact.updated), fact.quote && `from “${fact.quote}”`, ...tags(fact), `used ${counted(fact.uses, "time")}`),
      box("warning", fact.trimmed ? "It was trimmed to the limit on length." : ""),
      box("warning", fact.reaches_model ? "" : "It does not reach the model with a request: the facts are over their limit, or no route adds any."),
    );
  /** @type {(fact: Item) => HTMLElement} */
  const undo = (fact) => box("actions", element("del", {}, fact.text), button("Undo", () => change(fact, "PUT", fact, () => deleted.delete(fact.id))));
  const list = live(async () => {
    const stored = (await api("facts", owner)).data.filter((/** @type {Item} */ fact) => !deleted.has(fact.id));
    const all = [...stored, ...deleted.values()].sort((a, b) => Date.parse(a.created) - Date.parse(b.created));
    const pieces = all.flatMap((fact) =>
      deleted.has(fact.id)
        ? [piece(fact.id, null, () => undo(fact))]
        : [piece(fact.id, [fact.text, saves[fact.id]], () => editor(fact)), piece(`${fact.id} notes`, fact, () => notes(fact))],
    );
    return pieces.length ? pieces : [piece("empty", true, () => box("faint", "None."))];
  });
  const text = field("A new fact");
  const add = async () => {
    await api("facts", owner, "POST", { text: text.value });
    text.value = "";
    await list.refresh();
  };
  return box("card", list, form(add, text, element("button", {}, "Add")));
}

/** @type {(item: Item) => string[]} */
const tags = (item) => Object.entries(item.tags ?? {}).map(([key, value]) => `${key}=${value}`);

/** @type {(owner: Owner) => HTMLElement} */
function memory(owner) {
  const words = field("Search the memory", { required: false, type: "search" });
  let asked = "";
  /** @type {(path: string, question: string) => () => Promise<unknown>} */
  const remove = (path, question) => () => confirmAndDelete(question, path, owner).then(refreshAll);
  /** @type {(passage: Item) => HTMLElement} */
  const draw = (passage) =>
    box(
      "line actions",
      box("text", passage.text, details(passage.is_related && "related, without these words", passage.speaker ?? passage.voice, when(passage.at), ...tags(passage), `used ${counted(passage.uses, "time")}`)),
      button("Forget", remove(`memory/${passage.id}`, "Forget this passage?")),
    );
  const empty = async () => {
    if (asked.trim()) return "No passage holds those words.";
    const isOn = (await api("status")).routes.some((/** @type {Item} */ route) => route.memory);
    return isOn ? "Nothing is remembered of this user." : "Nothing. weir remembers chats only with --memory.";
  };
  /** @type {(page: Item) => string} */
  const count = ({ matches, related }) =>
    matches ? `${counted(matches - related, "passage")} with those words${related ? `, then ${related} that the model would be brought too` : ""}` : "";
  const list = paged({ path: "memory", query: () => ({ ...owner, q: asked }), key: (passage) => passage.id, draw, empty, count });
  const search = form(() => ((asked = words.value), list.refresh()), words, element("button", {}, "Search"));
  return box("card", search, list, box("actions", button("Forget everything", remove("memory", `Forget all that ${owner.user} said?`))));
}

/** @type {(owner: Owner, conversations: HTMLElement) => HTMLElement[]} */
export function person(owner, conversations) {
  const erase = async () => {
    if (await confirmAndDelete(`Erase the facts, memory and conversations of ${owner.user}?`, "users", owner)) location.hash = "#/users";
  };
  return [
    title(owner.user),
        tenantLine(owner.tenant, tenantLabels()),
    heading("Facts"),
    facts(owner),
    heading("Memory of chats"),
    memory(owner),
    heading("Conversations"),
    conversations,
    box("actions", button("Erase this user", erase)),
  ];
}
