#pragma once

// What Whisper's decoder reads and may write. A text is
//   [<|startofprev|> context] <|startoftranscript|> language task [<|notimestamps|>] words <end>
// and without <|notimestamps|>, each phrase stands between two tokens that are times.

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "models/whisper/whisper.h"
#include "tasks/speech/transcript.h"
#include "text/tokenizer/tokenizer.h"

namespace sloop {

class WhisperGrammar {
 public:
  WhisperGrammar(const ModelFiles& files, const WhisperShape& shape);

  [[nodiscard]] int32_t start_token() const { return start_; }
  [[nodiscard]] int32_t end_token() const { return end_; }
  void check(const SpeechHints& hints) const;

  // These two take the logits that follow the start token alone.
  [[nodiscard]] const Language* detect_language(std::span<const float> logits) const;
  [[nodiscard]] double no_speech_probability(std::span<const float> logits) const;

  // The hints must have a language.
  [[nodiscard]] std::vector<int32_t> prompt(const SpeechHints& hints) const;

  struct Choice {
    int32_t token = 0;
    double logprob = 0;  // Among the tokens that were allowed.
  };
  // It overwrites the logits.
  [[nodiscard]] Choice choose(std::span<float> logits, std::span<const int32_t> written,
                              const SpeechHints& hints) const;

  // Adds the phrases of a clip. Whisper may leave the clip's end for another pass; this then
  // returns the time at which that is to begin.
  std::optional<double> read(std::span<const int32_t> written, Transcript& clip) const;

 private:
  [[nodiscard]] bool is_time(int32_t token) const { return token >= first_time_; }
  void require_times(std::span<float> logits, std::span<const int32_t> written) const;

  std::unique_ptr<Tokenizer> tokenizer_;
  int context_tokens_;
  int32_t end_;  // Words come before it, and control tokens from it on.
  int32_t start_;
  int32_t translate_;
  int32_t transcribe_;
  int32_t previous_;
  int32_t no_times_;  // The token before it says that there is no speech.
  int32_t first_time_;
  std::map<const Language*, int32_t> languages_;  // Empty if the model knows only English.
  std::vector<int> never_written_;
  std::vector<int> never_first_;
};

}  // namespace sloop
