// One reply on the page: its reasoning, its answer, and the figures under it.

import { MarkdownView } from "./markdown.js";

// A reply as it is stored. Times are milliseconds after the request was sent.
export function newReply() {
  return { role: "assistant", content: "", reasoning: "" };
}

export function addChunk(reply, chunk, milliseconds) {
  const choice = chunk.choices[0];
  reply.usage = chunk.usage ?? reply.usage;
  if (choice?.delta.content || choice?.delta.reasoning_content) {
    reply.content += choice.delta.content ?? "";
    reply.reasoning += choice.delta.reasoning_content ?? "";
    reply.firstTime ??= milliseconds;
    reply.firstTokens ??= chunk.usage?.completion_tokens ?? 1;
  }
  reply.lastTime = milliseconds;
  if (choice?.finish_reason === "length") {
    reply.ending = "reached the token limit";
  }
}

function describeFigures({ usage, firstTime, firstTokens, lastTime, ending }) {
  const figures = [];
  if (usage?.completion_tokens > firstTokens && lastTime > firstTime) {
    const rate = (1000 * (usage.completion_tokens - firstTokens)) / (lastTime - firstTime);
    figures.push(`${usage.completion_tokens} tokens at ${rate.toFixed(1)} tok/s`);
  }
  if (firstTime !== undefined) {
    figures.push(`first token in ${Math.round(firstTime)} ms`);
  }
  if (usage) {
    const cached = usage.prompt_tokens_details.cached_tokens;
    figures.push(`${cached} of ${usage.prompt_tokens} prompt tokens cached`);
  }
  return [...figures, ending].filter(Boolean).join(" · ");
}

export class ReplyView {
  element = document.getElementById("reply").content.firstElementChild.cloneNode(true);
  #fold = this.element.querySelector(".reasoning");
  #reasoning = new MarkdownView(this.#fold.querySelector(".markdown"));
  #answer = new MarkdownView(this.element.querySelector(".answer"));
  #wasThinking = false;

  show(reply, streaming) {
    // The fold moves by itself only when thinking starts and ends, so the user's choice holds.
    const thinking = streaming && Boolean(reply.reasoning) && !reply.content;
    if (thinking !== this.#wasThinking) {
      this.#fold.open = this.#wasThinking = thinking;
    }
    this.#fold.hidden = !reply.reasoning;
    this.#reasoning.show(reply.reasoning);
    this.#answer.show(reply.content);
    this.element.ariaBusy = streaming;
    this.element.querySelector(".figures").textContent =
      describeFigures(reply) || (streaming ? "Waiting for the first token" : "");
  }
}
