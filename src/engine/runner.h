#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/memory_plan.h"
#include "engine/recording_cache.h"
#include "engine/sequence_pool.h"
#include "engine/step_buffer.h"
#include "models/model.h"
#include "ops/memory.h"

namespace sloop {

class Runner;

// One of a Runner's sequence slots, with its caches, for as long as this lives.
class Sequence {
 public:
  // Fails if no slot is free.
  explicit Sequence(Runner& runner);
  Sequence(const Sequence&) = delete;
  Sequence& operator=(const Sequence&) = delete;
  ~Sequence();

  // The tokens that its caches hold.
  [[nodiscard]] int length() const;

  // Forgets all but the first `new_length` tokens. Recurrent state cannot go back, so a model that
  // has any forgets them all.
  void truncate(int new_length);

  // Begins a request: sets how its tokens are drawn, and what the penalties count as its prompt.
  void start_sampling(const SamplingSettings& settings, std::span<const int32_t> prompt);

 private:
  friend class Runner;

  Runner& runner_;
  int slot_;
  SamplingSettings sampling_;
  int32_t draws_ = 0;
};

// Tokens that one step appends to one sequence.
struct Feed {
  Sequence* sequence = nullptr;
  std::span<const int32_t> tokens;
  int outputs = 0;  // How many of the last tokens give logits. At most one in a step that samples.
};

// Runs a model, step by step, over the caches of many sequences. What to run is for its callers.
class Runner {
 public:
  // Loads the model, which must outlive the runner, and allocates all that the plan lists.
  Runner(Model& model, const MemoryPlan& plan, const LoadProgress& progress = {});
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;

  [[nodiscard]] const Model& model() const { return model_; }
  [[nodiscard]] const EngineOptions& options() const { return options_; }
  [[nodiscard]] const SequencePool& pool() const { return pool_; }

  // How many of the `remaining` tokens of a prompt the next step should take, if it has room for
  // `room` rows: all of them, or up to a point on the grid of pages.
  static int chunk_size(const Sequence& sequence, int remaining, int room);

  // Starts a step that samples a token for each output, and may return before it is done. A step
  // that breaks a limit fails, and changes nothing.
  void launch(RowRole role, std::span<const Feed> feeds);
  // Waits for the step that was launched last, and returns its tokens in the order of the feeds.
  std::vector<int32_t> collect();

  // Runs a step without sampling, and returns [outputs, vocabulary].
  std::vector<float> logits(RowRole role, std::span<const Feed> feeds);

 private:
  friend class Sequence;

  void check(RowRole role, std::span<const Feed> feeds, bool sample) const;
  void extend(int slot, int tokens);
  // Counts the feeds into their sequences, and describes the step that will cache them.
  StepBuffer::Tables advance(std::span<const Feed> feeds, bool sample);
  void run(RowRole role, std::span<const Feed> feeds, bool sample);

  const Model& model_;
  Backend& backend_;
  EngineOptions options_;
  BatchLimits limits_;
  SequencePool pool_;

  std::vector<Buffer> cache_buffers_;
  std::vector<void*> cache_memory_;
  int pages_per_sequence_;
  DeviceArray<int32_t> page_table_;
  DeviceArray<uint32_t> token_counts_;
  DeviceArray<int32_t> sampled_tokens_;
  StepBuffer step_;
  int launched_outputs_ = 0;
  RecordingCache recordings_;
};

// Fails if a prompt is empty, is longer than the context, or has a token that the model lacks.
// It needs only the plan's options, so it can come before the slow load.
void check_prompt(std::span<const int32_t> prompt, const Model& model,
                  const EngineOptions& options);

}  // namespace sloop
