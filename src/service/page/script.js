"use strict";
// Names and errors come from outside. They reach the page only as text nodes.

const REFRESH_MS = 2000;
const WINDOW_SECONDS = 300;
const MOST_TABLES = 10;
// What needs a person comes first.
const ORDER = ["failed", "retrying", "stale", "paused", "snapshotting", "starting", "stopping", "streaming", "finished", "standby"];

const byId = (id) => document.getElementById(id);
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 }).format;
const short = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 }).format;
const counted = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;

let latest = null;
let isSilent = false;

function element(tag, classes, ...children) {
  const node = document.createElement(tag);
  if (classes) node.className = classes;
  node.append(...children.filter(Boolean));
  return node;
}

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function duration(seconds) {
  if (seconds === null) return "unknown";
  if (seconds < 10) return `${Number(seconds.toFixed(1))} s`;
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"]].find(([size]) => seconds >= 2 * size);
  return `${Math.round(seconds / size)} ${unit}`;
}

// By the server's clock, which the browser's may not agree with.
const secondsSince = (milliseconds) => Math.max(0, (Date.parse(latest.time) - milliseconds) / 1000);
const ago = (time) => `${duration(Math.round(secondsSince(Date.parse(time))))} ago`;

function chart(pipeline, title, field, classes, format) {
  const samples = pipeline.history.filter((sample) => sample[field] !== null && secondsSince(sample.time * 1000) <= WINDOW_SECONDS);
  const peak = Math.max(0, ...samples.map((sample) => sample[field]));
  const x = (sample) => WINDOW_SECONDS - secondsSince(sample.time * 1000);
  const points = samples.map((sample) => `${x(sample)},${47 - (44 * sample[field]) / Math.max(peak, 1)}`).join(" ");
  const plot = shape("svg", { class: classes, viewBox: `0 0 ${WINDOW_SECONDS} 48`, preserveAspectRatio: "none", "aria-hidden": true });
  if (samples.length) {
    plot.append(
      shape("polygon", { class: "area", points: `${x(samples[0])},48 ${points} ${x(samples.at(-1))},48` }),
      shape("polyline", { class: "line", points }),
    );
  }
  return element("figure", "",
    element("figcaption", "", element("span", "soft", title), element("b", "", format(pipeline[field]))),
    plot,
    element("div", "axis", element("span", "", "last 5 min"), element("span", "", `peak ${format(peak)}`)));
}

// Its state, unless that would say that all is well over a topic that may be wrong.
function condition({ state, stale, shortfalls }) {
  return (stale.length || shortfalls.length) && ORDER.indexOf(state) > ORDER.indexOf("stale") ? "stale" : state;
}

function purged({ state }) {
  const advice = state === "paused" ? "Resume it, and do not stop it" : "Do not stop it";
  const mayHold = ["paused", "streaming", "snapshotting"].includes(state);
  return `no longer from its position${mayHold ? `. ${advice}: it may still hold those changes` : ""}`;
}

function facts(pipeline) {
  const repaired = (field) => Object.values(pipeline.repairs).reduce((sum, counts) => sum + counts[field], 0);
  const { position, last_commit, binlog_expires_in_seconds: left, retries } = pipeline;
  const warnings = Object.entries(pipeline.warnings).filter(([, count]) => count);
  const rows = [
    ["Position", position && `${position.file}:${position.offset}`],
    ["Committed", last_commit && `${counted(pipeline.records, "record")}, last ${ago(last_commit)}`],
    ["Binlog kept", pipeline.binlog_purged ? purged(pipeline) : left !== null && `for another ${duration(left)}`],
    ["Repairs", repaired("count") && `${whole(repaired("count"))}, with ${counted(repaired("sent"), "row")} sent and ${whole(repaired("deleted"))} deleted`],
    ["Retries", retries && whole(retries)],
    ["Warnings", warnings.map(([kind, count]) => `${kind} ${whole(count)}`).join(", ")],
    ["File", !position && pipeline.file],
  ];
  return element("dl", "", ...rows.filter(([, value]) => value).flatMap(([name, value]) => [element("dt", "", name), element("dd", "", value)]));
}

function table(name, progress) {
  if (!progress) return element("p", "wrapped", name);
  const { rows, estimate } = progress;
  return element("div", "table",
    element("span", "", name),
    Object.assign(element("progress"), { max: Math.max(estimate, 1), value: rows, ariaLabel: name }),
    element("span", "soft", `${whole(rows)} of about ${counted(estimate, "row")}`));
}

