// Llama 3.1 to 3.3: the whole answer is {"name": "f", "parameters": {"k": "v"}}.

#include "chat/calls/json_reader.h"

namespace sloop {

constinit const CallMarkup kLlamaCalls = {
    .evidence = R"({"name": "f", "parameters": {"k")",
    .frame = {.opening = "{",
              .before_name = R"("name": ")",
              .before_arguments = R"(", "parameters": )",
              .after_arguments = "}"},
    .only_at_start = true,
    // Nothing closes a call but the end of the turn.
    .make_reader = [](const ToolSet& tools) { return make_json_reader("<|eot_id|>", &tools); }};

}  // namespace sloop
