// Takes two turns on Responses and prints the second reply: vercel.cjs stream|whole MODEL HISTORY.
const { openai } = require("@ai-sdk/openai");
const { generateText, streamText } = require("ai");

const [mode, model, history] = process.argv.slice(2);

async function ask(messages) {
  const request = { model: openai.responses(model), messages, maxRetries: 0 };
  const result = mode === "stream" ? streamText(request) : await generateText(request);
  return { text: await result.text, echo: (await result.response).messages };
}

async function main() {
  const messages = JSON.parse(history);
  const first = await ask(messages);
  const second = await ask([...messages, ...first.echo, { role: "user", content: "Say that again, please." }]);
  console.log(second.text);
}

main();