function firstOf(list, show) {
  const more = list.length - MOST_TABLES;
  return [...list.slice(0, MOST_TABLES).map(show), more > 0 && element("p", "soft", `And ${whole(more)} more, which the JSON lists.`)];
}

function staleTables(stale) {
  return element("section", "",
    element("p", "soft", `Stale until repaired: ${counted(stale.length, "table")}`),
    ...firstOf(stale, ({ table: name, cause, seconds, progress }) => table(`${name} (${cause}), for ${duration(seconds)}`, progress)));
}

function shortfall({ message, fix }) {
  return element("section", "error stale",
    element("p", "", element("b", "", "Not fully repaired: "), message),
    element("p", "", element("b", "", "Fix: "), fix));
}

function snapshot({ tables_left, tables_paused, tables_done, reading }) {
  const paused = tables_paused ? `, ${whole(tables_paused)} paused` : "";
  return element("section", "",
    element("p", "soft", `Snapshot: ${counted(tables_done, "table")} done, ${whole(tables_left)} to go${paused}`),
    ...Object.entries(reading).map(([name, progress]) => table(name, progress)));
}

function lastError({ state, last_error: error }) {
  const isPast = state !== "failed" && state !== "retrying";
  return element("section", isPast ? "error past" : "error",
    element("p", "", element("b", "", `${isPast ? "Last error" : "Error"}, ${ago(error.time)}: `), error.message),
    element("p", "", element("b", "", "Fix: "), error.fix));
}

function card(pipeline) {
  const badges = [...new Set([condition(pipeline), pipeline.state])].map((word) => element("span", "badge", word));
  const title = element("div", "title", element("h2", "", pipeline.pipeline), ...badges);
  const body = pipeline.state === "standby"
    ? [element("section", "", title, element("p", "soft", "Another worker of the group has it."))]
    : [
      element("div", "", title, facts(pipeline)),
      chart(pipeline, "Records per second", "records_per_second", "rate", short),
      chart(pipeline, "Lag", "lag_seconds", "lag", duration),
    ];
  return element("article", condition(pipeline), ...body,
    pipeline.stale.length && staleTables(pipeline.stale),
    ...firstOf(pipeline.shortfalls, shortfall),
    (pipeline.snapshot.tables_left || pipeline.snapshot.tables_paused) && snapshot(pipeline.snapshot),
    pipeline.last_error && lastError(pipeline));
}

function showNotices() {
  const notices = (latest?.refused_files ?? []).map((file) => `${file} was not applied at the last reload. The log says why.`);
  if (isSilent) notices.unshift(`binwake does not answer.${latest ? ` This is from ${new Date(latest.time).toLocaleTimeString()}.` : ""}`);
  // A screen reader would read them out at every refresh.
  if (byId("notices").textContent !== notices.join("")) {
    byId("notices").replaceChildren(...notices.map((text) => element("p", "notice", text)));
  }
  byId("pipelines").classList.toggle("silent", isSilent);
}

function showPipelines() {
  const all = ORDER.flatMap((state) => latest.pipelines.filter((pipeline) => condition(pipeline) === state));
  const counts = ORDER.map((state) => [state, all.filter((pipeline) => condition(pipeline) === state).length]).filter(([, count]) => count);
  const wanted = byId("filter").value.toLowerCase();
  const shown = all.filter((it) => `${it.pipeline} ${it.state} ${condition(it)}`.toLowerCase().includes(wanted));
  document.title = counts.length ? `${counts[0][1]} ${counts[0][0]} - binwake` : "binwake";
  byId("about").textContent = latest.group ? `${latest.version}, group ${latest.group}` : latest.version;
  byId("filter").hidden = all.length < 8 && !wanted;
  byId("summary").replaceChildren(...counts.map(([state, count]) => element("li", `badge ${state}`, `${count} ${state}`)));
  byId("pipelines").replaceChildren(...(shown.length ? shown.map(card) : [element("p", "soft", "No pipelines.")]));
}

async function refresh() {
  const abort = new AbortController();
  const timer = setTimeout(() => abort.abort(), 5 * REFRESH_MS);
  try {
    latest = await (await fetch("status", { signal: abort.signal })).json();
    isSilent = false;
  } catch {
    isSilent = true;
  }
  clearTimeout(timer);
  setTimeout(refresh, REFRESH_MS);
  showNotices();
  // Somebody is copying a fix.
  const isSelecting = !getSelection().isCollapsed && byId("pipelines").contains(getSelection().anchorNode);
  if (latest && !isSelecting) showPipelines();
}

byId("filter").addEventListener("input", showPipelines);
refresh();
