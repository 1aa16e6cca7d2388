// What does weir know about this user, and how is it removed?

import { api } from "./api.js";
import { box, button, counted, details, element, field, form, heading, live, paged, piece, title, when } from "./widgets.js";

/** @typedef {import("./api.js").Item} Item */
/** @typedef {{tenant: string, user: string}} Owner */

/** @type {(owner: Item) => string} */
const address = ({ tenant, user }) => `#/users/${encodeURIComponent(tenant)}/${encodeURIComponent(user)}`;
/** @type {(owner: Item) => HTMLElement} */
export const personLink = (owner) => element("a", { href: address(owner) }, owner.user);

/** @returns {HTMLElement[]} */
export function people() {
  const from = field("Go to a name", { required: false, type: "search" });
  /** @type {(owner: Item) => HTMLElement} */
  const draw = (owner) => box("line", personLink(owner), details(`tenant ${owner.tenant}`));
  const list = paged({ path: "people", query: () => ({ from: from.value }), key: address, draw, empty: "No request has named such a user." });
  from.oninput = list.refresh;
  const user = field("User");
  const tenants = live(async () => {
    const [status, ledger] = await Promise.all([api("status"), api("totals", { by: "tenant", limit: 500 })]);
    const names = [...new Set([...status.tenants, ...ledger.data.map((/** @type {Item} */ group) => group.key)])].filter(Boolean).sort();
    const choice = () => element("select", { ariaLabel: "Tenant" }, ...(names.length ? names : ["personal"]).map((name) => element("option", {}, name)));
    return [piece("choice", names, choice)];
  });
  const open = () => (location.hash = address({ tenant: tenants.querySelector("select")?.value, user: user.value.trim() }));
  const hint = box("faint", "A tenant is an app, told by its key. The same name under two tenants is two users.");
  return [title("Users"), box("card", form(list.refresh, from), list), heading("A new user"), box("card", form(open, user, tenants, element("button", {}, "Open"), hint))];
}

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
    const text = field("Fact", { value: fact.text });
    const save = () => change(fact, "PATCH", { text: text.value }, () => (saves[fact.id] = (saves[fact.id] ?? 0) + 1));
    const remove = button("Delete", () => change(fact, "DELETE", undefined, () => deleted.set(fact.id, fact)));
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
  const remove = (path, question) => async () => confirm(`${question} This cannot be undone.`) && api(path, owner, "DELETE").then(list.refresh);
  /** @type {(passage: Item) => HTMLElement} */
  const draw = (passage) =>
    box(
      "line actions",
      box("text", passage.text, details(passage.speaker ?? passage.voice, when(passage.at), ...tags(passage), `used ${counted(passage.uses, "time")}`)),
      button("Forget", remove(`memory/${passage.id}`, "Forget this passage?")),
    );
  const empty = "Nothing. weir remembers chats only with --memory.";
  const list = paged({ path: "memory", query: () => ({ ...owner, q: asked }), key: (passage) => passage.id, draw, empty });
  const search = form(() => ((asked = words.value), list.refresh()), words, element("button", {}, "Search"));
  return box("card", search, list, box("actions", button("Forget everything", remove("memory", `Forget all that ${owner.user} said?`))));
}

/** @type {(owner: Owner, conversations: HTMLElement) => HTMLElement[]} */
export function person(owner, conversations) {
  const erase = async () => {
    if (!confirm(`Erase the facts, memory and conversations of ${owner.user}? This cannot be undone.`)) return;
    await api("users", owner, "DELETE");
    location.hash = "#/users";
  };
  return [
    title(owner.user),
    details(`tenant ${owner.tenant}`),
    heading("Facts"),
    facts(owner),
    heading("Memory of chats"),
    memory(owner),
    heading("Conversations"),
    conversations,
    box("actions", button("Erase this user", erase)),
  ];
}
