#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <utility>

#include "base/numeric.h"
#include "engine/executor.h"

namespace sloop::test {

// A "model" whose keys, values and state are each the hash of the tokens so far. A page or a state
// that is misplaced, stale or overwritten therefore shows at the next step that reads it.
class HashExecutor final : public Executor {
 public:
  static constexpr double kStepSeconds = 0.01;
  static constexpr double kRowSeconds = 0.001;

  HashExecutor(const EngineOptions& options, bool recurrent)
      : Executor(options),
        recurrent_(recurrent),
        pages_(static_cast<size_t>(options.kv_pages) * kPageTokens),
        states_(options.slots()) {}

  static uint64_t hash_of(std::span<const int32_t> tokens) {
    uint64_t hash = 0;
    for (const int32_t token : tokens) {
      hash = hash_counter(hash, token);
    }
    return hash;
  }

  static int32_t draw(uint64_t hash, uint64_t seed, int draws) {
    return static_cast<int32_t>(hash_counter(hash + seed, draws) % 1000);
  }

  void launch(RowRole role, std::span<const Feed> feeds) override {
    EXPECT_FALSE(commit_due_);
    commit_due_ = has_drafts(feeds);
    drawn_.clear();
    int rows = 0;
    for (const Feed& feed : feeds) {
      append(role, feed);
      rows += static_cast<int>(feed.tokens.size());
    }
    EXPECT_LE(std::ssize(feeds), options().sequences);
    const int generated_rows = commit_due_ ? options().speculation.rows : options().sequences;
    EXPECT_LE(rows, role == RowRole::prompt ? options().prompt_rows : generated_rows);
    prompt_rows += role == RowRole::prompt ? rows : 0;
    const DraftWork work{rows - static_cast<int>(feeds.size()),
                         feeds[0].drafter == Drafter::caller ? 0 : feeds[0].drafts};
    seconds += kStepSeconds +
               (role == RowRole::prompt ? rows * kRowSeconds : kStepSeconds * prices.of(work));
    ++steps;
  }

  void commit(std::span<const Feed> feeds, std::span<const int32_t> kept) override {
    EXPECT_TRUE(std::exchange(commit_due_, false));
    for (size_t index = 0; index < feeds.size(); ++index) {
      Sequence& sequence = *feeds[index].sequence;
      sequence.retract(1 + feeds[index].drafts - kept[index]);
      states_[sequence.slot()] = cell_at(sequence, sequence.length() - 1);
    }
  }

  [[nodiscard]] DraftFacts draft_facts() const override {
    return {.guessed_prices = {.round = 0.05, .row = 0.02, .pass = 0.06}, .max_drafts = 7};
  }

  std::vector<int32_t> collect() override { return drawn_; }
  std::vector<std::vector<TokenLogprobs>> collect_logprobs() override { return {}; }
  void count_tokens(int, std::span<const int32_t>, std::span<const int32_t>) override {}

  [[nodiscard]] size_t unit_bytes(CacheUnit unit) const override {
    return sizeof(Cell) * (unit == CacheUnit::page ? kPageTokens : (recurrent_ ? 1 : 0));
  }

  void copy(CacheUnit unit, int from, int to) override { write(unit, to, read(unit, from)); }

  Blob read(CacheUnit unit, int index) override {
    const auto* first = reinterpret_cast<const std::byte*>(cells(unit, index));
    return {first, first + unit_bytes(unit)};
  }

  void write(CacheUnit unit, int index, const Blob& blob) override {
    EXPECT_TRUE(unit == CacheUnit::state || pool().users(index) == 1);
    std::ranges::copy(blob, reinterpret_cast<std::byte*>(cells(unit, index)));
    seconds += kRowSeconds;
  }

  // Its drafter, and what drafts really cost.
  double right_share = 0.7;
  DraftPrices prices = {.round = 0.05, .row = 0.02, .pass = 0.06};

  double seconds = 0;
  int steps = 0;
  int prompt_rows = 0;
  int inexact_prompt_chunks = 0;  // Those that built on generated rows.

 private:
  struct Cell {
    uint64_t hash = 0;
    int32_t token = 0;
    bool after_decode = false;
  };

  Cell* cells(CacheUnit unit, int index) {
    return unit == CacheUnit::page ? &pages_.at(static_cast<size_t>(index) * kPageTokens)
                                   : &states_.at(index);
  }

  Cell& cell_at(const Sequence& sequence, int index) {
    return pages_[sequence.pages()[index / kPageTokens] * kPageTokens + index % kPageTokens];
  }

  void append(RowRole role, const Feed& feed) {
    Sequence& sequence = *feed.sequence;
    const int start = sequence.length();
    pool().extend(sequence.slot(), static_cast<int>(feed.tokens.size()));
    ASSERT_LE(sequence.length(), options().context_tokens);
    const std::span<const int32_t> pages = sequence.pages();
    const auto cell = [&](int index) -> Cell& { return cell_at(sequence, index); };

    // The ends of each page stand for all of it.
    Cell last = start > 0 ? cell(start - 1) : Cell();
    for (int index = 0; index < start; index += kPageTokens) {
      ASSERT_EQ(cell(index).hash,
                hash_counter(index > 0 ? cell(index - 1).hash : 0, cell(index).token));
      last.after_decode |= cell(std::min(index + kPageTokens, start) - 1).after_decode;
    }
    if (recurrent_ && start > 0) {
      ASSERT_EQ(states_[sequence.slot()].hash, last.hash);
      last.after_decode |= states_[sequence.slot()].after_decode;
    }
    if (role == RowRole::prompt) {
      inexact_prompt_chunks += last.after_decode || start % kPageTokens != 0 ? 1 : 0;
    }

    int index = start;
    int32_t winner = 0;
    for (int32_t token : feed.tokens) {
      const bool is_draft = feed.drafts > 0 && index > start;
      if (is_draft && feed.drafter != Drafter::caller) {
        token = hash_counter(last.hash, 1000) % 1000 < 1000 * right_share ? winner : winner + 1;
      }
      ASSERT_EQ(pool().users(pages[index / kPageTokens]), 1);
      last = {hash_counter(last.hash, token), token,
              last.after_decode || role == RowRole::generated};
      cell(index++) = last;
      if (sequence.length() - index < feed.draws()) {
        const SampleRow row = sequence.next_draw();
        winner = draw(last.hash, row.settings.seed, row.draw);
        drawn_.push_back(is_draft && token != drawn_.back() ? kRejected : winner);
      }
    }
    states_[sequence.slot()] = last;
  }

  bool commit_due_ = false;
  bool recurrent_;
  std::vector<Cell> pages_;
  std::vector<Cell> states_;
  std::vector<int32_t> drawn_;
};

}  // namespace sloop::test
