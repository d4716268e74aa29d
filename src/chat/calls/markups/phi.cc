// Phi-4-mini: <|tool_call|>[{"name": "f", "arguments": {"k": "v"}}]<|/tool_call|>. Its template
// has a place for the definitions, and none for calls.

#include <array>

#include "chat/calls/json_reader.h"

namespace sloop {
namespace {

constexpr std::array<std::string_view, 2> kPhiTokens = {"<|tool_call|>", "<|/tool_call|>"};

constexpr ToolWording kPhiWording = {.before_definitions = "<|tool|>[",
                                     .between_definitions = ", ",
                                     .after_definitions = "]<|/tool|>",
                                     .bare_definitions = true};

}  // namespace

constinit const CallMarkup kPhiCalls = {
    .evidence = "<|/tool|>",
    .frame = {.opening = kPhiTokens[0],
              .lead = "[",
              .before_name = R"({"name": ")",
              .before_arguments = R"(", "arguments": )",
              .after_arguments = "}",
              .separator = ", ",
              .tail = "]<|/tool_call|>"},
    .special_tokens = kPhiTokens,
    .make_reader = [](const ToolSet&) { return make_json_reader(kPhiTokens[1]); },
    .wording = &kPhiWording};

}  // namespace sloop
