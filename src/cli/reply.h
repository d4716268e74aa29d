#pragma once

#include <string>

#include "chat/chat_format.h"
#include "engine/engine.h"

namespace sloop::cli {

struct Reply {
  std::string reasoning;
  std::string answer;
  bool interrupted = false;
};

struct ReplySettings {
  SamplingSettings sampling;
  int max_tokens = 0;
};

// Streams the answer to stdout, and the reasoning and the timings to stderr. Ctrl-C ends it early.
Reply stream_reply(Engine& engine, const ChatFormat& format, const Prompt& prompt,
                   const ReplySettings& settings);

}  // namespace sloop::cli
