#include "engine/memory_plan.h"

#include <algorithm>

#include "base/error.h"
#include "engine/step_buffer.h"

namespace sloop {
namespace {

// A default context is cut down to fit, but not below this.
constexpr int kLeastDefaultContext = 512;
constexpr int kMaxSequences = 4096;
constexpr int kMaxPromptRows = 1 << 16;

std::string describe_bytes(size_t bytes) {
  const auto amount = static_cast<double>(bytes);
  return amount < 1e9 ? fmt::format("{:.0f} MB", amount / 1e6)
                      : fmt::format("{:.1f} GB", amount / 1e9);
}

// Some is left for what no plan lists: staging while loading, recordings, and rounding.
size_t usable_bytes(const Backend& backend) {
  constexpr size_t kMostHeadroom = size_t{1} << 30;
  const size_t free = backend.info().free_bytes;
  return free - std::min(kMostHeadroom, free / 16);
}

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
}

EngineOptions fill_defaults(const Model& model, EngineOptions options, int context_tokens) {
  options.context_tokens = context_tokens;
  if (options.kv_pages <= 0) {
    options.kv_pages = options.sequences * divide_up(context_tokens, kPageTokens);
  }
  options.prompt_rows =
      std::min(divide_up(options.prompt_rows, kPageTokens), options.kv_pages) * kPageTokens;
  options.outputs = std::max(options.outputs, options.sequences);
  if (options.usable_vocabulary <= 0 || options.usable_vocabulary > model.info().vocabulary) {
    options.usable_vocabulary = model.info().vocabulary;
  }
  return options;
}

MemoryPlan measure(const Model& model, const EngineOptions& options, size_t available_bytes) {
  const Backend& backend = model.backend();
  MemoryPlan plan{.options = options,
                  .weight_bytes = model.info().weight_bytes,
                  .available_bytes = available_bytes};
  for (const CacheGeometry& cache : model.info().caches) {
    (std::holds_alternative<DeltaGeometry>(cache) ? plan.state_bytes : plan.kv_bytes) +=
        cache_bytes(backend, cache, options);
  }

  const BatchLimits limits = plan.limits();
  // A page table and token counts for each sequence, and the sampled tokens.
  const size_t per_sequence =
      divide_up(options.context_tokens, kPageTokens) + options.usable_vocabulary;
  const size_t table_bytes = (options.sequences * per_sequence + options.outputs) * sizeof(int32_t);
  plan.activation_bytes = model.activation_bytes(limits) + StepBuffer::bytes(limits) + table_bytes;
  plan.scratch_bytes = backend.scratch_bytes(model.workload(limits));
  return plan;
}

}  // namespace

BatchLimits MemoryPlan::limits() const {
  return {.prompt_rows = options.prompt_rows,
          .generated_rows = options.outputs,
          .sequences = options.sequences,
          .outputs = options.outputs,
          .context_tokens = options.context_tokens};
}

size_t MemoryPlan::total_bytes() const {
  return weight_bytes + kv_bytes + state_bytes + activation_bytes + scratch_bytes;
}

std::string MemoryPlan::describe() const {
  const std::string state =
      state_bytes == 0 ? "" : fmt::format(", state {}", describe_bytes(state_bytes));
  const std::string contexts =
      options.sequences == 1 ? "a context" : fmt::format("{} contexts", options.sequences);
  return fmt::format("{} (weights {}, KV {}{}, activations {}, scratch {}) for {} of {} tokens",
                     describe_bytes(total_bytes()), describe_bytes(weight_bytes),
                     describe_bytes(kv_bytes), state, describe_bytes(activation_bytes),
                     describe_bytes(scratch_bytes), contexts, options.context_tokens);
}

MemoryPlan plan_memory(const Model& model, const EngineOptions& options) {
  check_options(model, options);
  const size_t available = usable_bytes(model.backend());
  const auto plan_for = [&](int context_tokens) {
    return measure(model, fill_defaults(model, options, context_tokens), available);
  };

  const bool chosen = options.context_tokens > 0;
  int most = chosen ? options.context_tokens : model.info().context_tokens;
  int fitting = chosen ? most : std::min(most, kLeastDefaultContext);
  if (const MemoryPlan least = plan_for(fitting); least.total_bytes() > available) {
    fail("the model does not fit the {} device, which has {} of memory available: it needs {}",
         model.backend().info().kind, describe_bytes(available), least.describe());
  }
  while (fitting < most) {
    const int middle = most - (most - fitting) / 2;
    if (plan_for(middle).total_bytes() <= available) {
      fitting = middle;
    } else {
      most = middle - 1;
    }
  }
  return plan_for(fitting);
}

size_t cache_bytes(const Backend& backend, const CacheGeometry& cache,
                   const EngineOptions& options) {
  if (const auto* attention = std::get_if<AttentionGeometry>(&cache)) {
    return options.kv_pages * backend.kv_page_bytes(*attention, options.kv_format);
  }
  return options.sequences * backend.delta_state_bytes(std::get<DeltaGeometry>(cache));
}

size_t step_cache_bytes(const Model& model, KvFormat kv_format, int cached_tokens) {
  const Backend& backend = model.backend();
  size_t bytes = 0;
  for (const CacheGeometry& cache : model.info().caches) {
    if (const auto* attention = std::get_if<AttentionGeometry>(&cache)) {
      const int held = cached_tokens + 1;
      const int seen = attention->window > 0 ? std::min(held, attention->window) : held;
      bytes += backend.kv_page_bytes(*attention, kv_format) * seen / kPageTokens;
    } else {
      bytes += 2 * backend.delta_state_bytes(std::get<DeltaGeometry>(cache));
    }
  }
  return bytes;
}

}  // namespace sloop
