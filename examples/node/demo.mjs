// Start `openknn serve --memory --bind ipc://demo.socket`, then: npm ci && node demo.mjs ipc://demo.socket

import { Client, packed } from "./openknn.mjs";

const [address] = process.argv.slice(2);
if (!address) {
  console.error("usage: node demo.mjs ADDRESS");
  process.exit(2);
}

const client = new Client(address, { model: `node-demo-${process.pid}` });
await client.call("create");
await client.call("enroll", { label: "ada", X: packed([[0, 0], [0, 1], [1, 0], [1, 1]]) });
await client.call("enroll", { label: "bo", X: [[9, 9], [9, 8], [8, 9], [8, 8]] });
console.log(new Map(await client.call("classes")));

for (const x of [[0.5, 0.4], [0, 9]]) {
  const verdict = await client.call("recognize", { x });
  console.log(`[${x}] is ${verdict.status}: ${verdict.label ?? `nearest to ${verdict.candidate}`}`);
}

await client.call("forget", { label: "cy" }).catch((error) => console.log(`${error.code}: ${error.message}`));
await client.call("drop");
client.close();
