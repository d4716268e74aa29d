#include "server/anthropic/requests.h"

#include "server/anthropic/messages.h"
#include "server/history.h"

namespace sloop::server::anthropic {
namespace {

const std::vector<Unsupported> kUnsupported = {
    {"compaction", {}},      {"container", {}},
    {"mcp_servers", {"[]"}}, {"resumption", {R"({"type": "disabled"})"}},
    {"thread", {}},
};

void add_tool(const Field& tool, Toolbox& tools) {
  if (!tool["input_schema"] && tool["type"].text().value_or("custom") != "custom") {
    return tools.leave_out(tool);
  }
  std::string description = tool["description"].text().value_or("");
  for (const Field& example : tool["input_examples"].items()) {
    description.append("\nExample input: ").append(example.json());
  }
  tools.add(tool, {.identity = {.name = tool["name"].required_text()},
                   .description = description,
                   .parameters = tool["input_schema"],
                   .strict = tool["strict"].flag().value_or(false)});
}

ToolChoice read_tool_choice(const Field& field, const Toolbox& tools) {
  const std::string type =
      field ? *field["type"].required().one_of({"auto", "any", "tool", "none"}) : "auto";
  ToolChoice choice = {.parallel = !field["disable_parallel_tool_use"].flag().value_or(false)};
  if (type != "auto") {
    choice.mode = type == "none" ? ToolChoice::Mode::none : ToolChoice::Mode::required;
  }
  if (type == "tool") {
    choice.allowed = {tools.offered_name(field["name"])};
  }
  tools.check(choice, field);
  return choice;
}

// Here a model thinks only when asked to, and an effort does not ask.
void read_thinking(const Body& body, ChatInput& input) {
  input.conversation.thinking = Thinking::off;
  read_template_options(body, input);
  const Thinking thinking = input.conversation.thinking;
  read_effort(body.own["output_config"]["effort"], input);
  for (const Field& message : body.own["messages"].items()) {
    read_effort(message["output_config"]["effort"], input);
  }
  input.conversation.thinking = thinking;
}

}  // namespace

Translation read_request(const Body& body, const ModelTraits& model) {
  const Field& own = body.own;
  refuse_unsupported({.own = own}, kUnsupported);
  Translation translation = {.request = read_generation(body, model)};
  ChatInput& input = translation.chat();
  input.conversation.messages = read_messages(own);
  continue_last_reply(input.conversation);
  read_thinking(body, input);

  for (const Field& tool : own["tools"].items()) {
    add_tool(tool, translation.tools);
  }
  input.conversation.tools = translation.tools.definitions();
  input.tool_choice = read_tool_choice(own["tool_choice"], translation.tools);

  // The first is the older spelling.
  for (const Field& format : {own["output_format"], own["output_config"]["format"]}) {
    if (format && format["type"].required().one_of({"json_schema"})) {
      require_json(format["schema"].required(), translation);
    }
  }
  return translation;
}

}  // namespace sloop::server::anthropic
