#include "server/responses/requests.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "server/openai/requests.h"
#include "server/responses/items.h"

namespace sloop::server::responses {
namespace {

const std::vector<Unsupported> kUnsupported = {
    {"background", {"false"}},
    {"moderation", {}},
    {"prompt", {}},
};

void refuse_stored_state(const Field& body) {
  for (const Field& field : {body["previous_response_id"], body["conversation"]}) {
    if (field) {
      field.refuse(R"(is not supported, since nothing is stored; send the history as "input")");
    }
  }
}

// Empty for a hosted tool.
std::optional<ToolIdentity> identify(const Field& tool, const std::string& space) {
  const std::string type = tool["type"].text().value_or("function");
  if (type == "tool_search" && tool["execution"].text() == "client") {
    return ToolIdentity{.name = type, .kind = ToolIdentity::Kind::search};
  }
  if (type != "function" && type != "custom") {
    return std::nullopt;
  }
  return ToolIdentity{
      tool["name"].required_text(), space,
      type == "custom" ? ToolIdentity::Kind::freeform : ToolIdentity::Kind::function};
}

// `preface` goes before the tool's own description.
void add_tool(const Field& tool, const std::string& space, std::string preface, Toolbox& tools) {
  const std::optional<ToolIdentity> identity = identify(tool, space);
  if (!identity) {
    return tools.leave_out(tool);
  }
  ToolDescription described = {
      .identity = *identity,
      .description = std::move(preface.append(tool["description"].text().value_or("")))};
  if (identity->kind != ToolIdentity::Kind::freeform) {
    described.parameters = tool["parameters"];
    described.strict = tool["strict"].flag().value_or(false);
  } else if (const Field format = tool["format"]; format["type"].text() == "grammar") {
    described.description +=
        fmt::format("\n\nThe input must follow this {} grammar:\n{}",
                    format["syntax"].required_text(), format["definition"].required_text());
  }
  tools.add(tool, described);
}

void add_tools(const Field& field, Toolbox& tools) {
  for (const Field& tool : field.items()) {
    if (tool["type"].text() != "namespace") {
      add_tool(tool, "", "", tools);
      continue;
    }
    // What is said of a namespace is said once, with its first tool.
    const std::string space = tool["name"].required_text();
    std::string preface = tool["description"].text().value_or("");
    preface += preface.empty() ? "" : "\n\n";
    for (const Field& member : tool["tools"].items()) {
      add_tool(member, space, std::exchange(preface, {}), tools);
    }
  }
}

// Some items of the input bring tools or change a setting.
void read_settings_among(const Field& items, Translation& translation) {
  for (const Field& item : items.is_list() ? items.items() : std::vector<Field>()) {
    const std::optional<std::string> type = item["type"].text();
    if (type == "additional_tools" || type == "tool_search_output") {
      add_tools(item["tools"], translation.tools);
    } else if (type == "configuration_update") {
      read_effort(item["reasoning"]["effort"], translation.chat());
    }
  }
}

}  // namespace

Translation read_request(const Body& body, const ModelTraits& model) {
  const Field& own = body.own;
  refuse_unsupported({.own = own}, kUnsupported);
  refuse_stored_state(own);
  Translation translation = {.request = read_generation(body, model)};
  std::optional<int>& logprobs = translation.request.logprobs = read_logprobs({.own = own});
  if (includes(own, "message.output_text.logprobs")) {
    logprobs = logprobs.value_or(0);
  }

  ChatInput& input = translation.chat();
  input.conversation.messages = read_messages(own);
  read_template_options(body, input);
  add_tools(own["tools"], translation.tools);
  read_settings_among(own["input"], translation);
  input.conversation.tools = translation.tools.definitions();
  input.tool_choice = openai::read_tool_choice({.own = own}, translation.tools);
  openai::read_output_format(own["text"]["format"], translation);
  return translation;
}

bool includes(const Field& request, std::string_view extra) {
  return std::ranges::any_of(request["include"].items(),
                             [&](const Field& item) { return item.text() == extra; });
}

}  // namespace sloop::server::responses
