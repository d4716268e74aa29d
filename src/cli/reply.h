#pragma once

#include <string>

#include "chat/completion_job.h"
#include "engine/engine.h"

namespace sloop::cli {

struct Reply {
  std::string reasoning;
  std::string answer;
  bool interrupted = false;
};

// Streams the answer to stdout, then each tool call as a line of JSON. The reasoning and the
// timings go to stderr. Ctrl-C ends it early.
Reply stream_reply(Engine& engine, CompletionJob job);

}  // namespace sloop::cli
