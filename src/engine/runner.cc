#include "engine/runner.h"

#include <algorithm>

#include "base/error.h"

namespace sloop {
namespace {

void check_tokens(std::span<const int32_t> tokens, const Model& model) {
  for (const int32_t token : tokens) {
    if (token < 0 || token >= model.info().vocabulary) {
      fail("token id {} is outside this model's vocabulary of {}", token, model.info().vocabulary);
    }
  }
}

void check_limit(const char* what, int64_t amount, int limit) {
  if (amount > limit) {
    fail("a step asks for {} {}, and the limit is {}", amount, what, limit);
  }
}

bool has_recurrent_state(const Model& model) {
  return std::ranges::any_of(model.info().caches, [](const CacheGeometry& cache) {
    return std::holds_alternative<DeltaGeometry>(cache);
  });
}

}  // namespace

Sequence::Sequence(Runner& runner) : runner_(runner), slot_(runner.pool_.open()) {}

Sequence::~Sequence() {
  runner_.pool_.close(slot_);
}

int Sequence::length() const {
  return runner_.pool_.length(slot_);
}

void Sequence::truncate(int new_length) {
  if (new_length < length()) {
    runner_.pool_.resize(slot_, has_recurrent_state(runner_.model_) ? 0 : new_length);
  }
}

void Sequence::start_sampling(const SamplingSettings& settings, std::span<const int32_t> prompt) {
  sampling_ = settings;
  draws_ = 0;
  std::vector<uint32_t> counts(runner_.options_.usable_vocabulary);
  for (const int32_t token : prompt) {
    if (token >= 0 && token < std::ssize(counts)) {
      counts[token] = kInPrompt;
    }
  }
  runner_.token_counts_.upload(counts, slot_ * counts.size());
}

Runner::Runner(Model& model, const MemoryPlan& plan, const LoadProgress& progress)
    : model_(model),
      backend_(model.backend()),
      options_(plan.options),
      limits_(plan.limits()),
      pool_(options_.sequences, options_.kv_pages),
      pages_per_sequence_(divide_up(options_.context_tokens, kPageTokens)),
      page_table_(backend_, static_cast<size_t>(options_.sequences) * pages_per_sequence_),
      token_counts_(backend_, static_cast<size_t>(options_.sequences) * options_.usable_vocabulary),
      sampled_tokens_(backend_, options_.outputs),
      step_(backend_, limits_),
      recordings_(backend_) {
  model.load(limits_, progress);
  for (const CacheGeometry& cache : model.info().caches) {
    cache_buffers_.push_back(backend_.allocate(cache_bytes(backend_, cache, options_)));
    cache_memory_.push_back(cache_buffers_.back().get());
  }
  backend_.reserve_scratch(model.workload(limits_));
}

int Runner::chunk_size(const Sequence& sequence, int remaining, int room) {
  if (remaining <= room) {
    return remaining;
  }
  return std::max(0, room - (sequence.length() + room) % kPageTokens);
}

void Runner::launch(RowRole role, std::span<const Feed> feeds) {
  run(role, feeds, /*sample=*/true);
}

std::vector<int32_t> Runner::collect() {
  if (launched_outputs_ == 0) {
    backend_.synchronize();
    return {};
  }
  return sampled_tokens_.download(launched_outputs_);
}

std::vector<float> Runner::logits(RowRole role, std::span<const Feed> feeds) {
  run(role, feeds, /*sample=*/false);
  if (launched_outputs_ == 0) {
    return {};
  }
  return download_tensor(backend_, model_.logits().first_rows(launched_outputs_));
}

void Runner::check(RowRole role, std::span<const Feed> feeds, bool sample) const {
  if (feeds.empty()) {
    fail("a step has no tokens");
  }
  std::vector<bool> fed(options_.sequences);
  int64_t rows = 0;
  int64_t outputs = 0;
  int64_t pages = 0;
  for (const Feed& feed : feeds) {
    const int slot = feed.sequence->slot_;
    const int64_t count = std::ssize(feed.tokens);
    if (fed[slot]) {
      fail("a step feeds sequence {} twice", slot);
    }
    fed[slot] = true;
    if (count == 0 || feed.outputs < 0 || feed.outputs > count) {
      fail("a step feeds a sequence {} tokens and asks for {} outputs", count, feed.outputs);
    }
    check_tokens(feed.tokens, model_);
    check_limit("tokens of context", pool_.length(slot) + count, options_.context_tokens);
    if (role == RowRole::generated) {
      check_limit("generated rows of one sequence", count, kMaxGeneratedSegmentRows);
    }
    if (sample) {
      // A draw changes the token counts that the sequence's next draw would read.
      check_limit("draws from one sequence", feed.outputs, 1);
    }
    rows += count;
    outputs += feed.outputs;
    pages += pool_.pages_wanted(slot, static_cast<int>(count));
  }
  check_limit("rows", rows, role == RowRole::prompt ? limits_.prompt_rows : limits_.generated_rows);
  check_limit("outputs", outputs, limits_.outputs);
  check_limit("more pages of KV", pages, pool_.free_pages());
}

void Runner::extend(int slot, int tokens) {
  const size_t held = pool_.pages(slot).size();
  pool_.resize(slot, pool_.length(slot) + tokens);
  if (const auto fresh = pool_.pages(slot).subspan(held); !fresh.empty()) {
    page_table_.upload(fresh, static_cast<size_t>(slot) * pages_per_sequence_ + held);
  }
}

StepBuffer::Tables Runner::advance(std::span<const Feed> feeds, bool sample) {
  StepBuffer::Tables tables;
  for (const Feed& feed : feeds) {
    Sequence& sequence = *feed.sequence;
    const auto index = static_cast<int32_t>(tables.segments.size());
    const Segment segment{.first_row = static_cast<int32_t>(tables.rows.size()),
                          .row_count = static_cast<int32_t>(feed.tokens.size()),
                          .sequence = sequence.slot_,
                          .cached_tokens = sequence.length()};
    tables.segments.push_back(segment);
    for (int row = 0; row < segment.row_count; ++row) {
      const int32_t position = segment.cached_tokens + row;
      tables.rows.push_back({feed.tokens[row], index, {position, position, position}});
    }
    for (int row = segment.row_count - feed.outputs; row < segment.row_count; ++row) {
      tables.output_rows.push_back(segment.first_row + row);
      if (sample) {
        tables.draws.push_back({sequence.sampling_, sequence.slot_, sequence.draws_++});
      }
    }
    extend(sequence.slot_, segment.row_count);
  }
  return tables;
}

void Runner::run(RowRole role, std::span<const Feed> feeds, bool sample) {
  check(role, feeds, sample);
  StepBuffer::Uploaded step = step_.upload(role, advance(feeds, sample));
  step.batch.page_table = page_table_.data();
  step.batch.pages_per_sequence = pages_per_sequence_;
  launched_outputs_ = step.batch.shape.outputs;

  // A recording may keep this and call it again, so it holds copies.
  const auto work = [this, step, sample] {
    model_.forward(step.batch, {cache_memory_, options_.kv_pages, options_.kv_format});
    if (const int outputs = step.batch.shape.outputs; sample && outputs > 0) {
      backend_.sample(
          {.logits = model_.logits().first_rows(outputs).first_columns(options_.usable_vocabulary),
           .rows = step.draws,
           .token_counts = token_counts_.data(),
           .tokens = sampled_tokens_.data()});
    }
  };
  if (options_.graph_mode == GraphMode::full ||
      (options_.graph_mode == GraphMode::decode && role == RowRole::generated)) {
    recordings_.replay({step.batch.shape, sample}, work);
  } else {
    work();
  }
}

void check_prompt(std::span<const int32_t> prompt, const Model& model,
                  const EngineOptions& options) {
  if (prompt.empty()) {
    fail("the prompt has no tokens");
  }
  if (std::ssize(prompt) > options.context_tokens) {
    fail("the prompt has {} tokens, but the context holds {}", prompt.size(),
         options.context_tokens);
  }
  check_tokens(prompt, model);
}

}  // namespace sloop
