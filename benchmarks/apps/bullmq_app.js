// BullMQ's jobs, which mirror work.py and async_work.py. Given arguments, this takes the place of producer.py.
const fs = require("node:fs");
const path = require("node:path");
const { setTimeout: sleep } = require("node:timers/promises");
const { Queue, Worker } = require("bullmq");

const { BENCH_AT_ONCE, BENCH_FOLDER, BENCH_HTTP_PORT, BENCH_REDIS_URL, BENCH_SECONDS } = process.env;
const { hostname, port } = new URL(BENCH_REDIS_URL);
const connection = { host: hostname, port: Number(port) };
const CHUNK = 1000;

// Node cannot map a file, so each stamp is a write.
function stamper() {
  const file = fs.openSync(path.join(BENCH_FOLDER, "ran"), "r+");
  const origin = Number(process.hrtime.bigint()) / 1e6 - performance.now(); // On Python's monotonic clock.
  const cell = new Float64Array(1);
  return (n) => {
    cell[0] = (origin + performance.now()) / 1000;
    fs.writeSync(file, cell, 0, 8, 8 * n);
  };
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
  const run = async (job) => {
    if (job.name === "wait") await wait();
    stamp(job.data.n);
  };
  const worker = new Worker("bench", run, { connection, concurrency: Number(BENCH_AT_ONCE) });
  worker.on("error", console.error);
  worker.on("failed", (_, error) => console.error(error));
}

async function send(name, first, count) {
  // Nothing listens for events, so their stream is kept short.
  const options = { defaultJobOptions: { removeOnComplete: true }, streams: { events: { maxLen: 100 } } };
  const queue = new Queue("bench", { connection, ...options });
  const started = performance.now();
  for (let sent = 0; sent < count; sent += CHUNK) {
    const length = Math.min(CHUNK, count - sent);
    await queue.addBulk(Array.from({ length }, (_, index) => ({ name, data: { n: first + sent + index } })));
  }
  const seconds = (performance.now() - started) / 1000;
  console.log(JSON.stringify({ seconds, peak_kib: process.resourceUsage().maxRSS }));
  await queue.close();
}

const [, name, first, count] = process.argv.slice(2);
if (count) send(name, Number(first), Number(count));
else work();
