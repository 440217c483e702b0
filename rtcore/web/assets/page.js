// Asks page.py for one frame at a time, and passes orders on. Its words are only ever set as text.

const FRAME_MS = 100, STALE_MS = 1500, RECONNECT_MS = 1000, FAILURE_SETTLE_S = 0.3;
const MOVES = ["start", "home", "reset"]; // not offered to an operator who cannot see the arms
const $ = (id) => document.getElementById(id);
const all = (selector) => document.querySelectorAll(selector);

const views = [];
const jointChoice = Object.assign(element("select"), { ariaLabel: "Joint" });
let socket, status, stamp, heard = performance.now();
let playedFrom = null; // the browser's time at the replay's 0, while it plays
let promptEdited = false;
let failureContext = null; // the state in which the failure that is shown occurred

function connect() {
  socket = new WebSocket(new URL("socket", location.href.replace(/^http/, "ws")));
  socket.onopen = look;
  socket.onclose = () => setTimeout(connect, RECONNECT_MS);
  socket.onmessage = ({ data }) => {
    const message = JSON.parse(data);
    if (message.type === "outcome") return conclude(message);
    heard = performance.now();
    const asked = socket;
    setTimeout(() => asked === socket && look(), FRAME_MS);
    show(message);
  };
}

function send(message) {
  const open = socket.readyState === WebSocket.OPEN;
  if (open) socket.send(JSON.stringify(message));
  return open;
}

function look() {
  if (playedFrom !== null) {
    $("scrubber").value = (performance.now() - playedFrom) / 1000;
    if (+$("scrubber").value >= status.seconds - 0.01) play(false);
  }
  const joint = Math.max(jointChoice.selectedIndex, 0);
  send({ type: "look", wish: { time_s: +$("scrubber").value, joint, as_sent: $("as-sent").checked } });
}

// An order is never kept for later: the arms would move when nobody expects it.
function give(order, argument = null) {
  banner("failure", "");
  markBusy(order, true);
  if (!send({ type: "order", order, argument, stamp })) {
    conclude({ order, failure: "this page is not connected. Use `rtcore ctl stop` or the hardware stop" });
  }
}

function markBusy(order, busy) {
  for (const button of all(`[data-order="${order}"]`)) button.ariaBusy = busy;
}

function conclude({ order, failure }) {
  markBusy(order, false);
  if (failure) {
    banner("failure", `Could not ${order === "prompt" ? "set the prompt" : order}: ${failure}`);
    failureContext = { state: undefined, minStamp: stamp + FAILURE_SETTLE_S };
  } else if (order === "prompt") promptEdited = false;
}

// A failure is shown until the state changes. Frames that were on their way may still show the previous state.
function clearOutdatedFailure() {
  if (!failureContext || stamp < failureContext.minStamp) return;
  failureContext.state ??= status.state;
  if (failureContext.state !== status.state) banner("failure", "");
}

function banner(id, text) {
  if ($(id).textContent !== text) $(id).textContent = text;
  $(id).hidden = !text;
}

function showStale(reason) {
  document.body.classList.toggle("stale", Boolean(reason));
  banner("stale", reason ? `Not live: ${reason}.` : "");
}

function allow(orders) {
  for (const button of all("[data-order]")) button.disabled = !orders.includes(button.dataset.order);
  for (const button of all("[data-mark]")) button.disabled = !orders.includes("mark");
  $("prompt").disabled = !orders.includes("prompt");
  $("set-prompt").disabled = $("prompt").disabled || !promptEdited;
  $("start").disabled ||= promptEdited; // or the arms would do another thing than the box says
  $("start").title = promptEdited ? "Set the prompt first" : "";
}

function show(frame) {
  ({ status, stamp } = frame);
  showStatus();
  showPictures(frame.pictures);
  showMotors(frame.motors);
  showCharts(frame);
  const again = frame.charts.some((chart) => chart.title === "Asked again");
  $("paths").replaceChildren(
    key("measured", "achieved"), key("command", "planned"), ...(again ? [key("again", "asked again")] : []),
  );
  $("scene").style.visibility = frame.drawn ? "visible" : "hidden";
  $("stage-note").textContent = !frame.drawn
    ? (frame.motors.length ? "There is no 3D figure of this robot." : "")
    : status.state === "off" ? "The torque is off, so this pose is not measured." : "";
  $("clock").textContent = `${frame.now.toFixed(2)} / ${status.seconds.toFixed(2)} s`;
}

