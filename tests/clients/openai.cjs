// Prints one reply: openai.cjs chat|responses stream|whole MODEL HISTORY. CommonJS, since only that reads NODE_PATH.
const { OpenAI } = require("openai");

const [api, mode, model, history] = process.argv.slice(2);
const client = new OpenAI({ maxRetries: 0 });

async function chat() {
  const request = { model, messages: JSON.parse(history) };
  const { completions } = client.chat;
  const reply =
    mode === "stream" ? await completions.stream(request).finalChatCompletion() : await completions.create(request);
  return reply.choices[0].message.content;
}

async function responses() {
  const request = { model, input: JSON.parse(history) };
  const { responses } = client;
  const reply = await (mode === "stream" ? responses.stream(request).finalResponse() : responses.create(request));
  return reply.output.flatMap((item) => item.content.map((part) => part.text)).join("");
}

({ chat, responses })[api]().then(console.log);
