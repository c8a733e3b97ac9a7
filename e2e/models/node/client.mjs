// Reads calls from standard input, one JSON object a line, and prints the result of each.
// Both are described in ../scenarios_test.go.
import readline from "node:readline";
import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";

const maxTokens = 5000;
const messages = [{ role: "user", content: "Count to three." }];

const options = (call, path) => ({
  baseURL: call.URL + path,
  apiKey: "key",
  defaultHeaders: { "X-Team": call.Team, "X-Script": call.Script },
});
const openAI = (call) => new OpenAI(options(call, "/v1"));

// read passes each event to take, which returns its text. Leaving the loop cancels the call.
async function read(call, stream, take) {
  let text = "";
  for await (const event of stream) {
    const word = take(event) ?? "";
    text += word;
    if (word && call.Cancel) break;
    if (word && call.Ack) await fetch(call.Ack);
  }
  return text;
}

const apis = {
  async chat(call) {
    const params = { model: "m", max_completion_tokens: maxTokens, messages };
    const usageOf = (u) => ({ Input: u?.prompt_tokens, Output: u?.completion_tokens });
    if (!call.Stream) {
      const answer = await openAI(call).chat.completions.create(params);
      return { Text: answer.choices[0].message.content, ...usageOf(answer.usage) };
    }
    if (call.IncludeUsage) params.stream_options = { include_usage: true };
    let usage;
    let EmptyChunks = 0;
    const Text = await read(call, await openAI(call).chat.completions.create({ ...params, stream: true }), (chunk) => {
      usage = chunk.usage ?? usage;
      if (chunk.choices.length === 0) EmptyChunks++;
      return chunk.choices[0]?.delta.content;
    });
    return { Text, EmptyChunks, ...usageOf(usage) };
  },

  async responses(call) {
    const answer = await openAI(call).responses.create({ model: "m", max_output_tokens: maxTokens, input: "Count to three.", stream: call.Stream });
    let { usage, output_text: Text } = answer;
    if (call.Stream) {
      Text = await read(call, answer, (event) => {
        usage = event.response?.usage ?? usage;
        return event.delta;
      });
    }
    return { Text, Input: usage?.input_tokens, Output: usage?.output_tokens };
  },

  async embeddings(call) {
    const answer = await openAI(call).embeddings.create({ model: "m", input: "three", encoding_format: "float" });
    return { Input: answer.usage.prompt_tokens };
  },

  async messages(call) {
    const client = new Anthropic(options(call, ""));
    const answer = await client.messages.create({ model: "m", max_tokens: maxTokens, messages, stream: call.Stream });
    let usage = answer.usage;
    let Text = answer.content?.[0].text;
    if (call.Stream) {
      Text = await read(call, answer, (event) => {
        usage = { ...usage, ...event.message?.usage, ...event.usage };
        return event.delta?.text;
      });
    }
    return { Text, Input: usage.input_tokens + usage.cache_creation_input_tokens + usage.cache_read_input_tokens, Output: usage.output_tokens };
  },
};

for await (const line of readline.createInterface({ input: process.stdin })) {
  const call = JSON.parse(line);
  const result = await apis[call.API](call).catch((e) => {
    if (!(e instanceof OpenAI.RateLimitError || e instanceof Anthropic.RateLimitError)) throw e;
    return { Status: e.status, Type: e.type, Message: e.message };
  });
  console.log(JSON.stringify(result));
}
