#include "engine/sampler.h"

#include <algorithm>

#include "models/model.h"

namespace sloop {
namespace {

// A longer list goes through in parts.
constexpr size_t kBiasCapacity = 4096;

size_t result_count(int rows, int alternatives) {
  return static_cast<size_t>(rows) * (1 + alternatives);
}

}  // namespace

Sampler::Sampler(const Model& model, const EngineOptions& options)
    : model_(model),
      backend_(model.backend()),
      vocabulary_(options.usable_vocabulary),
      token_counts_(backend_, static_cast<size_t>(options.slots()) * vocabulary_),
      tokens_(backend_, options.outputs),
      bias_(backend_, kBiasCapacity),
      masks_(backend_, options) {
  if (options.logprobs) {
    raw_logits_ = {backend_, ScalarType::f32, options.outputs, model.info().vocabulary};
    results_ = {backend_, result_count(options.outputs, kMaxAlternatives)};
  }
}

size_t Sampler::bytes(const Model& model, const EngineOptions& options) {
  size_t total = sizeof(uint32_t) * options.slots() * options.usable_vocabulary +
                 sizeof(int32_t) * options.outputs + sizeof(BiasEntry) * kBiasCapacity +
                 TokenMasks::bytes(options);
  if (options.logprobs) {
    total += DeviceTensor::bytes(ScalarType::f32, options.outputs, model.info().vocabulary) +
             sizeof(TokenValue) * result_count(options.outputs, kMaxAlternatives);
  }
  return total;
}

bool Sampler::is_plain(std::span<const Feed> feeds) {
  return std::ranges::all_of(feeds, [](const Feed& feed) {
    return feed.targets.empty() && feed.bias.empty() && !feed.alternatives &&
           feed.constraint == nullptr;
  });
}

void Sampler::count_tokens(int slot, std::span<const int32_t> prompt,
                           std::span<const int32_t> drawn) {
  std::vector<uint32_t> counts(vocabulary_);
  for (const int32_t token : prompt) {
    if (token >= 0 && token < vocabulary_) {
      counts[token] = kInPrompt;
    }
  }
  for (const int32_t token : drawn) {
    ++counts.at(token);
  }
  token_counts_.upload(counts, slot * counts.size());
}

Tensor Sampler::usable(const Tensor& logits, int rows) const {
  return logits.first_rows(rows).first_columns(vocabulary_);
}

Sample Sampler::sample_op(const StepBuffer::Uploaded& step) const {
  return {.logits = usable(model_.logits(), step.draw_count),
          .rows = step.draws,
          .token_counts = token_counts_.data(),
          .tokens = tokens_.data(),
          .batch = step.batch.shape.tentative ? step.batch : Batch()};
}

void Sampler::draw(const StepBuffer::Uploaded& step) const {
  if (step.draw_count > 0) {
    backend_.sample(sample_op(step));
  }
}

void Sampler::guess(const Tensor& logits, const SampleRow* draws, int32_t* tokens) const {
  backend_.sample({.logits = logits.first_columns(std::min(logits.columns, vocabulary_)),
                   .rows = draws,
                   .token_counts = token_counts_.data(),
                   .tokens = tokens,
                   .guess_vocabulary = vocabulary_});
}

void Sampler::add_bias(std::span<const Feed> feeds, int count) {
  std::vector<BiasEntry> entries;
  int row = 0;
  for (const Feed& feed : feeds) {
    for (const int end = row + feed.draws(); row < end; ++row) {
      for (const TokenValue& bias : feed.bias) {
        entries.push_back({row, bias.token, bias.value});
      }
    }
  }
  for (std::span<const BiasEntry> rest = entries; !rest.empty();) {
    const auto part = rest.first(std::min(rest.size(), kBiasCapacity));
    bias_.upload(part);
    backend_.add_bias(
        {usable(model_.logits(), count), bias_.data(), static_cast<int>(part.size())});
    rest = rest.subspan(part.size());
  }
}

void Sampler::run(std::span<const Feed> feeds, const StepBuffer::Uploaded& step) {
  const int count = step.draw_count;
  std::vector<int32_t> targets;
  std::optional<int> most;
  wanted_.clear();
  for (const Feed& feed : feeds) {
    targets.insert(targets.end(), feed.targets.begin(), feed.targets.end());
    wanted_.push_back({static_cast<int>(feed.targets.size()), feed.draws(), feed.alternatives});
    most = std::max(most, feed.outputs > 0 ? feed.alternatives : std::nullopt);
  }
  draws_ = count;
  rows_ = most ? count + static_cast<int>(targets.size()) : 0;
  alternatives_ = std::min(most.value_or(0), vocabulary_);

  // Bias and penalties change the logits before it is known which token's value is wanted.
  if (rows_ > 0) {
    backend_.copy(raw_logits_.view().data, model_.logits().data,
                  DeviceTensor::bytes(ScalarType::f32, rows_, model_.info().vocabulary));
  }
  add_bias(feeds, count);
  if (count > 0) {
    Sample op = sample_op(step);
    masks_.attach(feeds, op);
    backend_.sample(op);
  }
  if (rows_ > 0) {
    tokens_.upload(targets, count);
    backend_.logprobs({.logits = usable(raw_logits_.view(), rows_),
                       .alternatives = alternatives_,
                       .tokens = tokens_.data(),
                       .results = results_.data()});
  }
}

std::vector<std::vector<TokenLogprobs>> Sampler::logprobs() const {
  std::vector<std::vector<TokenLogprobs>> all(wanted_.size());
  if (rows_ == 0) {
    return all;
  }
  const std::vector<TokenValue> results = results_.download(result_count(rows_, alternatives_));
  int draw_row = 0;
  int target_row = draws_;
  for (size_t index = 0; index < wanted_.size(); ++index) {
    const Wanted& wanted = wanted_[index];
    const auto take = [&](int row) {
      if (wanted.alternatives) {
        const TokenValue* first = &results[result_count(row, alternatives_)];
        const int count = std::min(*wanted.alternatives, alternatives_);
        all[index].push_back({*first, {first + 1, first + 1 + count}});
      }
    };
    for (int target = 0; target < wanted.targets; ++target) {
      take(target_row++);
    }
    for (int draw = 0; draw < wanted.draws; ++draw) {
      take(draw_row++);
    }
  }
  return all;
}

}  // namespace sloop
