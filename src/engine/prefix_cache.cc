#include "engine/prefix_cache.h"

#include <algorithm>
#include <vector>

namespace sloop {

PrefixCache::PrefixCache(Executor& executor, const Limits& limits, Spill& spill)
    : executor_(executor),
      pool_(executor.pool()),
      limits_(limits),
      spill_(spill),
      recurrent_(executor.unit_bytes(CacheUnit::state) > 0) {}

PrefixCache::~PrefixCache() {
  for (const Page& page : pages_) {
    pool_.set_cached(page.index, false);
  }
}

size_t PrefixCache::bytes() const {
  return pool_.idle_pages() * executor_.unit_bytes(CacheUnit::page) +
         states_.size() * executor_.unit_bytes(CacheUnit::state);
}

bool PrefixCache::has(CacheUnit unit, const CacheKey& key, bool use_store) const {
  return (unit == CacheUnit::page ? page_of_.contains(key) : states_.contains(key)) ||
         (use_store && spill_.contains(unit, key));
}

bool PrefixCache::find_state(std::span<const CacheKey> keys, std::span<const int32_t> next,
                             uint64_t end_lengths, bool use_store, PrefixMatch& match) const {
  const int longest = std::min(static_cast<int>(next.size()), kPageTokens - 1);
  for (int length = longest; length >= 0; --length) {
    if (length > 0 && (end_lengths >> length & 1) == 0) {
      continue;
    }
    const CacheKey key = length > 0 ? next_key(keys.back(), next.first(length)) : keys.back();
    if (has(CacheUnit::state, key, use_store) && has(CacheUnit::page, key, use_store)) {
      match.tokens = static_cast<int>(keys.size()) * kPageTokens + length;
      match.last_key = key;
      return true;
    }
  }
  return false;
}

PrefixMatch PrefixCache::find(std::span<const int32_t> prompt, std::span<const CacheKey> keys,
                              bool use_store) {
  const auto reusable = prompt.first(prompt.size() - 1);
  const size_t most = std::min(keys.size(), reusable.size() / kPageTokens);
  size_t known = 0;
  while (known < most && has(CacheUnit::page, keys[known], use_store)) {
    ++known;
  }
  PrefixMatch match{.known_tokens = static_cast<int>(known) * kPageTokens};
  if (!recurrent_) {
    match.tokens = match.known_tokens;
    return match;
  }

  for (size_t depth = known; depth > 0; --depth) {
    const auto page = page_of_.find(keys[depth - 1]);
    uint64_t end_lengths = page == page_of_.end() ? 0 : page->second->end_lengths;
    // A store does not know where replies end, so every length is tried, but only at the last page.
    if (depth == known && use_store && spill_.exists()) {
      end_lengths = ~uint64_t{0};
    }
    if (find_state(keys.first(depth), reusable.subspan(depth * kPageTokens), end_lengths, use_store,
                   match)) {
      touch_page(match.last_key);
      touch_state(match.last_key);
      break;
    }
  }
  return match;
}

void PrefixCache::share(std::span<const CacheKey> keys, PrefixMatch& match,
                        const Sequence& sequence) {
  for (; match.loaded_pages < match.tokens / kPageTokens; ++match.loaded_pages) {
    const auto page = page_of_.find(keys[match.loaded_pages]);
    if (page == page_of_.end()) {
      return;
    }
    pool_.share(sequence.slot(), page->second->index);
  }
}

PrefixCache::Load PrefixCache::load(std::span<const CacheKey> keys, PrefixMatch& match,
                                    const Sequence& sequence, const std::function<bool()>& stop) {
  while (match.loaded_pages < divide_up(match.tokens, kPageTokens)) {
    const int tokens = std::min(kPageTokens, match.tokens - match.loaded_pages * kPageTokens);
    const CacheKey& key = tokens == kPageTokens ? keys[match.loaded_pages] : match.last_key;
    const int32_t target = sequence.pages()[match.loaded_pages++];
    if (const auto page = page_of_.find(key); page != page_of_.end()) {
      executor_.copy(CacheUnit::page, page->second->index, target);
      continue;
    }
    if (!spill_.load(CacheUnit::page, key, target)) {
      return Load::lost;
    }
    match.stored_tokens += tokens;
    if (stop()) {
      return Load::unfinished;
    }
  }

  if (recurrent_ && match.tokens > 0) {
    if (const auto state = states_.find(match.last_key); state != states_.end()) {
      executor_.copy(CacheUnit::state, state->second.slot->slot(), sequence.slot());
    } else if (spill_.load(CacheUnit::state, match.last_key, sequence.slot())) {
      match.stored_tokens = match.tokens;
    } else {
      return Load::lost;
    }
  }
  pool_.extend(sequence.slot(), match.tokens);
  keep_pages(keys.first(match.tokens / kPageTokens), sequence);
  return Load::done;
}

bool PrefixCache::touch_page(const CacheKey& key) {
  const auto found = page_of_.find(key);
  if (found == page_of_.end()) {
    return false;
  }
  pages_.splice(pages_.begin(), pages_, found->second);
  // The next write-back asks the store for it again, so that it does not age there while in use.
  pages_.front().written = false;
  return true;
}

bool PrefixCache::touch_state(const CacheKey& key) {
  const auto found = states_.find(key);
  if (found == states_.end()) {
    return false;
  }
  found->second.written = false;
  found->second.last_use = ++uses_;
  found->second.worth = evicted_worth_ + found->second.tokens;
  return true;
}

void PrefixCache::keep_page(const CacheKey& key, int32_t index) {
  if (!touch_page(key)) {
    pages_.push_front({.key = key, .index = index});
    page_of_.emplace(key, pages_.begin());
    pool_.set_cached(index, true);
  }
}

void PrefixCache::keep_pages(std::span<const CacheKey> keys, const Sequence& sequence) {
  const std::span<const int32_t> pages = sequence.pages();
  for (size_t depth = keys.size(); depth > 0; --depth) {
    keep_page(keys[depth - 1], pages[depth - 1]);
  }
}

void PrefixCache::add_state(const CacheKey& key, int tokens, std::unique_ptr<Sequence> slot) {
  states_.emplace(key, State{.slot = std::move(slot), .tokens = tokens});
  touch_state(key);
}

void PrefixCache::copy_state(const CacheKey& key, const Sequence& sequence) {
  if (limits_.states == 0 || touch_state(key) || (states_.empty() && pool_.free_slots() == 0)) {
    return;
  }
  if (std::ssize(states_) >= limits_.states) {
    evict_state();
  }
  std::unique_ptr<Sequence> slot = open_sequence();
  executor_.copy(CacheUnit::state, sequence.slot(), slot->slot());
  add_state(key, sequence.length(), std::move(slot));
}

void PrefixCache::keep_end(std::span<const CacheKey> keys, std::span<const int32_t> rest,
                           std::unique_ptr<Sequence> sequence) {
  CacheKey key = keys.back();
  if (!rest.empty()) {
    key = next_key(key, rest);
    keep_page(key, sequence->pages()[keys.size()]);
  }
  keep_pages(keys, *sequence);
  page_of_.at(keys.back())->end_lengths |= uint64_t{1} << rest.size();
  if (!touch_state(key)) {
    const int tokens = sequence->length();
    pool_.clear(sequence->slot());
    add_state(key, tokens, std::move(sequence));
  }
}

std::unique_ptr<Sequence> PrefixCache::open_sequence() {
  if (pool_.free_slots() == 0 && !states_.empty()) {
    evict_state();
  }
  return std::make_unique<Sequence>(executor_);
}

void PrefixCache::free_pages(int count) {
  while (pool_.free_pages() < count && pool_.idle_pages() > 0) {
    evict_page();
  }
}

void PrefixCache::trim() {
  while (pool_.idle_pages() > limits_.idle_pages) {
    evict_page();
  }
  while (std::ssize(states_) > limits_.states) {
    evict_state();
  }
}

void PrefixCache::evict_page() {
  // A page in use is as good as new.
  while (pool_.users(pages_.back().index) > 0) {
    pages_.splice(pages_.begin(), pages_, std::prev(pages_.end()));
  }
  const Page& page = pages_.back();
  if (const auto state = states_.find(page.key); state != states_.end()) {
    evict(state);
  }
  spill_.offer(CacheUnit::page, page.key, page.index);
  pool_.set_cached(page.index, false);
  page_of_.erase(page.key);
  pages_.pop_back();
}

// A state is worth the tokens that it saves, on top of the worth that was last evicted when it was
// used (GreedyDual). So many short requests do not push out one long conversation, and yet all
// ages in the end. The newer half is spared, which gives a new conversation its second turn.
void PrefixCache::evict_state() {
  std::vector<States::iterator> older;
  for (auto state = states_.begin(); state != states_.end(); ++state) {
    older.push_back(state);
  }
  std::ranges::sort(older, {}, [](States::iterator state) { return state->second.last_use; });
  older.resize(divide_up(older.size(), 2));
  const auto victim =
      std::ranges::min(older, {}, [](States::iterator state) { return state->second.worth; });
  evicted_worth_ = std::max(evicted_worth_, victim->second.worth);
  evict(victim);
}

void PrefixCache::evict(States::iterator state) {
  spill_.offer(CacheUnit::state, state->first, state->second.slot->slot());
  states_.erase(state);
}

bool PrefixCache::write_back(const std::function<bool()>& stop) {
  if (!spill_.persistent()) {
    return true;
  }
  // One blob at a time, so that the store never has to drop one for want of a faster disk.
  const auto write = [&](CacheUnit unit, const CacheKey& key, int index, bool& written) {
    if (!written && spill_.flush(stop)) {
      spill_.save(unit, key, index);
      written = true;
    }
    return written;
  };
  for (Page& page : pages_) {
    if (!write(CacheUnit::page, page.key, page.index, page.written)) {
      return false;
    }
    const auto state = states_.find(page.key);
    if (state != states_.end() &&
        !write(CacheUnit::state, page.key, state->second.slot->slot(), state->second.written)) {
      return false;
    }
  }
  return spill_.flush(stop);
}

}  // namespace sloop
