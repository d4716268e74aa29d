#include "engine/memory_plan.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/memory_limit.h"
#include "base/size_text.h"
#include "engine/cache_sizes.h"
#include "engine/fit_advice.h"
#include "engine/media_runner.h"
#include "engine/memory_estimate.h"
#include "engine/sampler.h"
#include "engine/speculation/draft_runner.h"
#include "engine/step_buffer.h"

namespace sloop {
namespace {

// A default context is cut down to fit, but not below this.
constexpr int kLeastDefaultContext = 512;
constexpr int kMaxSequences = 4096;
constexpr int kMaxPromptRows = 1 << 16;
constexpr int kGpuSpeculativeRows = 128;
constexpr int kCpuSpeculativeRows = 32;

// For serving.
constexpr int kCpuActiveRequests = 32;
constexpr size_t kMostCpuSpareBytes = size_t{4} << 30;
// One conversation needs the end of its prompt and the end of its reply.
constexpr int kLeastSnapshots = 2;
constexpr int kMostSnapshots = 256;
// The default pool has room for this many cached tokens, even if the requests could not use it.
constexpr int kDefaultCachedTokens = 1 << 18;

void check_options(const Model& model, const EngineOptions& options) {
  if (options.context_tokens < 0 || options.context_tokens > model.info().context_tokens) {
    fail("a context of {} tokens is outside this model's limit of {}", options.context_tokens,
         model.info().context_tokens);
  }
  if (options.sequences < 1 || options.sequences > kMaxSequences) {
    fail("{} sequences at once is outside the range of 1 to {}", options.sequences, kMaxSequences);
  }
  if (options.prompt_rows < 1 || options.prompt_rows > kMaxPromptRows) {
    fail("{} prompt rows in a step is outside the range of 1 to {}", options.prompt_rows,
         kMaxPromptRows);
  }
  const SpeculationMode mode = options.speculation.mode;
  if ((mode == SpeculationMode::mtp || mode == SpeculationMode::dflash) && !model.info().drafter) {
    fail("the model was opened without the drafter that is asked for");
  }
}

void choose_speculative_rows(const Model& model, SpeculationOptions& speculation) {
  if (speculation.rows == 0) {
    speculation.rows = model.backend().info().is_cpu() ? kCpuSpeculativeRows : kGpuSpeculativeRows;
  }
}

EngineOptions fill_defaults(const Model& model, EngineOptions options) {
  if (options.kv_pages <= 0) {
    options.kv_pages = options.sequences * divide_up(options.context_tokens, kPageTokens);
  }
  options.prompt_rows =
      std::min(divide_up(options.prompt_rows, kPageTokens), options.kv_pages) * kPageTokens;
  if (model.info().resident_experts > 0) {
    options.graph_mode = GraphMode::off;  // Every layer waits for its choices.
  }
  int& verified_rows = options.speculation.rows;
  verified_rows = options.speculation.mode == SpeculationMode::off
                      ? 0
                      : std::min(verified_rows, options.sequences * kMaxGeneratedSegmentRows);
  // A prompt that is scored goes through in whole pages.
  options.outputs = std::max(
      {options.outputs, options.sequences, verified_rows, options.logprobs ? kPageTokens : 0});
  if (options.usable_vocabulary <= 0 || options.usable_vocabulary > model.info().vocabulary) {
    options.usable_vocabulary = model.info().vocabulary;
  }
  return options;
}

// What a slot holds: recurrent state, and the windows of sliding layers.
size_t slot_bytes(const Model& model, const EngineOptions& options) {
  return kind_unit_bytes(model, CacheKind::state, options.kv_format) +
         kind_unit_bytes(model, CacheKind::ring, options.kv_format) *
             ring_shape(model, options).ring_pages();
}

MemoryPlan measure(const Model& model, const EngineOptions& options, size_t available_bytes) {
  const WindowRings::Shape rings = ring_shape(model, options);
  MemoryPlan plan{
      .options = options,
      .weight_bytes = model.info().weight_bytes,
      .kv_bytes = options.kv_pages * kind_unit_bytes(model, CacheKind::paged, options.kv_format) +
                  rings.spare_pages() * kind_unit_bytes(model, CacheKind::ring, options.kv_format),
      .state_bytes = options.slots() * slot_bytes(model, options),
      .available_bytes = available_bytes};
  const BatchLimits limits = plan.limits();
  const size_t page_table_bytes =
      sizeof(int32_t) * options.slots() * divide_up(options.context_tokens, kPageTokens);
  plan.activation_bytes = model.activation_bytes(limits) + StepBuffer::bytes(limits) +
                          Sampler::bytes(model, options) + DraftRunner::bytes(options) +
                          page_table_bytes + sizeof(int32_t) * rings.table_entries();
  plan.scratch_bytes = model.backend().scratch_bytes(model.workload(limits, options.kv_format));
  if (const Tower* tower = model.tower()) {
    plan.tower_bytes = MediaRunner::bytes(model.backend(), tower->info(), limits);
  }
  return plan;
}

// Grows one option after another, each as far as some number of bytes allows.
class Planner {
 public:
  // With `shared`, the pool starts at one context for all sequences, not one for each. Fails if
  // not even the least context fits.
  Planner(const Model& model, const EngineOptions& options, bool shared,
          size_t host_cache_bytes = 0, size_t other_bytes = 0)
      : model_(model),
        options_(options),
        shared_(shared),
        available_(usable_bytes(model.backend().info(), host_cache_bytes)) {
    check_options(model, options);
    available_ -= std::min(available_, other_bytes);
    choose_speculative_rows(model, options_.speculation);
    if (options_.context_tokens == 0) {
      options_.context_tokens = std::min(model.info().context_tokens, kLeastDefaultContext);
    }
    if (const MemoryPlan least = plan(); least.total_bytes() > available_) {
      const std::string others =
          other_bytes == 0 ? ""
                           : fmt::format(" beside {} of other models", describe_size(other_bytes));
      const PlanFor least_plan = [this](const EngineOptions& other) { return plan_for(other); };
      fail("the model does not fit {}{}: it needs {}{}",
           describe_room(model.backend().info(), available_), others, least.describe(),
           advise_settings(model, options_, least_plan, available_, shared));
    }
  }

