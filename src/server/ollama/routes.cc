#include "server/ollama/routes.h"

#include <fmt/format.h>
#include <openssl/sha.h>

#include <array>
#include <ctime>
#include <utility>

#include "server/ollama/replies.h"
#include "server/ollama/requests.h"
#include "server/served_model.h"

namespace sloop::server::ollama {
namespace {

// Not Sloop's version: clients choose features by the release of Ollama whose protocol they meet.
constexpr std::string_view kProtocolVersion = "0.13.0";
// Ollama, too, shows "for ever" as a date centuries ahead.
constexpr std::time_t kForEver = std::time_t{200} * 365 * 24 * 60 * 60;

std::string tagged_name(const ModelCard& card) {
  return card.name.find(':') == std::string::npos ? card.name + ":latest" : card.name;
}

// It tells models apart. It is not that of the weights, which would take minutes.
std::string digest(const ModelCard& card) {
  const std::string identity =
      fmt::format("{} {} {} {}", card.name, card.family, card.precision, card.parameters);
  std::array<unsigned char, SHA256_DIGEST_LENGTH> bytes{};
  SHA256(reinterpret_cast<const unsigned char*>(identity.data()), identity.size(), bytes.data());
  return fmt::format("{:02x}", fmt::join(bytes, ""));
}

Json details(const ModelCard& card) {
  const double millions = static_cast<double>(card.parameters) / 1e6;
  return object({{"parent_model", ""},
                 {"format", "sloop"},
                 {"family", card.family},
                 {"families", list({card.family})},
                 {"parameter_size", millions < 1000 ? fmt::format("{:.0f}M", millions)
                                                    : fmt::format("{:.1f}B", millions / 1000)},
                 {"quantization_level", card.precision}});
}

Json summary(const ModelCard& card, size_t bytes) {
  return object({{"name", tagged_name(card)},
                 {"model", tagged_name(card)},
                 {"size", bytes},
                 {"digest", digest(card)},
                 {"details", details(card)}});
}

void answer(const Call& call, Endpoint endpoint) {
  const Field& body = call.body.own;
  const std::optional<double> seconds = read_keep_alive(body["keep_alive"]);
  const std::string name = body["model"].text().value_or(tagged_name(call.model.card));
  if (seconds) {
    const bool is_for_ever = *seconds < 0 || *seconds > kForEver;
    call.model.wanted_until = is_for_ever ? 0 : std::time(nullptr) + static_cast<int64_t>(*seconds);
  }
  if (is_empty(endpoint, body)) {
    return call.answer(empty_reply(endpoint, name, seconds == 0 ? "unload" : "load"));
  }

  Translation translation = read_request(endpoint, call.body, call.model.traits);
  Delivery delivery = call.delivery(body["stream"].flag().value_or(call.responder->can_stream()));
  delivery.model = name;
  auto writer = make_writer(std::move(delivery), endpoint, translation.request);
  call.model.submit(std::move(translation), std::move(writer));
}

}  // namespace

void chat(const Call& call) {
  answer(call, Endpoint::chat);
}

void generate(const Call& call) {
  answer(call, Endpoint::generate);
}

void show_model(const Call& call) {
  const ServedModel& model = call.model;
  const Abilities abilities = model.service.abilities();
  Json capabilities = list({"completion"});
  if (abilities.tools) {
    capabilities.push("tools");
  }
  if (abilities.thinking) {
    capabilities.push("thinking");
  }
  const int context = model.service.context_tokens();
  const Json info = object({{"general.architecture", model.card.family},
                            {"general.basename", model.card.name},
                            {"general.parameter_count", model.card.parameters},
                            {model.card.family + ".context_length", context}});
  call.answer(object({{"modified_at", timestamp(model.loaded_at)},
                      {"modelfile", ""},
                      {"template", ""},
                      {"parameters", fmt::format("num_ctx {}", context)},
                      {"details", details(model.card)},
                      {"model_info", info},
                      {"capabilities", capabilities}}));
}

Response list_models(const Request& /*head*/, const ServedModel& model) {
  Json entry = summary(model.card, model.service.engine().plan().weight_bytes);
  entry.add("modified_at", timestamp(model.loaded_at));
  return {.body = object({{"models", list({entry})}}).text()};
}

Response list_loaded_models(const Request& /*head*/, const ServedModel& model) {
  const size_t bytes = model.service.engine().plan().total_bytes();
  const std::time_t until = model.wanted_until;
  Json entry = summary(model.card, bytes);
  entry.add("expires_at", timestamp(until != 0 ? until : model.loaded_at + kForEver))
      .add("size_vram", model.card.on_gpu ? bytes : 0)
      .add("context_length", model.service.context_tokens());
  return {.body = object({{"models", list({entry})}}).text()};
}

Response report_version(const Request& /*head*/, const ServedModel& /*model*/) {
  return {.body = object({{"version", kProtocolVersion}}).text()};
}

}  // namespace sloop::server::ollama
