#include "tasks/speech/whisper_grammar.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "base/ascii.h"
#include "base/error.h"
#include "ops/sample.h"
#include "text/tokenizer/stream_decoder.h"

namespace sloop {
namespace {

constexpr float kForbidden = -std::numeric_limits<float>::infinity();
constexpr double kSecondsPerTimeToken = 0.02;
constexpr int kLatestFirstTime = 50;
// Another pass over less than this is not worth its cost, and tends to make up words.
constexpr double kLeastPassSeconds = 1;
// The models for English alone have one token fewer.
constexpr int kLeastMultilingualVocabulary = 51865;

void forbid(std::span<float> logits, size_t first, size_t end) {
  for (size_t token = first; token < std::min(end, logits.size()); ++token) {
    logits[token] = kForbidden;
  }
}

double log_sum_exp(std::span<const float> logits) {
  constexpr float kNegligible = -20;
  const float largest = std::ranges::max(logits);
  double sum = 0;
  for (const float logit : logits) {
    sum += logit - largest > kNegligible ? std::exp(logit - largest) : 0;
  }
  return largest + std::log(sum);
}

}  // namespace

WhisperGrammar::WhisperGrammar(const ModelFiles& files, const WhisperShape& shape)
    : tokenizer_(load_tokenizer(files)), context_tokens_(shape.context_tokens) {
  const auto token = [&](std::string_view name) {
    return require_token(*tokenizer_, files, name, shape.vocabulary - 1);
  };
  end_ = token("<|endoftext|>");
  start_ = token("<|startoftranscript|>");
  translate_ = token("<|translate|>");
  transcribe_ = token("<|transcribe|>");
  previous_ = token("<|startofprev|>");
  no_times_ = token("<|notimestamps|>");
  first_time_ = no_times_ + 1;
  if (no_times_ <= end_) {
    fail("{} does not have Whisper's order of tokens", files.origin("tokenizer.json"));
  }

  // Older checkpoints keep these settings in config.json.
  const char* name = files.has("generation_config.json") ? "generation_config.json" : "config.json";
  const Config settings(files.read(name), files.origin(name));
  const auto listed = [&](const char* key) {
    return settings.integers(key, settings.list_size(key), {0, kVocabularyRange.most});
  };
  never_written_ = listed("suppress_tokens");
  never_first_ = listed("begin_suppress_tokens");
  if (settings.flag("is_multilingual", shape.vocabulary >= kLeastMultilingualVocabulary)) {
    for (int32_t id = start_ + 1; id < translate_; ++id) {
      const std::string_view spelling = tokenizer_->bytes_of(id);  // Such as <|en|>.
      if (const Language* language = spelling.size() > 4
                                         ? find_language(spelling.substr(2, spelling.size() - 4))
                                         : nullptr) {
        languages_[language] = id;
      }
    }
  }
}

void WhisperGrammar::check(const SpeechHints& hints) const {
  const Language* language = hints.language;
  if (languages_.empty() && (hints.translates || (language != nullptr && language->code != "en"))) {
    fail("this Whisper model knows only English; one without .en in its name knows more");
  }
  if (!languages_.empty() && language != nullptr && !languages_.contains(language)) {
    fail("this Whisper model does not know {}", language->name);
  }
}

const Language* WhisperGrammar::detect_language(std::span<const float> logits) const {
  const auto logit_of = [&](const auto& entry) { return logits[entry.second]; };
  return languages_.empty() ? find_language("en")
                            : std::ranges::max_element(languages_, {}, logit_of)->first;
}

double WhisperGrammar::no_speech_probability(std::span<const float> logits) const {
  return std::exp(logits[no_times_ - 1] - log_sum_exp(logits));
}

std::vector<int32_t> WhisperGrammar::prompt(const SpeechHints& hints) const {
  std::vector<int32_t> tokens;
  if (const std::string context(trim(hints.context)); !context.empty()) {
    // The model was trained with up to half of its context for this, and the end counts the most.
    tokens = tokenizer_->encode_marked({" " + context, Origin::data});
    std::erase_if(tokens, [&](int32_t token) { return token >= end_; });
    tokens.erase(tokens.begin(),
                 tokens.end() - std::min<ptrdiff_t>(std::ssize(tokens), context_tokens_ / 2 - 1));
    tokens.insert(tokens.begin(), previous_);
  }
  tokens.push_back(start_);
  if (!languages_.empty()) {
    tokens.push_back(languages_.at(hints.language));
    tokens.push_back(hints.translates ? translate_ : transcribe_);
  }
  if (!hints.timed) {
    tokens.push_back(no_times_);
  }
  return tokens;
}

void WhisperGrammar::require_times(std::span<float> logits,
                                   std::span<const int32_t> written) const {
  if (written.empty()) {
    forbid(logits, 0, first_time_);
    forbid(logits, first_time_ + kLatestFirstTime + 1, logits.size());
    return;
  }
  const bool follows_time = is_time(written.back());
  const bool has_closed = follows_time && written.size() > 1 && !is_time(written.end()[-2]);
  if (has_closed) {
    forbid(logits, 0, end_);
  } else if (follows_time) {
    forbid(logits, first_time_, logits.size());
  }
  // Time never goes back, and a phrase takes some.
  forbid(logits, first_time_, std::ranges::max(written) + (has_closed ? 0 : 1));
  // The chance of a pause is spread over many neighbouring times.
  if (log_sum_exp(logits.subspan(first_time_)) > std::ranges::max(logits.first(first_time_))) {
    forbid(logits, 0, first_time_);
  }
}

WhisperGrammar::Choice WhisperGrammar::choose(std::span<float> logits,
                                              std::span<const int32_t> written,
                                              const SpeechHints& hints) const {
  for (const int token : never_written_) {
    forbid(logits, token, token + 1);
  }
  for (const int token : std::span(never_first_).first(written.empty() ? never_first_.size() : 0)) {
    forbid(logits, token, token + 1);
  }
  forbid(logits, end_ + 1, hints.timed ? first_time_ : logits.size());
  if (hints.timed) {
    require_times(logits, written);
  }

  int32_t winner = end_;
  float best = kForbidden;
  const auto draw = static_cast<int32_t>(written.size());
  for (int32_t token = 0; token < std::ssize(logits); ++token) {
    const float noise = hints.temperature > 0 ? sampling_noise(hints.seed, draw, token) : 0;
    if (const float score = logits[token] + hints.temperature * noise; score > best) {
      best = score;
      winner = token;
    }
  }
  return {winner, logits[winner] - log_sum_exp(logits)};
}

std::optional<double> WhisperGrammar::read(std::span<const int32_t> written,
                                           Transcript& clip) const {
  Phrase open{.end = clip.seconds};
  std::optional<double> last_end;
  const auto close = [&] {
    open.text = decode(*tokenizer_, open.tokens);
    clip.add(std::exchange(open, {.start = open.end, .end = clip.seconds}));
  };
  bool ends_closed = false;
  for (const int32_t token : written) {
    const double time = std::min((token - first_time_) * kSecondsPerTimeToken, clip.seconds);
    ends_closed = is_time(token) && !open.tokens.empty();
    if (ends_closed) {
      last_end = open.end = time;
      close();
    } else if (is_time(token)) {
      open.start = time;
    } else {
      open.tokens.push_back(token);
    }
  }
  if (!ends_closed && last_end && *last_end >= kLeastPassSeconds &&
      clip.seconds - *last_end >= kLeastPassSeconds) {
    return last_end;
  }
  close();
  return std::nullopt;
}

}  // namespace sloop
