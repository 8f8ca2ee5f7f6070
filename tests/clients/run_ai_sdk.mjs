// Runs the AI SDK's own tool loop, as `node run_ai_sdk.mjs ROOT_URL TASK...`, and prints what run_client.py prints.
// The libraries are in the working directory's node_modules.
import { createRequire } from "node:module";

const require = createRequire(`${process.cwd()}/`);
const { generateText, stepCountIs, streamText, tool } = require("ai");
const { createOpenAI } = require("@ai-sdk/openai");
const { z } = require("zod");

const [root, ...tasks] = process.argv.slice(2);
const model = createOpenAI({ baseURL: `${root}/v1`, apiKey: "sesame" })("small");

for (const task of tasks) {
  for (const stream of [false, true]) {
    const outcome = { task, stream, ran: [] };
    const execute = async ({ city }) => {
      outcome.ran.push(city);
      return "4 degrees";
    };
    const tools = { get_weather: tool({ inputSchema: z.object({ city: z.string() }), execute }) };
    const request = { model, prompt: task, tools, stopWhen: stepCountIs(5) };
    const onError = ({ error }) => (outcome.error = String(error?.message ?? JSON.stringify(error)));
    try {
      outcome.answer = await (stream ? streamText({ ...request, onError }) : await generateText(request)).text;
    } catch (error) {
      onError({ error });
    }
    console.log(JSON.stringify(outcome));
  }
}
