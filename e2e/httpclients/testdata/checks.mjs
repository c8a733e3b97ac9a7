// What Node and Chromium both do through the proxy, with fetch and WebSocket.

const large = 20 << 20;

export function expect(what, got, want) {
  if (got !== want) {
    throw new Error(`${what}: got ${String(got).slice(0, 200)}, want ${String(want).slice(0, 200)}`);
  }
}

async function digest(blob) {
  const sum = await crypto.subtle.digest("SHA-256", await blob.arrayBuffer());
  return [...new Uint8Array(sum)].map((byte) => byte.toString(16).padStart(2, "0")).join("");
}

async function text(url, options) {
  return (await fetch(url, options)).text();
}

async function manyAtOnce(base) {
  const words = Array.from({ length: 60 }, (_, i) => (i % 3 ? `word${i}` : "hot"));
  const answers = await Promise.all(words.map((word) => text(`${base}/say/${word}`)));
  expect("answers", answers.join(), words.join());
}

async function uploads(base) {
  for (const size of [0, 1, 70000, large]) {
    const body = new Blob([new Uint8Array(size).map((_, i) => i % 251)]);
    expect(`upload of ${size}`, await text(`${base}/digest`, { method: "POST", body }), await digest(body));
    const denied = await fetch(`${base}/denied`, { method: "POST", body });
    expect(`denial of ${size}`, (await denied.json()).status, 429);
  }
}

async function slowDownloads(base) {
  for (const framing of ["sized", "chunked"]) {
    const response = await fetch(`${base}/download/${framing}/${large}`);
    const reader = response.body.getReader();
    const parts = [];
    for (let part = await reader.read(); !part.done; part = await reader.read()) {
      if (parts.push(part.value) <= 3) {
        await new Promise((resolve) => setTimeout(resolve, 150));
      }
    }
    expect(`${framing} download`, await digest(new Blob(parts)), response.headers.get("sha256"));
  }
}

async function events(base) {
  const id = crypto.randomUUID();
  const response = await fetch(`${base}/events/${id}`);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let seen = "";
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    seen += part.value;
    if (seen === "data: first\n\n") {
      await text(`${base}/acknowledge/${id}`);
    }
  }
  expect("events", seen, "data: first\n\ndata: second\n\n");
}

async function webSocket(base) {
  const socket = new WebSocket(`${base.replace("http", "ws")}/socket`);
  const next = (event) =>
    new Promise((resolve, reject) => {
      socket.addEventListener(event, resolve, { once: true });
      socket.onerror = () => reject(new Error("the WebSocket failed"));
    });
  await next("open");
  for (const message of ["hello", "x".repeat(60000)]) {
    socket.send(message);
    expect("WebSocket echo", (await next("message")).data, message);
  }
  socket.close();
}

export async function checkAll(base) {
  for (const check of [manyAtOnce, uploads, slowDownloads, events, webSocket]) {
    await check(base);
  }
}