  [[nodiscard]] size_t available_bytes() const { return available_; }

  [[nodiscard]] MemoryPlan plan() const { return plan_for(options_); }

  void grow(int EngineOptions::* option, int most, size_t total_bytes) {
    int fitting = options_.*option;
    while (fitting < most) {
      options_.*option = most - (most - fitting) / 2;
      if (plan().total_bytes() <= std::min(total_bytes, available_)) {
        fitting = options_.*option;
      } else {
        most = options_.*option - 1;
      }
    }
    options_.*option = fitting;
  }

 private:
  [[nodiscard]] MemoryPlan plan_for(EngineOptions options) const {
    if (shared_) {
      options.kv_pages = std::max(options.kv_pages, divide_up(options.context_tokens, kPageTokens));
    }
    return measure(model_, fill_defaults(model_, options), available_);
  }

  const Model& model_;
  EngineOptions options_;
  bool shared_;
  size_t available_;
};

// How many things of `each` bytes fit in `bytes`, up to `most`.
int count_within(size_t bytes, size_t each, int most) {
  return each == 0 ? 0 : static_cast<int>(std::min<size_t>(bytes / each, most));
}

}  // namespace

// Some is left for what no plan lists: staging while loading, recordings, and rounding.
size_t usable_bytes(const DeviceInfo& device, size_t host_cache_bytes) {
  constexpr size_t kMostHeadroom = size_t{1} << 30;
  const size_t promised = device.shares_host_memory ? host_cache_bytes : 0;
  const size_t free = device.free_bytes - std::min(promised, device.free_bytes);
  const size_t allowed = room_for_plans();
  return std::min(free - std::min(kMostHeadroom, free / 16),
                  allowed - std::min(host_cache_bytes, allowed));
}

BatchLimits MemoryPlan::limits() const {
  return {.prompt_rows = options.prompt_rows,
          .generated_rows = options.outputs,
          .sequences = options.sequences,
          .outputs = options.outputs,
          .context_tokens = options.context_tokens,
          .tentative_rows = options.speculation.rows};
}

size_t MemoryPlan::total_bytes() const {
  return weight_bytes + kv_bytes + state_bytes + activation_bytes + scratch_bytes + tower_bytes;
}

std::string MemoryPlan::describe() const {
  const std::string state =
      state_bytes == 0 ? "" : fmt::format(", state {}", describe_size(state_bytes));
  const std::string tower =
      tower_bytes == 0 ? "" : fmt::format(", tower {}", describe_size(tower_bytes));
  std::string purpose = fmt::format(
      "{} of {} tokens",
      options.sequences == 1 ? "a context" : fmt::format("{} contexts", options.sequences),
      options.context_tokens);
  if (options.kv_pages != options.sequences * divide_up(options.context_tokens, kPageTokens)) {
    purpose += fmt::format(" in a pool of {} tokens", int64_t{options.kv_pages} * kPageTokens);
  }
  if (options.snapshots > 0 && state_bytes > 0) {
    purpose += fmt::format(", and {} cached states", options.snapshots);
  }
  return fmt::format("{} (weights {}, KV {}{}, activations {}, scratch {}{}) for {}",
                     describe_size(total_bytes()), describe_size(weight_bytes),
                     describe_size(kv_bytes), state, describe_size(activation_bytes),
                     describe_size(scratch_bytes), tower, purpose);
}

MemoryPlan plan_memory(const Model& model, const EngineOptions& options) {
  Planner planner(model, options, /*shared=*/false);
  if (options.context_tokens == 0) {
    planner.grow(&EngineOptions::context_tokens, model.info().context_tokens,
                 planner.available_bytes());
  }
  return planner.plan();
}

MemoryPlan estimate_memory(const Model& model, EngineOptions options) {
  check_options(model, options);
  choose_speculative_rows(model, options.speculation);
  return measure(model, fill_defaults(model, options), usable_bytes(model.backend().info()));
}

MemoryPlan plan_serving(const Model& model, EngineOptions options, const ServingOptions& serving,
                        size_t other_bytes) {
  if (serving.active_requests < 0 || serving.active_requests > kMaxActiveRequests) {
    fail("{} active requests is outside the range of 1 to {}", serving.active_requests,
         kMaxActiveRequests);
  }
  const std::optional<size_t> cache_bytes = serving.prefix_cache_bytes;
  const size_t state_bytes = slot_bytes(model, options);
  const bool saves_states = state_bytes > 0 && cache_bytes != 0U;
  options.sequences = std::max(serving.active_requests, 1);
  options.snapshots = saves_states ? kLeastSnapshots : 0;
  options.kv_pages = 0;
  options.logprobs = true;
  Planner planner(model, options, /*shared=*/true, serving.host_cache_bytes, other_bytes);
  const auto used = [&] { return planner.plan().total_bytes(); };

  // A card's memory is the engine's alone. The host's has other users, and so has a limit.
  const DeviceInfo device = model.backend().info();
  const bool on_cpu = device.is_cpu();
  const size_t least = used();
  const size_t room =
      (planner.available_bytes() - least) / (device.shares_host_memory || memory_limit() ? 2 : 1);
  const size_t spare = on_cpu ? std::min(room, kMostCpuSpareBytes + cache_bytes.value_or(0)) : room;

  // Up to a third goes to more requests, a sixth to cached states, and the rest to pages.
  if (serving.active_requests == 0) {
    planner.grow(&EngineOptions::sequences, on_cpu ? kCpuActiveRequests : kMaxActiveRequests,
                 least + spare / 3);
  }
  if (saves_states) {
    const int most =
        cache_bytes ? count_within(*cache_bytes / 2, state_bytes, kMostSnapshots) : kMostSnapshots;
    planner.grow(&EngineOptions::snapshots, most, used() + spare / (cache_bytes ? 3 : 6));
  }
  if (options.context_tokens == 0) {
    planner.grow(&EngineOptions::context_tokens, model.info().context_tokens, least + room);
  }
  options = planner.plan().options;
  int pages = options.sequences * divide_up(options.context_tokens, kPageTokens);
  if (cache_bytes) {
    const size_t page_bytes = kind_unit_bytes(model, CacheKind::paged, options.kv_format);
    pages += count_within(*cache_bytes, page_bytes, 1 << 20);
  } else {
    pages = std::max(pages, kDefaultCachedTokens / kPageTokens);
  }
  planner.grow(&EngineOptions::kv_pages, pages, least + spare);
  return planner.plan();
}

}  // namespace sloop
