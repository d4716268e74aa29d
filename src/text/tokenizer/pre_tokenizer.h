#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "text/tokenizer/pattern.h"

namespace sloop {

// Cuts a piece where a pattern matches.
struct SplitStep {
  // What becomes of a match; the names are those of tokenizer.json.
  enum class Behavior { isolated, removed, merged_with_previous, merged_with_next, contiguous };

  Pattern pattern;
  Behavior behavior = Behavior::isolated;
  bool invert = false;  // The text between the matches is treated as the matches.
};

// Spells the spaces of a piece as `space`, and sees that the piece starts with one.
struct SpaceStep {
  enum class Prepend { never, first, always };

  std::string space;
  Prepend prepend = Prepend::always;
};

// Cuts text into words, the pieces within which tokens merge. Each step works on every piece that
// the step before it made.
class PreTokenizer {
 public:
  using WordSink = std::function<void(std::string_view)>;

  void add(SplitStep step) { steps_.emplace_back(std::move(step)); }
  void add(SpaceStep step) { steps_.emplace_back(std::move(step)); }

  // `is_first` says that nothing of the whole input comes before `text`.
  void split(std::string_view text, bool is_first, const WordSink& sink) const {
    run(0, text, is_first, sink);
  }

 private:
  void run(size_t step, std::string_view piece, bool is_first, const WordSink& sink) const;

  std::vector<std::variant<SplitStep, SpaceStep>> steps_;
};

}  // namespace sloop
