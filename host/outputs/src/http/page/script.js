// The server writes and escapes all the markup. This only swaps in a newer copy of it.
const form = document.getElementById("controls");
const isPast = document.querySelector(".past");
let timer, newest = 0;

async function refresh() {
  clearTimeout(timer);
  const turn = ++newest;
  if (!document.hidden && (getSelection().isCollapsed || document.activeElement.form)) {
    const lost = document.getElementById("lost");
    try {
      const reply = await fetch(location.origin + location.pathname + location.search, { headers: { "Gaugelet-Poll": "1" } });
      if (!reply.ok) throw new Error(reply.statusText);
      const page = new DOMParser().parseFromString(await reply.text(), "text/html");
      if (turn === newest) document.querySelectorAll("[data-live]").forEach(old => replace(old, page.getElementById(old.id)));
      lost.hidden = true;
    } catch {
      lost.hidden = false;
    }
  }
  if (turn === newest && !isPast) timer = setTimeout(refresh, 2000);
}

// Keeps the keyboard focus, each table's scroll position, and which details are open.
function replace(old, fresh) {
  const focused = old.contains(document.activeElement) && document.activeElement.href;
  const scrolled = [...old.querySelectorAll(".scroll")].map(box => box.scrollLeft);
  const unfolded = [...old.querySelectorAll("details")].map(details => details.open);
  fresh.querySelectorAll("details").forEach((details, index) => details.open = unfolded[index]);
  old.replaceWith(fresh);
  fresh.querySelectorAll(".scroll").forEach((box, index) => box.scrollLeft = scrolled[index]);
  [...fresh.querySelectorAll("a")].find(link => link.href === focused)?.focus({ preventScroll: true });
}

form.addEventListener("input", () => {
  const fields = new URLSearchParams(new FormData(form));
  fields.delete("go");
  history.replaceState(null, "", location.origin + location.pathname + "?" + fields);
  refresh();
});
if (!isPast) timer = setTimeout(refresh, 2000);
