// Refreshes a page in place. Nodes that stay are kept, and with them the scroll position, the focus and what is unfolded.
const live = document.getElementById("live");
const shortestPause = 5000;

const identity = (node) => node.nodeName + (node.dataset?.key ?? node.id ?? "");

function patch(shown, fresh) {
	if (shown.nodeType !== Node.ELEMENT_NODE) {
		if (shown.nodeValue !== fresh.nodeValue) shown.nodeValue = fresh.nodeValue;
		return;
	}
	for (const { name } of [...shown.attributes]) {
		if (name !== "open" && !fresh.hasAttribute(name)) shown.removeAttribute(name);
	}
	for (const { name, value } of fresh.attributes) {
		if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
	}
	const wanted = new Set([...fresh.childNodes].map(identity));
	let next = shown.firstChild;
	const dropNext = () => {
		const dropped = next;
		next = next.nextSibling;
		dropped.remove();
	};
	for (const child of [...fresh.childNodes]) {
		while (next && !wanted.has(identity(next))) dropNext();
		let match = next;
		while (match && child.nodeType === Node.ELEMENT_NODE && identity(match) !== identity(child)) match = match.nextSibling;
		if (!match || identity(match) !== identity(child)) {
			shown.insertBefore(child, next);
			continue;
		}
		while (next !== match) dropNext(); // moving the match instead would take its focus
		patch(match, child);
		next = match.nextSibling;
	}
	while (next) dropNext();
}

const undisturbed = () => live.checked && !document.hidden && getSelection().isCollapsed;

async function refresh() {
	const began = performance.now();
	const stale = document.getElementById("stale");
	try {
		if (!undisturbed()) return;
		const answer = await fetch(location.href, { redirect: "error", signal: AbortSignal.timeout(15000) });
		if (!answer.ok) throw new Error(answer.statusText);
		const fresh = new DOMParser().parseFromString(await answer.text(), "text/html");
		if (!undisturbed()) return;
		for (const part of ["main", "#as-of"]) patch(document.querySelector(part), fresh.querySelector(part));
		stale.hidden = true;
	} catch {
		stale.hidden = false;
	} finally {
		// A page that is slow to make is asked for less often, so that watching it is no load.
		setTimeout(refresh, Math.min(Math.max(shortestPause, 10 * (performance.now() - began)), 30000));
	}
}

live.parentElement.hidden = false;
setTimeout(refresh, shortestPause);
