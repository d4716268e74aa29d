// Talks to the server through its OpenAI routes.

export class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

// Paths are relative, so the page also works behind a proxy that adds a prefix.
async function call(path, key, options = {}) {
  const headers = { "Content-Type": "application/json" };
  if (key) {
    headers.Authorization = `Bearer ${key}`;
  }
  const response = await fetch(path, { ...options, headers });
  if (!response.ok) {
    const body = await response.json().catch(() => null);
    const message = body?.error?.message ?? `the server answered ${response.status}`;
    throw new ApiError(message, response.status);
  }
  return response;
}

export async function listModels(key) {
  const response = await call("v1/models", key);
  return (await response.json()).data.map((model) => model.id);
}

async function* readLines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    const lines = (unfinished + piece.value).split("\n");
    unfinished = lines.pop();
    yield* lines;
  }
}

// Yields each chunk of a streamed chat completion.
export async function* streamChat(request, key, signal) {
  const body = JSON.stringify({
    ...request,
    stream: true,
    stream_options: { include_usage: true, continuous_usage_stats: true },
  });
  const response = await call("v1/chat/completions", key, { method: "POST", body, signal });
  for await (const line of readLines(response)) {
    if (line === "data: [DONE]") {
      return;
    }
    if (line.startsWith("data: ")) {
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) {
        throw new ApiError(chunk.error.message);
      }
      yield chunk;
    }
  }
  throw new ApiError("the connection closed before the reply ended");
}
