#include "text/tokenizer/pre_tokenizer.h"

#include "text/marked_text.h"

namespace sloop {
namespace {

bool stay_together(SplitStep::Behavior behavior, bool left_matches, bool right_matches) {
  switch (behavior) {
    case SplitStep::Behavior::merged_with_previous:
      return right_matches && !left_matches;
    case SplitStep::Behavior::merged_with_next:
      return left_matches && !right_matches;
    case SplitStep::Behavior::contiguous:
      return left_matches == right_matches;
    default:
      return false;
  }
}

void cut(const SplitStep& step, std::string_view text, const PreTokenizer::WordSink& sink) {
  // The piece that may still grow, and whether its last part counts as a match.
  size_t begin = 0;
  size_t end = 0;
  bool last_matches = false;

  const auto close_piece = [&] {
    if (end > begin && !(last_matches && step.behavior == SplitStep::Behavior::removed)) {
      sink(text.substr(begin, end - begin));
    }
    begin = end;
  };
  const auto add_part = [&](size_t part_end, bool matches) {
    if (part_end == end) {
      return;
    }
    if (!stay_together(step.behavior, last_matches, matches)) {
      close_piece();
    }
    end = part_end;
    last_matches = matches;
  };

  step.pattern.for_each_match(text, [&](size_t match_begin, size_t match_end) {
    add_part(match_begin, step.invert);
    add_part(match_end, !step.invert);
  });
  add_part(text.size(), step.invert);
  close_piece();
}

std::string respell(const SpaceStep& step, std::string_view piece, bool is_first) {
  std::string text =
      replace_all({piece, Origin::markup}, " ", {step.space, Origin::markup}).bytes();
  const bool prepend = step.prepend == SpaceStep::Prepend::always ||
                       (step.prepend == SpaceStep::Prepend::first && is_first);
  return prepend && !text.starts_with(step.space) ? step.space + text : text;
}

}  // namespace

void PreTokenizer::run(size_t step, std::string_view piece, bool is_first,
                       const WordSink& sink) const {
  if (step == steps_.size()) {
    sink(piece);
  } else if (const auto* spaces = std::get_if<SpaceStep>(&steps_[step])) {
    run(step + 1, respell(*spaces, piece, is_first), is_first, sink);
  } else {
    cut(std::get<SplitStep>(steps_[step]), piece, [&](std::string_view part) {
      run(step + 1, part, is_first && part.data() == piece.data(), sink);
    });
  }
}

}  // namespace sloop
