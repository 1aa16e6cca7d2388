// What did the model see?

import { api, firstRows } from "./api.js";
import { confirmAndDelete } from "./deletion.js";
import { tokensByRequest } from "./charts.js";
import { personLink } from "./people.js";
import { box, button, counted, details, figures, fold, heading, live, paged, piece, quoted, title, when, whole } from "./widgets.js";

/** @typedef {import("./api.js").Item} Item */
/** @typedef {import("./widgets.js").Piece} Piece */

/** The chart shows at most this many of the newest turns. */
const CHART_POINTS = 2000;

/** @type {(first: number, last: number) => string} */
const messages = (first, last) => (first === last ? `Message ${first}` : `Messages ${first} to ${last}`);

/** @type {(part: Item) => Promise<HTMLElement>} */
async function original(part) {
  return part.original ? quoted("The original", (await api(`originals/${part.original}`)).text) : box("faint", "The original has no text, or this route keeps no archive.");
}

/** @type {(run: Item, parts: Item[]) => HTMLElement} */
function gone({ first, last }, parts) {
  const listed = parts.filter((part) => part.message >= first && part.message <= last);
  const each = () => listed.map((part) => fold(`Message ${part.message} · ${part.what} · ${counted(part.original_tokens, "token")}`, () => original(part)));
  const unlisted = listed[0]?.message === first ? [] : [box("faint", "The oldest are not listed.")];
  return Object.assign(fold(`${messages(first, last)} · gone`, () => box("", ...unlisted, ...each())), { className: "gone" });
}

/** @type {(part: Item) => HTMLElement} */
function shortened(part) {
  const level = part.tokens ? `shortened from ${whole(part.original_tokens)} tokens to ${whole(part.tokens)}` : "this part is gone";
  const pair = async () => {
    const seen = part.text === null ? [] : [quoted("What the model saw", part.text)];
    return box("pair", ...seen, await original(part).catch((error) => box("faint", `No original: ${error.message}`)));
  };
  return Object.assign(fold(`Message ${part.message} · ${part.what} · ${level}`, pair), { className: "shortened" });
}

/** The request from its first message to its last. @type {(latest: Item) => Piece[]} */
function forwarded(latest) {
  /** @type {(summary: string, text: string) => Piece} */
  const added = (summary, text) => piece(summary, text, () => Object.assign(fold(summary, () => quoted("", text)), { className: "added" }));
  const pieces = latest.facts ? [added("The user's facts · added to the system prompt", latest.facts.text ?? "They have since been edited or deleted.")] : [];
  let next = 1;
  /** @type {(before: number) => void} */
  const addWhole = (before) => {
    const text = `${messages(next, before - 1)} · whole`;
    if (next < before) pieces.push(piece(text, true, () => box("card", text)));
  };
  const changes = [
    ...latest.gone.map((/** @type {Item} */ run) => [run.first, run.last, piece(`gone ${run.first}`, run, () => gone(run, latest.gone_parts))]),
    ...latest.recalled.map((/** @type {Item} */ { message, text }) => [message, message - 1, added(`Memory · added to message ${message}`, text)]),
    ...latest.shortened.map((/** @type {Item} */ part, /** @type {number} */ nth) => [part.message, part.message, piece(`part ${part.message} ${nth}`, part, () => shortened(part))]),
  ];
  for (const [first, last, change] of changes.sort((a, b) => a[0] - b[0])) {
    addWhole(first);
    pieces.push(change);
    if (latest.overview && last === latest.gone.at(-1)?.last && change.key.startsWith("gone")) {
      pieces.push(added(`The overview · ${counted(latest.overview.tokens, "token")} in place of what is gone`, latest.overview.text));
    }
    next = Math.max(next, last + 1);
  }
  addWhole(latest.messages + 1);
  return pieces;
}

/** @type {(id: string) => HTMLElement[]} */
export function conversation(id) {
  const [path, name] = [`conversations/${encodeURIComponent(id)}`, title("Conversation")];
  const about = live(async () => {
    const item = await api(path);
    name.textContent = item.title || "(untitled)";
    const requests = (await firstRows(`${path}/requests`, {}, CHART_POINTS, (request) => `${request.messages} ${request.at}`)).data;
    requests.sort((/** @type {Item} */ a, /** @type {Item} */ b) => a.messages - b.messages);
    const facts = [`route ${item.route}`, item.model, `tenant ${item.tenant}`, `started ${when(item.started)}`];
    return [
      piece("about", facts, () => box("about", details(...facts), ...(item.user ? [personLink(item)] : []))),
      piece("figures", item, () => figures(item)),
      ...(requests.length > 1 ? [piece("chart", requests, () => tokensByRequest(requests))] : []),
    ];
  });
  const remove = async () => {
    if (await confirmAndDelete("Delete this conversation, with its archive and what it left in memory?", path)) location.hash = "#/";
  };
  /** @type {(round: Item) => HTMLElement} */
  const lookups = (round) => box("", ...round.calls.map((/** @type {Item} */ call) => fold(`${call.tool} ${call.arguments}`, () => quoted(when(round.at), call.result))));
  return [
    name,
    about,
    heading("The latest request, as forwarded"),
    box("faint", "Messages are numbered as the app sent them. weir does not store those that stayed whole."),
    live(async () => forwarded(await api(`${path}/latest`))),
    heading("What the model looked up"),
    paged({ path: `${path}/recalls`, key: (round) => JSON.stringify(round), draw: lookups, empty: "Nothing." }),
    box("actions", button("Delete this conversation", remove)),
  ];
}
