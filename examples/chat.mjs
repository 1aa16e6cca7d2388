// A streamed answer through weir. Needs `npm install openai`, OPENAI_API_KEY, and a running `weir serve`.
import process from "node:process";
import OpenAI from "openai";

const client = new OpenAI({ baseURL: process.env.WEIR_URL ?? "http://127.0.0.1:8484/v1" }); // the one line that changes

const stream = await client.chat.completions.create({
  model: process.env.MODEL ?? "gpt-4o-mini",
  messages: [{ role: "user", content: process.argv[2] ?? "What do you know about me?" }],
  user: "demo",
  stream: true,
});
for await (const chunk of stream) process.stdout.write(chunk.choices[0]?.delta.content ?? "");
process.stdout.write("\n");
