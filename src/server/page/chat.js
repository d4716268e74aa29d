// The conversation, and the controls around it.

import { attach, hasAttachments, previewOf, takeContent } from "./attachments.js";
import { listModels, streamChat } from "./client.js";
import { addChunk, newReply, ReplyView } from "./reply.js";
import { apiKey, buildRequest, onSettingsClosed, openSettings } from "./settings.js";

const byId = (id) => document.getElementById(id);
const STORED_MESSAGES = "sloop.messages";

// One for each child of #messages. They survive a reload, and go with the tab.
const messages = JSON.parse(sessionStorage.getItem(STORED_MESSAGES) ?? "[]");
let running = null; // The AbortController of the reply that is streaming.

// Follows new text, unless the user has scrolled away from the end.
function keepingTheEndInView(change) {
  const scroller = byId("scroller");
  const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
  change();
  if (atEnd) {
    scroller.scrollTop = scroller.scrollHeight;
  }
}

function showQuestion(message) {
  const article = document.createElement("article");
  Object.assign(article, { className: "question", ariaLabel: "You" });
  const parts = Array.isArray(message.content) ? message.content : [{ text: message.content }];
  article.append(...parts.map((part) => part.text ?? previewOf(part)));
  byId("messages").append(article);
}

function showReply(reply, streaming) {
  const view = new ReplyView();
  view.show(reply, streaming);
  byId("messages").append(view.element);
  return view;
}

function dropLastMessage() {
  messages.pop();
  byId("messages").lastElementChild.remove();
}

function updateControls() {
  byId("stop").hidden = !running;
  byId("send").hidden = Boolean(running);
  byId("new-chat").disabled = Boolean(running);
  byId("retry").hidden = Boolean(running) || messages.length === 0;
}

function reportError(error) {
  // fetch() fails with a TypeError when the server is gone.
  byId("notice").textContent =
    error instanceof TypeError ? `Cannot reach the server: ${error.message}` : error.message;
  if (error.status === 401) {
    openSettings("key");
  }
}

async function loadModels() {
  try {
    const names = await listModels(apiKey());
    byId("model").replaceChildren(...names.map((name) => new Option(name)));
    byId("notice").textContent = "";
  } catch (error) {
    reportError(error);
  }
}

async function streamReply(request, reply, view) {
  const start = performance.now();
  let frame = 0;
  const draw = () => {
    frame = 0;
    keepingTheEndInView(() => view.show(reply, true));
  };
  try {
    for await (const chunk of streamChat(request, apiKey(), running.signal)) {
      addChunk(reply, chunk, performance.now() - start);
      frame ||= requestAnimationFrame(draw);
    }
  } catch (error) {
    reply.ending = running.signal.aborted ? "stopped" : "failed";
    if (!running.signal.aborted) {
      reportError(error);
    }
  }
  cancelAnimationFrame(frame);
  keepingTheEndInView(() => view.show(reply, false));
}

async function answer() {
  const history = messages.map(({ role, content, reasoning }) => ({
    role,
    content,
    reasoning_content: reasoning || undefined,
  }));
  const reply = newReply();
  messages.push(reply);
  const view = showReply(reply, true);
  byId("notice").textContent = "";
  byId("scroller").scrollTop = byId("scroller").scrollHeight;
  running = new AbortController();
  updateControls();
  byId("input").focus();

  await streamReply(buildRequest(byId("model").value, history), reply, view);
  if (reply.ending === "failed" && !reply.content && !reply.reasoning) {
    dropLastMessage();
  }
  running = null;
  updateControls();
  storeMessages();
}

function storeMessages() {
  try {
    sessionStorage.setItem(STORED_MESSAGES, JSON.stringify(messages));
  } catch {
    // Photographs soon outgrow the browser's quota.
    byId("notice").textContent ||= "This chat is too large to survive a reload.";
  }
}

function send(event) {
  event.preventDefault();
  const input = byId("input");
  if (!running && (input.value.trim() || hasAttachments())) {
    messages.push({ role: "user", content: takeContent(input.value) });
    showQuestion(messages.at(-1));
    input.value = "";
    answer();
  }
}

function retry() {
  if (messages.at(-1).role === "assistant") {
    dropLastMessage();
  }
  answer();
}

function stop() {
  running?.abort();
  byId("input").focus();
}

function startNewChat() {
  messages.length = 0;
  byId("messages").replaceChildren();
  byId("notice").textContent = "";
  sessionStorage.removeItem(STORED_MESSAGES);
  updateControls();
  byId("input").focus();
}

byId("composer").addEventListener("submit", send);
byId("attach").addEventListener("click", () => byId("files").click());
byId("files").addEventListener("change", ({ target }) => {
  attach(target.files).catch(reportError);
  target.value = ""; // So that the same file can be chosen again.
});
document.addEventListener("paste", (event) => attach(event.clipboardData.files).catch(reportError));
byId("retry").addEventListener("click", retry);
byId("stop").addEventListener("click", stop);
byId("new-chat").addEventListener("click", startNewChat);
byId("open-settings").addEventListener("click", () => openSettings());
byId("input").addEventListener("keydown", (event) => {
  // While an input method composes, Enter picks a word.
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing) {
    send(event);
  }
});
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !event.target.closest("dialog")) {
    stop();
  }
});
onSettingsClosed(() => {
  if (byId("model").length === 0 && apiKey()) {
    loadModels();
  }
});

for (const message of messages) {
  if (message.role === "user") {
    showQuestion(message);
  } else {
    showReply(message, false);
  }
}
byId("scroller").scrollTop = byId("scroller").scrollHeight;
updateControls();
loadModels();
