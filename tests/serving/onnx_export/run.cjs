// Runs the models that a JSON file lists, and prints their outputs as JSON.
// Every value comes as text, since a JSON number holds neither 64-bit ids nor NaN.
const fs = require("node:fs");
const ort = require("onnxruntime-web");

ort.env.wasm.numThreads = 1;
const parsers = {
  float64: (texts) => Float64Array.from(texts, Number),
  int64: (texts) => BigInt64Array.from(texts, BigInt),
  string: (texts) => texts,
};

async function run({ path, inputs }) {
  const session = await ort.InferenceSession.create(fs.readFileSync(path));
  const feeds = {};
  for (const [name, { type, values }] of Object.entries(inputs)) {
    feeds[name] = new ort.Tensor(type, parsers[type](values), [values.length]);
  }
  return Array.from((await session.run(feeds)).proba.data);
}

async function main() {
  const outputs = [];
  for (const job of JSON.parse(fs.readFileSync(process.argv[2]))) {
    outputs.push(await run(job));
  }
  console.log(JSON.stringify(outputs));
}

main();
