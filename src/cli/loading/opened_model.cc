#include "cli/loading/opened_model.h"

#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "base/gguf_names.h"
#include "base/memory_limit.h"
#include "engine/measure/profiling_backend.h"
#include "hub/resolve.h"
#include "models/shapes.h"
#include "tasks/open.h"
#include "weights/checkpoint.h"
#include "weights/gguf/preview.h"
#include "weights/quantization_config.h"

namespace sloop {
namespace {

// About a megapixel. A tower's time grows with the square of the rows.
constexpr int kModestImageRows = 1024;

int usual_prompt_rows(const DeviceInfo& device, Precision precision) {
  // Longer chunks are no faster on a CPU, and a prompt can be cancelled only between two.
  if (device.is_cpu()) {
    return 256;
  }
  // These kernels unpack each matrix once for every chunk.
  const bool unpacks = precision == Precision::fp8 && device.kernel_set == "hopper";
  return EngineOptions().prompt_rows * (unpacks ? 2 : 1);
}

// Fails for an unknown architecture or method of quantising, or a model too large for the device,
// from the config alone.
void check_config(Backend& backend, const OpenOptions& options, const std::string& folder) {
  const Model outline(backend, {.source = folder,
                                .random_weights = true,
                                .format = options.format,
                                .expert_format = options.expert_format,
                                .resident_experts = options.resident_experts});
  read_quantization_config(*outline.checkpoint());
  if (options.will_run) {
    plan_memory(outline, {.context_tokens = std::min(kPageTokens, outline.info().context_tokens),
                          .prompt_rows = kPageTokens});
  }
}

// Some embedders and decision models would run as chat models, and write nonsense.
void check_task(const std::filesystem::path& path, const std::string& name, TextUse text_use) {
  if (text_use == TextUse::chat && is_directory(path) && is_checkpoint(path)) {
    require_task(*open_checkpoint(path), name, Task::chat);
  }
}

// Sets `chat_format` if it had to be read on the way.
std::string find_source(Backend& backend, const OpenOptions& options, TextUse text_use,
                        const hub::Settings& settings, const hub::Observer& observer,
                        std::optional<ChatFormat>& chat_format) {
  const std::string& name = options.model;
  std::error_code unreadable;
  if (std::filesystem::exists(name, unreadable)) {
    check_task(name, name, text_use);
    return name;
  }
  if (options.random_weights) {
    const bool is_shape = name.find('/') == std::string::npos;
    return is_shape ? name : hub::resolve(name, {}, settings, observer).string();
  }
  if (built_in_config(name)) {
    fail("{} is a built-in shape, which has no weights: add --random-weights", name);
  }
  // The weights may take an hour to come, so first see that they will be of use.
  const bool wants_projector = options.tower != TowerUse::off && options.projector.empty();
  const std::filesystem::path first_part =
      hub::resolve(name, {.projector = wants_projector}, settings,
                   with_preview(observer, /*with_tokenizer=*/text_use == TextUse::chat));
  if (!is_directory(first_part)) {
    return first_part;  // A GGUF file, which is all one part.
  }
  check_task(first_part, name, text_use);
  check_config(backend, options, first_part);
  if (text_use == TextUse::chat && !chat_format) {
    const std::filesystem::path with_text = hub::resolve(name, {.text = true}, settings, observer);
    check_task(with_text, name, text_use);
    chat_format = ChatFormat::load(with_text);
  }
  return hub::resolve(name, {.weights = true}, settings, observer);
}

std::string find_draft_source(const OpenOptions& options, const hub::Settings& settings,
                              const hub::Observer& observer) {
  const std::string& name = options.draft_model;
  std::error_code unreadable;
  if (name.empty() || std::filesystem::exists(name, unreadable) ||
      (options.random_weights && name.find('/') == std::string::npos)) {
    return name;
  }
  return hub::resolve(name, {.weights = !options.random_weights}, settings, observer);
}

// The checkpoint's own limit takes gigabytes, which a small board needs for the context.
void open_fitting_tower(Model& model, int context_tokens) {
  const DeviceInfo device = model.backend().info();
  model.open_tower(device.is_cpu() ? kModestImageRows : 0);
  while (const Tower* tower = model.tower()) {
    const TowerInfo info = tower->info();
    const bool is_too_large = info.working_bytes > usable_bytes(device) / 8 ||
                              (context_tokens > 0 && info.most_rows > context_tokens / 2);
    if (!is_too_large || info.most_rows <= kModestImageRows) {
      return;
    }
    model.open_tower(std::max(info.most_rows / 2, kModestImageRows));
  }
}

DrafterChoice choose_drafter(const OpenOptions& options) {
  const SpeculationMode mode = options.engine.speculation.mode;
  if (mode == SpeculationMode::automatic) {
    return DrafterChoice::automatic;
  }
  if (mode == SpeculationMode::dflash) {
    if (options.draft_model.empty()) {
      fail("--spec dflash needs --draft-model");
    }
    return DrafterChoice::dflash;
  }
  if (!options.draft_model.empty()) {
    fail("--draft-model needs --spec auto or --spec dflash");
  }
  return mode == SpeculationMode::mtp ? DrafterChoice::mtp : DrafterChoice::none;
}

}  // namespace

std::unique_ptr<Backend> open_backend(const OpenOptions& options) {
  if (options.profiled) {
    return std::make_unique<ProfilingBackend>(make_backend(options.backend));
  }
  return make_backend(options.backend);
}

hub::Observer with_preview(hub::Observer observer, bool with_tokenizer) {
  observer.preview = [with_tokenizer](const std::string& file, const std::filesystem::path& start) {
    if (!is_gguf_projector(file)) {
      gguf::preview(start, file, with_tokenizer);
    }
  };
  return observer;
}

OpenedModel::OpenedModel(const OpenOptions& options, TextUse text_use,
                         const hub::Settings& hub_settings, const hub::Observer& observer)
    : options_(options), backend_(open_backend(options)) {
  if (options.precision == Precision::int8 || !options.scales_file.empty()) {
    fail("--precision int8 and --calibration are for robot policies");
  }
  if (options.profiled && options.resident_experts > 0) {
    fail("profiling and tuning replay a step, which needs every expert to be resident");
  }
  const DrafterChoice drafter = choose_drafter(options);
  if (text_use == TextUse::chat && !options.tokenizer.empty()) {
    chat_format_ =
        ChatFormat::load(hub::resolve(options.tokenizer, {.text = true}, hub_settings, observer));
  }
  const std::string source =
      find_source(*backend_, options, text_use, hub_settings, observer, chat_format_);
  EngineOptions& engine = options_.engine;
  if (engine.prompt_rows == 0) {
    engine.prompt_rows = usual_prompt_rows(backend_->info(), options.precision);
  }
  const ModelOptions model_options{
      .source = source,
      .random_weights = options.random_weights,
      .random_mix = options.random_mix,
      .format = options.format,
      .expert_format = options.expert_format,
      .drafter = drafter,
      .draft_model = find_draft_source(options, hub_settings, observer),
      .fp8_prefill = options.precision == Precision::fp8,
      .resident_experts = options.resident_experts,
      .expert_folder = options.expert_folder,
      .projector = options.projector};
  if (drafter == DrafterChoice::automatic && options.draft_model.empty()) {
    open_with_any_drafter(model_options);
  } else {
    model_ = std::make_unique<Model>(*backend_, model_options);
  }
  open_tower();
  if (text_use == TextUse::chat) {
    if (!chat_format_) {
      chat_format_ = options.random_weights ? ChatFormat::plain_bytes() : ChatFormat::load(source);
    }
    engine.usable_vocabulary =
        std::min(chat_format_->tokenizer().size(), model_->info().vocabulary);
    chat_format_->accept_media({.tower = model_->tower(),
                                .why_no_tower = why_no_tower_,
                                .access = options.media_access,
                                .most_tokens = engine.context_tokens > 0
                                                   ? engine.context_tokens
                                                   : model_->info().context_tokens});
    release_free_heap();
  }
}

void OpenedModel::open_tower() {
  if (options_.tower == TowerUse::off) {
    why_no_tower_ = "--vision is off";
    return;
  }
  if (options_.tower == TowerUse::automatic && options_.random_weights) {
    why_no_tower_ = "random weights have a tower only with --vision on";
    return;
  }
  try {
    if (options_.most_image_tokens > 0) {
      model_->open_tower(options_.most_image_tokens);
    } else {
      open_fitting_tower(*model_, options_.engine.context_tokens);
    }
    if (model_->tower() != nullptr && options_.will_run) {
      plan_memory(*model_, options_.engine);
    }
  } catch (const Error& error) {
    if (options_.tower == TowerUse::on) {
      throw;
    }
    why_no_tower_ = fmt::format("the tower cannot be used: {}", error.what());
    model_->close_tower();
  }
  if (options_.tower == TowerUse::on && model_->tower() == nullptr) {
    fail("--vision is on, but {} has no tower that Sloop can run", options_.model);
  }
}

// An MTP head that nobody asked for must not keep a model from running. A fault of the model
// itself comes up again without it.
void OpenedModel::open_with_any_drafter(ModelOptions options) {
  try {
    model_ = std::make_unique<Model>(*backend_, options);
    if (!model_->info().drafter) {
      why_no_drafter_ = "the checkpoint has no MTP head";
    } else if (options_.will_run) {
      plan_memory(*model_, options_.engine);
    }
  } catch (const Error& error) {
    why_no_drafter_ = fmt::format("the MTP head cannot be used: {}", error.what());
    options.drafter = DrafterChoice::none;
    model_ = std::make_unique<Model>(*backend_, options);
  }
}

}  // namespace sloop
