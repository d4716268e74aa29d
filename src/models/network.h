#pragma once

#include <span>
#include <variant>

#include "ops/backend.h"

namespace sloop {

// What one layer remembers of a sequence: pages of keys and values, or a recurrent state.
using CacheGeometry = std::variant<AttentionGeometry, DeltaGeometry>;

// The engine's memory for the caches that a model declared.
struct Caches {
  std::span<void* const> memory;  // In the order of declaration.
  int page_count = 0;
  KvFormat kv_format = KvFormat::bf16;

  [[nodiscard]] KvCache paged(int index) const { return {memory[index], page_count, kv_format}; }
  [[nodiscard]] void* recurrent(int index) const { return memory[index]; }
};

// One forward pass.
struct Pass {
  Backend& backend;
  const Batch& batch;
  const Caches& caches;
};

// What a family builds: a series of ops over weights and tensors that it does not own.
class Network {
 public:
  Network() = default;
  Network(const Network&) = delete;
  Network& operator=(const Network&) = delete;
  virtual ~Network() = default;

  // Calls nothing but ops, so that it can be recorded. Its result is Activation::logits.
  virtual void forward(const Pass& pass) const = 0;

  // The longest sequence that the model was made for.
  [[nodiscard]] virtual int context_tokens() const = 0;
};

}  // namespace sloop
