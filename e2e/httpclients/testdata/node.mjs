import http from "node:http";
import https from "node:https";
import { createHash } from "node:crypto";
import { once } from "node:events";
import { text } from "node:stream/consumers";
import { checkAll, expect } from "./checks.mjs";

const base = process.argv[2];
await checkAll(base);

// The http module sends a body in chunks, and keeps its one connection.
const client = base.startsWith("https") ? https : http;
const agent = new client.Agent({ keepAlive: true, maxSockets: 1 });
for (const parts of [["a", "b"], [], ["c".repeat(100000), "d"]]) {
  const request = client.request(`${base}/digest`, { method: "PUT", agent });
  parts.forEach((part) => request.write(part));
  request.end();
  const [response] = await once(request, "response");
  expect("chunked upload", await text(response), createHash("sha256").update(parts.join("")).digest("hex"));
}
console.log("passed");
process.exit(0);
