// Qwen2.5 and Qwen3, and any model whose template knows no tools:
//   <tool_call>\n{"name": "f", "arguments": {"k": "v"}}\n</tool_call>

#include "chat/calls/json_reader.h"

namespace sloop {
namespace {

// Many models were tuned on this very prompt.
constexpr ToolWording kQwenWording = {
    .before_definitions =
        "\n\n# Tools\n\nYou may call one or more functions to assist with the user query.\n\n"
        "You are provided with function signatures within <tools></tools> XML tags:\n<tools>\n",
    .between_definitions = "\n",
    .after_definitions =
        "\n</tools>\n\nFor each function call, return a json object with function name and "
        "arguments within <tool_call></tool_call> XML tags:\n<tool_call>\n"
        "{\"name\": <function-name>, \"arguments\": <args-json-object>}\n</tool_call>",
    .before_result = "<tool_response>\n",
    .after_result = "\n</tool_response>"};

}  // namespace

constinit const CallMarkup kQwenJsonCalls = {
    .evidence = "<tool_call>\n{\"name\": \"f\", \"arguments\": {",
    .frame = {.opening = "<tool_call>",
              .lead = "\n",
              .before_name = R"({"name": ")",
              .before_arguments = R"(", "arguments": )",
              .after_arguments = "}",
              .separator = "\n</tool_call>\n<tool_call>\n",
              .tail = "\n</tool_call>"},
    .make_reader = [](const ToolSet&) { return make_json_reader("</tool_call>"); },
    .wording = &kQwenWording};

}  // namespace sloop
