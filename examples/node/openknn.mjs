// A client for protocol 1, written from docs/protocol.md.

import { randomUUID } from "node:crypto";
import { Request } from "zeromq";

export class OpenKNNError extends Error {
  constructor({ code, message }) {
    super(message);
    this.code = code;
  }
}

// Rows of numbers as one block of little-endian float32, which is quicker to send than JSON's lists.
export function packed(rows) {
  const numbers = rows.flatMap((row) => [...row]);
  const data = Buffer.alloc(4 * numbers.length);
  numbers.forEach((number, i) => data.writeFloatLE(number, 4 * i));
  return { shape: [rows.length, rows[0].length], data: data.toString("base64") };
}

export class Client {
  #name = randomUUID();
  #seq = 0;
  #socket = null;
  #queue = Promise.resolve();

  constructor(address, { model = "default", timeout = 5000, attempts = 6 } = {}) {
    Object.assign(this, { address, model, timeout, attempts });
  }

  // Calls take turns, as a REQ socket has one request in flight.
  call(op, fields = {}) {
    const result = this.#queue.then(() => this.#exchange(op, fields));
    this.#queue = result.catch(() => {});
    return result;
  }

  close() {
    this.#socket?.close();
    this.#socket = null;
  }

  async #exchange(op, fields) {
    // With `client` and `seq`, a write that is sent again is applied once.
    const seq = ++this.#seq;
    const message = JSON.stringify({ op, model: this.model, client: this.#name, seq, ack: seq, ...fields });
    for (let attempt = 0; attempt < this.attempts; attempt++) {
      if (!this.#socket) {
        this.#socket = new Request({ receiveTimeout: this.timeout, linger: 0 });
        this.#socket.connect(this.address);
      }
      try {
        await this.#socket.send(message);
        const reply = JSON.parse((await this.#socket.receive())[0]);
        if (!reply.ok) throw new OpenKNNError(reply.error);
        return reply.result;
      } catch (error) {
        if (error.code !== "EAGAIN") throw error;
        this.close(); // a REQ socket that is owed a reply cannot send again
      }
    }
    throw new OpenKNNError({ code: "no_reply", message: `no reply to ${op} from ${this.address}` });
  }
}
