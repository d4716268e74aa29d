// Qwen3.5 and later, Qwen3-Coder and Nemotron 3:
//   <tool_call>\n<function=f>\n<parameter=k>\nv\n</parameter>\n</function>\n</tool_call>

#include "chat/calls/tag_reader.h"

namespace sloop {
namespace {

constexpr CallTags kQwenTags = {.open_function = "<function=",
                                .after_name = ">",
                                .open_parameter = "<parameter=",
                                .close_parameter = "</parameter>",
                                .close_function = "</function>",
                                .close_block = "</tool_call>",
                                .padding = "\n"};

}  // namespace

constinit const CallMarkup kQwenTagCalls = {
    .evidence = "<tool_call>\n<function=f>\n<parameter=k>",
    .frame = {.opening = "<tool_call>",
              .lead = "\n",
              .before_name = "<function=",
              .before_arguments = ">\n",
              .after_arguments = "</function>",
              .separator = "\n</tool_call>\n<tool_call>\n",
              .tail = "\n</tool_call>"},
    .make_reader = [](const ToolSet& tools) { return make_tag_reader(kQwenTags, tools); },
    .notation = {.arguments = {.before_key = "<parameter=",
                               .after_key = ">\n",
                               .after_value = "\n</parameter>\n"},
                 .parameter_string = {.forbidden = "</parameter>"},
                 .object = kJsonObject,
                 .string = kJsonString}};

}  // namespace sloop
