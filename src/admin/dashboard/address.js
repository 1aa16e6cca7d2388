// What a page keeps in its address, so that Back, a reload and a shared link all lead to the same place.

const current = () => new URLSearchParams(location.hash.split("?")[1]);

/** @type {(name: string) => string} */
export const setting = (name) => current().get(name) ?? "";

/** @type {(name: string, value: string) => void} */
export function keep(name, value) {
  const settings = current();
  if (value) settings.set(name, value);
  else settings.delete(name);
  history.replaceState(history.state, "", `${location.hash.split("?")[0] || "#/"}${settings.size ? `?${settings}` : ""}`);
}

/** Notes a link that is being followed, so that Back can return to it. @type {(link: HTMLAnchorElement) => void} */
export const leaveBy = (link) => history.replaceState({ link: link.getAttribute("href") }, "");

/** Focuses the link by which this page was left, once its list has loaded. @type {(main: HTMLElement) => void} */
export function returnToLink(main) {
  const href = history.state?.link;
  if (!href) return;
  const watcher = new MutationObserver(() => {
    const link = [...main.querySelectorAll("a")].reverse().find((candidate) => candidate.getAttribute("href") === href);
    if (!link || [...main.querySelectorAll(".live")].some((part) => part.hasAttribute("data-loading"))) return;
    watcher.disconnect();
    link.focus();
    link.scrollIntoView({ block: "center" });
  });
  watcher.observe(main, { childList: true, subtree: true, attributeFilter: ["data-loading"] });
  addEventListener("hashchange", () => watcher.disconnect(), { once: true });
}
