// Embeds two sentences with MiniLM, through onnxruntime-node.

const ort = require("onnxruntime-node");

const tensor = (...items) => new ort.Tensor("int64", BigInt64Array.from(items, BigInt), [2, 4]);

async function embed(path) {
  const session = await ort.InferenceSession.create(path);
  console.log(JSON.stringify([session.inputMetadata, session.outputMetadata]));
  const { last_hidden_state: states } = await session.run({
    input_ids: tensor(101, 7592, 2088, 102, 101, 4937, 102, 0),
    attention_mask: tensor(1, 1, 1, 1, 1, 1, 1, 0),
    token_type_ids: tensor(0, 0, 0, 0, 0, 0, 0, 0),
  });
  await session.release();
  console.log(states.type, states.dims);
  console.log(states.data.join(" "));
}

embed(process.argv[2]);
