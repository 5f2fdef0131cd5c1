const MAX_LINES = 200;
const element = (id) => document.getElementById(id);
const show = (id, text) => { element(id).textContent = text; };
const nameOf = ({ slot, pid }) => `${slot < 0 ? "the offload pool" : `worker ${slot}`} (pid ${pid})`;

let socket;
let count = 0;
let reports = 0;

// Two workers can announce their counts out of order.
function showCount(latest) {
  count = Math.max(count, latest);
  show("count", count);
}

function showLine({ slot, text }) {
  const lines = element("lines");
  const line = lines.appendChild(document.createElement("li"));
  line.appendChild(document.createElement("small")).textContent = `worker ${slot}`;
  line.append(text);
  if (lines.children.length > MAX_LINES) lines.firstChild.remove();
  lines.scrollTop = lines.scrollHeight;
}

function connect() {
  socket = new WebSocket(new URL("live", location).href.replace(/^http/, "ws"));
  socket.onmessage = ({ data }) => {
    const event = JSON.parse(data);
    if ("joined" in event) {
      show("connection", `This tab is connected to ${nameOf({ slot: event.joined, pid: event.pid })}.`);
      element("send").disabled = false;
      count = 0;
    }
    if ("count" in event) showCount(event.count);
    if ("text" in event) showLine(event);
  };
  socket.onclose = () => {
    show("connection", "The connection closed. Reconnecting…");
    element("send").disabled = true;
    setTimeout(connect, 250 + Math.random() * 750);
  };
}

async function call(method, path, statusId, describe) {
  try {
    const response = await fetch(path, { method });
    if (!response.ok) throw new Error(await response.text());
    show(statusId, describe(await response.json()));
  } catch (error) {
    show(statusId, `That failed: ${error.message}`);
  }
}

const post = (...details) => call("POST", ...details);

async function showControls() {
  const { faults, overload } = await (await fetch("worker")).json();
  element("faults").hidden = element("switch").hidden = !faults;
  element("faults-off").hidden = faults;
  element("overload").checked = overload === "on";
}

element("report").onclick = () => {
  const start = performance.now();
  call("GET", `reports/${++reports}`, "reported", (reply) =>
    `Report ${reply.id} came from ${nameOf(reply)} in ${Math.round(performance.now() - start)} ms.`);
};
element("knock").onclick = async () => {
  try {
    const response = await fetch("worker", { credentials: "omit" });
    show("knocked", response.ok
      ? `Admitted by ${nameOf(await response.json())}.`
      : `Refused with ${response.status}: ${await response.text()}`);
  } catch (error) {
    show("knocked", `That failed: ${error.message}`);
  }
};
element("overload").onchange = async ({ target }) => {
  await post(`faults/overload/${target.checked ? "on" : "auto"}`, "knocked", ({ overload }) =>
    overload === "on" ? "Every worker now refuses newcomers." : "Each worker goes by its load again.");
  await showControls();
};
element("add").onclick = () => post("counter", "answered", (reply) => {
  showCount(reply.count);
  return `Answered by ${nameOf(reply)}.`;
});
element("crash").onclick = () => post("faults/crash", "outcome", (reply) => `Killed ${nameOf(reply)}.`);
element("block").onclick = () => {
  show("outcome", "One worker is blocked. New connections go to the others.");
  post("faults/block", "outcome", (reply) => `Blocked ${nameOf(reply)}, which is free again.`);
};
element("say").onsubmit = (event) => {
  event.preventDefault();
  socket.send(element("line").value);
  element("line").value = "";
};

connect();
await showControls();
