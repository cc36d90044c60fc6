// BullMQ's job, which mirrors async_work.py. Given arguments, this takes the place of producer.py.
const fs = require("node:fs");
const path = require("node:path");
const { setTimeout: sleep } = require("node:timers/promises");
const { Queue, Worker } = require("bullmq");

const { BENCH_AT_ONCE, BENCH_FOLDER, BENCH_HTTP_PORT, BENCH_REDIS_URL, BENCH_SECONDS } = process.env;
const { hostname, port } = new URL(BENCH_REDIS_URL);
const connection = { host: hostname, port: Number(port) };
const CHUNK = 1000;

// Node cannot map a file, and a write would cost every job a system call. So stamps are appended in batches.
function stamper() {
  const file = path.join(BENCH_FOLDER, "appended");
  const origin = Number(process.hrtime.bigint()) / 1e6 - performance.now(); // On Python's monotonic clock.
  const stamps = [];
  setInterval(() => stamps.length && fs.appendFileSync(file, Float64Array.from(stamps.splice(0))), 50);
  return () => stamps.push((origin + performance.now()) / 1000);
}

function sleeper() {
  const milliseconds = BENCH_SECONDS * 1000;
  return () => sleep(milliseconds);
}

function caller() {
  const { Client } = require("undici");
  const idle = []; // Not undici's Pool, which searches all of its connections for a free one.
  return async () => {
    const client = idle.pop() ?? new Client(`http://127.0.0.1:${BENCH_HTTP_PORT}`);
    const { body } = await client.request({ method: "GET", path: "/" });
    if ((await body.text()) !== "ok") throw new Error("The server's answer is wrong.");
    idle.push(client);
  };
}

function work() {
  const wait = BENCH_HTTP_PORT ? caller() : sleeper();
  const stamp = stamper();
  const job = async () => {
    await wait();
    stamp();
  };
  const worker = new Worker("bench", job, { connection, concurrency: Number(BENCH_AT_ONCE) });
  worker.on("error", console.error);
  worker.on("failed", (_, error) => console.error(error));
}

async function send(first, count) {
  // Nothing listens for events, so their stream is kept short.
  const options = { defaultJobOptions: { removeOnComplete: true }, streams: { events: { maxLen: 100 } } };
  const queue = new Queue("bench", { connection, ...options });
  const started = performance.now();
  for (let sent = 0; sent < count; sent += CHUNK) {
    const length = Math.min(CHUNK, count - sent);
    await queue.addBulk(Array.from({ length }, (_, index) => ({ name: "wait", data: first + sent + index })));
  }
  console.log(JSON.stringify({ seconds: (performance.now() - started) / 1000 }));
  await queue.close();
}

const [, , first, count] = process.argv.slice(2);
if (count) send(Number(first), Number(count));
else work();
