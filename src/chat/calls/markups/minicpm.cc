// MiniCPM5: <function name="f"><param name="k">v</param></function>, with CDATA around a value
// that holds '<', '&' or a line break.

#include "chat/calls/tag_reader.h"

namespace sloop {
namespace {

constexpr CallTags kMiniCpmTags = {.after_name = "\">",
                                   .open_parameter = "<param name=\"",
                                   .close_parameter = "</param>",
                                   .close_function = "</function>",
                                   .open_verbatim = "<![CDATA[",
                                   .close_verbatim = "]]>"};

}  // namespace

constinit const CallMarkup kMiniCpmCalls = {
    .evidence = R"(<function name="f"><param name="k">)",
    .frame = {.opening = "<function name=\"",
              .before_arguments = "\">",
              .after_arguments = "</function>",
              .separator = "\n<function name=\""},
    .make_reader = [](const ToolSet& tools) { return make_tag_reader(kMiniCpmTags, tools); },
    .notation = {.arguments = {.before_key = "<param name=\"",
                               .after_key = "\">",
                               .after_value = "</param>"},
                 .parameter_string = {.open = kMiniCpmTags.open_verbatim,
                                      .close = kMiniCpmTags.close_verbatim,
                                      .forbidden = kMiniCpmTags.close_verbatim,
                                      .needs_quotes = "<&\n"},
                 .object = kJsonObject,
                 .string = kJsonString}};

}  // namespace sloop