function showStatus() {
  const replay = status.mode === "replay";
  for (const part of all("[data-mode]")) part.hidden = part.dataset.mode !== status.mode;
  $("state").textContent = $("state").className = status.state;
  document.title = `${status.state} · rtcore ${replay ? "replay" : ""}`;
  $("start").textContent = { paused: "Resume", waiting: status.orders.includes("start") && "Confirm" }[status.state] || "Start";
  banner("waiting", status.waiting_for ? `The start waits for ${status.waiting_for}. Stop cancels it.` : "");
  clearOutdatedFailure();
  showStale(status.stale);
  banner("faults", [...status.faults.map((fault) => `Fault: ${fault}`), status.remedy].join("\n").trim());
  promptEdited &&= status.orders.includes("prompt");
  if (!promptEdited && $("prompt").value !== status.prompt) $("prompt").value = status.prompt;
  allow(status.orders);
  for (const button of all("[data-mark]")) button.ariaPressed = button.dataset.mark === status.mark;
  $("scrubber").max = status.seconds;
  $("cameras").textContent = $("cameras").title = status.cameras;
  $("about").textContent = [
    replay && `“${status.prompt}”`,
    status.strategy,
    status.episode,
    status.success && "the simulator saw success",
    replay && status.mark && `marked ${status.mark}`,
  ].filter(Boolean).join("  ·  ");
}

function showPictures(pictures) {
  const figures = $("pictures").children;
  while (figures.length > pictures.length) figures[0].remove();
  pictures.forEach(({ camera, jpeg }, i) => {
    if (!figures[i]) $("pictures").appendChild(element("figure")).append(element("img"), element("figcaption"));
    const [image, caption] = figures[i].children;
    image.src = `data:image/jpeg;base64,${jpeg}`;
    image.alt = caption.textContent = camera;
  });
}

function showMotors(motors) {
  const arms = Map.groupBy(motors, ({ joint }) => joint.split("_")[0]);
  const longest = [...arms.values()].reduce((a, b) => (b.length > a.length ? b : a), []);
  const row = (label, cells) => {
    const made = element("tr");
    made.append(element("th", "", label), ...cells);
    return made;
  };
  const cell = ({ celsius, warm }) => element("td", warm ? "warm" : "", celsius?.toFixed(0) ?? "–");
  $("motors").replaceChildren(
    row("", longest.map(({ joint }, i) => element("th", "", joint.endsWith("gripper") ? "grip" : i + 1))),
    ...[...arms].map(([arm, its]) => row(arm, its.map(cell))),
  );
  if (jointChoice.length !== motors.length) {
    jointChoice.replaceChildren(...motors.map(({ joint }) => element("option", "", joint)));
  }
}

// The last chart is of the chosen joint.
function showCharts({ charts, span, seams, now }) {
  if (views.length !== charts.length) {
    $("charts").replaceChildren();
    views.splice(0, Infinity, ...charts.map(() => new ChartView($("charts"))));
    views.at(-1)?.title.replaceWith(jointChoice);
  }
  charts.forEach((chart, i) => views[i].draw(chart, { span, seams, cursor: now }));
}

function play(playing) {
  if (playing && +$("scrubber").value >= status.seconds - 0.01) $("scrubber").value = 0;
  playedFrom = playing ? performance.now() - 1000 * $("scrubber").value : null;
  $("play").textContent = playing ? "Pause" : "Play";
}

function stopOnEscape(event) {
  if (event.key === "Escape" && status?.mode !== "replay") give("stop");
}

for (const button of all("[data-order]")) button.onclick = () => give(button.dataset.order);
for (const button of all("[data-mark]")) {
  button.onclick = () => give("mark", { outcome: button.dataset.mark, episode: status.episode });
}
$("stop").onclick = () => give("stop");
$("prompt").oninput = () => (promptEdited = $("prompt").value !== status.prompt);
$("prompting").onsubmit = (event) => {
  event.preventDefault();
  give("prompt", { text: $("prompt").value });
};
$("play").onclick = () => play(playedFrom === null);
$("scrubber").oninput = () => play(false);
addEventListener("keydown", stopOnEscape);
$("scene").onload = ({ target: { contentWindow: scene } }) => {
  scene.addEventListener("keydown", stopOnEscape, true);
  const sheet = new scene.CSSStyleSheet();
  sheet.replaceSync("body * { visibility: hidden } body canvas { visibility: visible }"); // viser's own panels
  scene.document.adoptedStyleSheets = [sheet];
};
setInterval(() => {
  const silent = performance.now() - heard;
  if (silent < STALE_MS) return;
  const ended = socket.readyState !== WebSocket.OPEN;
  showStale(`nothing has come for ${Math.round(silent / 1000)} s${ended ? ", and the page's server has gone" : ""}`);
  if (status) allow(status.orders.filter((order) => !MOVES.includes(order)));
}, 250);
connect();
