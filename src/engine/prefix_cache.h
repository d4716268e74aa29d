#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <span>
#include <unordered_map>

#include "engine/executor.h"
#include "engine/prefix_keys.h"
#include "engine/spill.h"

namespace sloop {

// The longest start of a prompt that need not run.
struct PrefixMatch {
  int tokens = 0;
  // Off the grid of pages only at the end of a reply, whose last page has a key of its own.
  CacheKey last_key{};
  // How far the pages go. Past `tokens`, this prompt leaves an earlier one where no state is saved.
  int known_tokens = 0;
  // As load() goes on.
  int loaded_pages = 0;
  int stored_tokens = 0;  // Those that came from the store.
};

// The pages and recurrent states of earlier sequences, by their tokens. It lives in the memory
// that running requests leave idle, and gives that back on demand.
//
// Attention can resume after any page. Recurrent state can resume only where it was saved.
class PrefixCache {
 public:
  struct Limits {
    int idle_pages = 0;
    int states = 0;
  };

  enum class Load : uint8_t { done, unfinished, lost };

  PrefixCache(Executor& executor, const Limits& limits, Spill& spill);
  PrefixCache(const PrefixCache&) = delete;
  PrefixCache& operator=(const PrefixCache&) = delete;
  ~PrefixCache();

  [[nodiscard]] bool recurrent() const { return recurrent_; }
  [[nodiscard]] size_t bytes() const;

  // `keys` are those of the prompt's full pages. The last token is never matched: it has to run,
  // for its logits.
  PrefixMatch find(std::span<const int32_t> prompt, std::span<const CacheKey> keys, bool use_store);
  // Gives an empty sequence the first of the match's pages, as far as they are on the device.
  void share(std::span<const CacheKey> keys, PrefixMatch& match, const Sequence& sequence);
  // Copies the rest into pages that the sequence has reserved, and sets its length. It pauses,
  // after some progress, when `stop` says to. What is lost leaves the sequence of no use.
  Load load(std::span<const CacheKey> keys, PrefixMatch& match, const Sequence& sequence,
            const std::function<bool()>& stop);

  // Keeps as many of the sequence's pages as there are keys.
  void keep_pages(std::span<const CacheKey> keys, const Sequence& sequence);
  // Keeps a copy of the state of a sequence whose length is on the grid, and whose pages are kept.
  void copy_state(const CacheKey& key, const Sequence& sequence);
  // Keeps a finished sequence's slot for its state, with the `rest` of its tokens after `keys`.
  void keep_end(std::span<const CacheKey> keys, std::span<const int32_t> rest,
                std::unique_ptr<Sequence> sequence);

  // Each evicts what it has to. The pool must have that many pages free or idle.
  std::unique_ptr<Sequence> open_sequence();
  void free_pages(int count);
  // Evicts what is over the limits.
  void trim();

  // Hands a persistent store all that it lacks, newest first. False if `stop` ended it early.
  bool write_back(const std::function<bool()>& stop);

 private:
  struct Page {
    CacheKey key{};
    int32_t index = 0;
    uint64_t end_lengths = 0;  // Bit n: a reply may end n tokens after this page.
    bool written = false;
  };

  struct State {
    std::unique_ptr<Sequence> slot;
    int tokens = 0;
    uint64_t last_use = 0;
    int64_t worth = 0;
    bool written = false;
  };

  using Pages = std::list<Page>;
  using States = std::unordered_map<CacheKey, State, CacheKeyHash>;

  [[nodiscard]] bool has(CacheUnit unit, const CacheKey& key, bool use_store) const;
  // Looks for a state at the end of `keys`, or within the `next` tokens.
  bool find_state(std::span<const CacheKey> keys, std::span<const int32_t> next,
                  uint64_t end_lengths, bool use_store, PrefixMatch& match) const;
  // Each is false if there is none.
  bool touch_page(const CacheKey& key);
  bool touch_state(const CacheKey& key);
  void keep_page(const CacheKey& key, int32_t index);
  void add_state(const CacheKey& key, int tokens, std::unique_ptr<Sequence> slot);
  void evict_page();
  void evict_state();
  void evict(States::iterator state);

  Executor& executor_;
  SequencePool& pool_;
  Limits limits_;
  Spill& spill_;
  bool recurrent_;

  // Newest first. A prefix is touched from its end to its start, so its end is evicted first.
  Pages pages_;
  std::unordered_map<CacheKey, Pages::iterator, CacheKeyHash> page_of_;
  States states_;  // Each has a page of the same key.
  uint64_t uses_ = 0;
  int64_t evicted_worth_ = 0;
};

}  // namespace sloop
