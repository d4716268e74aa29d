#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "engine/executor.h"
#include "engine/step_buffer.h"
#include "engine/token_masks.h"
#include "ops/memory.h"

namespace sloop {

// From a step's logits to its tokens and log probabilities. The rows of logits are the feeds'
// draws, followed by their targets.
class Sampler {
 public:
  Sampler(const Model& model, const EngineOptions& options);

  static size_t bytes(const Model& model, const EngineOptions& options);
  // Whether draw() is all that the step needs.
  static bool is_plain(std::span<const Feed> feeds);

  void count_tokens(int slot, std::span<const int32_t> prompt, std::span<const int32_t> drawn);

  // These two call nothing but ops, so that they can be recorded. The second is for a drafter.
  void draw(const StepBuffer::Uploaded& step) const;
  void guess(const Tensor& logits, const SampleRow* draws, int32_t* tokens) const;
  // Bias, masks, draws and log probabilities. The masks are filled while the device is still busy.
  void run(std::span<const Feed> feeds, const StepBuffer::Uploaded& step);

  [[nodiscard]] std::vector<int32_t> tokens(int count) const { return tokens_.download(count); }
  // Of the last run(), as Executor::collect_logprobs() gives them.
  [[nodiscard]] std::vector<std::vector<TokenLogprobs>> logprobs() const;

 private:
  struct Wanted {
    int targets = 0;
    int draws = 0;
    std::optional<int> alternatives;
  };

  [[nodiscard]] Tensor usable(const Tensor& logits, int rows) const;
  [[nodiscard]] Sample sample_op(const StepBuffer::Uploaded& step) const;
  void add_bias(std::span<const Feed> feeds, int count);

  const Model& model_;
  Backend& backend_;
  int vocabulary_;
  DeviceArray<uint32_t> token_counts_;
  DeviceArray<int32_t> tokens_;
  DeviceArray<BiasEntry> bias_;
  TokenMasks masks_;
  // Only if the options allow log probabilities.
  DeviceTensor raw_logits_;
  DeviceArray<TokenValue> results_;

  // Of the last run().
  std::vector<Wanted> wanted_;
  int draws_ = 0;
  int rows_ = 0;
  int alternatives_ = 0;
};

}  // namespace sloop
