#include "probe/client.h"

#include "base/ascii.h"
#include "base/json_file.h"
#include "base/printable.h"
#include "probe/question.h"

namespace sloop::probe {

Client::Client(const Options& options, std::vector<std::string>& notes)
    : connection_(base_address(options.url), options.api_key, options.timeout_seconds) {
  find_model(options.model);
  common_fields_ = {{"model", model_},
                    {"temperature", 0},
                    {"stream", true},
                    {"stream_options", {{"include_usage", true}}},
                    {"chat_template_kwargs", {{"enable_thinking", options.thinks}}}};
  greet(notes);
}

Json Client::list_models() {
  std::string body;
  connection_.send("/models", "", [&](std::string_view bytes) { body += bytes; });
  Json models =
      trim(body).starts_with('{') ? member(parse_json(body, "the list of models"), "data") : Json();
  if (!models.is_array()) {
    fail("this is not OpenAI's list of models: {}", printable(trim(body)));
  }
  return models;
}

void Client::find_model(const std::optional<std::string>& name) {
  Json models;
  try {
    models = list_models();
  } catch (const Unreachable&) {
    throw;
  } catch (const Error&) {
    if (!name) {  // With a name, the list is needed only for the context's length.
      throw;
    }
  }
  for (const Json& entry : models) {
    const Json& id = member(entry, "id");
    if (id.is_string() && (!name || id == *name)) {
      model_ = id.get<std::string>();
      const Json& length = member(entry, "max_model_len");
      context_tokens_ = count_in(length.is_null() ? member(entry, "context_length") : length);
      return;
    }
  }
  if (!name) {
    fail("the server lists no model; name one with --model");
  }
  model_ = *name;
}

void Client::greet(std::vector<std::string>& notes) {
  const auto say_hello = [this] { ask(request_of("Hello."), 4); };
  // A strict server refuses fields that it does not know.
  for (const char* field : {"chat_template_kwargs", "stream_options"}) {
    try {
      say_hello();
      return;
    } catch (const Refusal& refusal) {
      if (refusal.status != 400 && refusal.status != 422) {
        throw;
      }
      common_fields_.erase(field);
      notes.push_back(
          fmt::format("{} is left out, as the server refused a request with it", field));
    }
  }
  say_hello();
}

Answer Client::ask(Json request, int max_tokens) {
  request.update(common_fields_);
  request["max_tokens"] = max_tokens;
  const std::string body = request.dump(-1, ' ', false, Json::error_handler_t::replace);
  AnswerReader reader;
  connection_.send("/chat/completions", body, [&](std::string_view bytes) { reader.add(bytes); });
  return reader.finish();
}

}  // namespace sloop::probe
