#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "engine/serving.h"
#include "engine/speculation/options.h"
#include "ops/batch.h"
#include "ops/kv_format.h"

namespace sloop {

class Model;
struct DeviceInfo;

enum class GraphMode : uint8_t {
  decode,  // Steps of generated rows are recorded once for each shape, then replayed.
  full,    // Prompt steps too.
  off,
};

struct EngineOptions {
  int context_tokens = 0;  // Of one sequence. 0: the model's own, or as much as fits.
  int sequences = 1;       // Open at one time.
  int snapshots = 0;       // Further slots, in which the prefix cache keeps recurrent states.
  int kv_pages = 0;        // Shared by the sequences. 0: a whole context for each.
  int prompt_rows = 4096;  // In one step; rounded up to whole pages.
  int outputs = 0;         // Rows of logits, and generated rows, in one step; at least `sequences`.
  // Only tokens below this are sampled, since a head may have rows that are no token. 0: all.
  int usable_vocabulary = 0;
  KvFormat kv_format = KvFormat::bf16;
  GraphMode graph_mode = GraphMode::decode;
  bool logprobs = false;  // They take a second copy of the logits.
  SpeculationOptions speculation;

  [[nodiscard]] int slots() const { return sequences + snapshots; }
};

// All the memory that a Runner will take, worked out before any is.
struct MemoryPlan {
  EngineOptions options;  // With every default filled in.
  size_t weight_bytes = 0;
  size_t kv_bytes = 0;
  size_t state_bytes = 0;       // Recurrent state.
  size_t activation_bytes = 0;  // With the logits, and the tables that describe a step.
  size_t scratch_bytes = 0;
  size_t tower_bytes = 0;  // All that images or sound take, with the weights.
  size_t available_bytes = 0;

  [[nodiscard]] BatchLimits limits() const;
  [[nodiscard]] size_t total_bytes() const;
  // One line, such as "18.1 GB (weights 15.0 GB, ...) for a context of 8192 tokens".
  [[nodiscard]] std::string describe() const;
};

// Fails, with the numbers, if the model does not fit its device.
MemoryPlan plan_memory(const Model& model, const EngineOptions& options);

// The same for serving. It decides `sequences`, `snapshots`, `kv_pages` and `outputs` itself, and
// leaves `other_bytes` to models that are yet to be loaded on the same device.
MemoryPlan plan_serving(const Model& model, EngineOptions options, const ServingOptions& serving,
                        size_t other_bytes = 0);

// What all plans together may take of a device.
size_t usable_bytes(const DeviceInfo& device, size_t host_cache_bytes = 0);

}  // namespace sloop
