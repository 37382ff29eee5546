// Runs a text student's bundle from Node, and checks it against the bundle's examples: node check.js FOLDER
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { Tokenizer } from "@huggingface/tokenizers";
import ort from "onnxruntime-node";

const folder = process.argv[2];
const read = (name) => readFileSync(join(folder, name), "utf8");
const examples = read("examples.jsonl").trim().split("\n").map((line) => JSON.parse(line));
const labels = JSON.parse(read("labels.json"));
const description = JSON.parse(read("tokenizer.json"));
const tokenizer = new Tokenizer(description, {});
const session = await ort.InferenceSession.create(join(folder, "model.onnx"));

function tokenIds(text) {
  // This library does not truncate. The special tokens that end a text stay.
  const { ids } = tokenizer.encode(text);
  const most = description.truncation.max_length;
  const ending = tokenizer.encode("").ids.slice(1);
  if (ids.length > most) return [...ids.slice(0, most - ending.length), ...ending];
  return ids.length ? ids : [0];
}

async function predict(text) {
  const ids = tokenIds(text);
  const tensor = (values) => new ort.Tensor("int64", BigInt64Array.from(values, BigInt), [1, ids.length]);
  const { probabilities, decisions } = await session.run({
    input_ids: tensor(ids),
    attention_mask: tensor(ids.map(() => 1)),
  });
  return { labels: labels.filter((_, column) => decisions.data[column]), scores: probabilities.data };
}

for (const example of examples) {
  const found = await predict(example.input);
  const isClose = labels.every((name, column) => Math.abs(found.scores[column] - example.scores[name]) < 1e-4);
  if (!isClose || JSON.stringify(found.labels) !== JSON.stringify(example.labels)) {
    console.error(`differs on ${JSON.stringify(example.input)}`);
    process.exit(1);
  }
}
console.log(`${examples.length} examples agree`);
