#include "cli/opened_model.h"

#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "hub/resolve.h"
#include "models/shapes.h"
#include "weights/checkpoint.h"
#include "weights/quantization_config.h"

namespace sloop {
namespace {

// Longer chunks are no faster on a CPU, and a prompt can be cancelled only between two.
constexpr int kCpuPromptRows = 256;

// Fails for an unknown architecture or method of quantising, or a model too large for the device,
// from the config alone.
void check_config(Backend& backend, const OpenOptions& options, const std::string& folder) {
  const Model outline(backend,
                      {.source = folder, .random_weights = true, .format = options.format});
  read_quantization_config(*outline.checkpoint());
  plan_memory(outline, {.context_tokens = std::min(kPageTokens, outline.info().context_tokens),
                        .prompt_rows = kPageTokens});
}

// Sets `chat_format` if it had to be read on the way.
std::string find_source(Backend& backend, const OpenOptions& options, TextUse text_use,
                        const hub::Settings& settings, const hub::Observer& observer,
                        std::optional<ChatFormat>& chat_format) {
  const std::string& name = options.model;
  std::error_code unreadable;
  if (std::filesystem::exists(name, unreadable)) {
    return name;
  }
  if (options.random_weights) {
    const bool is_shape = name.find('/') == std::string::npos;
    return is_shape ? name : hub::resolve(name, {}, settings, observer).string();
  }
  if (built_in_config(name)) {
    fail("{} is a built-in shape, which has no weights: add --random-weights", name);
  }
  const std::filesystem::path first_part = hub::resolve(name, {}, settings, observer);
  if (!is_directory(first_part)) {
    return first_part;  // A GGUF file, which is all one part.
  }
  // The weights may take an hour to come, so first see that they will be of use.
  check_config(backend, options, first_part);
  if (text_use == TextUse::chat) {
    chat_format = ChatFormat::load(hub::resolve(name, {.text = true}, settings, observer));
  }
  return hub::resolve(name, {.weights = true}, settings, observer);
}

}  // namespace

OpenedModel::OpenedModel(const OpenOptions& options, TextUse text_use,
                         const hub::Settings& hub_settings, const hub::Observer& observer)
    : options_(options), backend_(make_backend(options.backend)) {
  const std::string source =
      find_source(*backend_, options, text_use, hub_settings, observer, chat_format_);
  model_ = std::make_unique<Model>(*backend_, ModelOptions{.source = source,
                                                           .random_weights = options.random_weights,
                                                           .format = options.format});
  EngineOptions& engine = options_.engine;
  if (engine.prompt_rows == 0) {
    engine.prompt_rows =
        backend_->info().kind == "cpu" ? kCpuPromptRows : EngineOptions().prompt_rows;
  }
  if (text_use == TextUse::chat) {
    if (!chat_format_) {
      chat_format_ = options.random_weights ? ChatFormat::plain_bytes() : ChatFormat::load(source);
    }
    engine.usable_vocabulary =
        std::min(chat_format_->tokenizer().size(), model_->info().vocabulary);
  }
}

}  // namespace sloop
