#pragma once

#include <cstddef>
#include <future>
#include <memory>
#include <stop_token>
#include <vector>

#include "tasks/open.h"
#include "tasks/speech/transcript.h"

namespace sloop {

// One family of speech model: from a clip to its words. Its constructor checks the files and plans
// the memory. Once it is loaded, every call is safe from any thread.
class Recognizer {
 public:
  struct Traits {
    TaskInfo info;            // Its batch_inputs is how many clips run together.
    size_t longest_clip = 0;  // In samples.
    // A short or quiet clip may be taken for another language, and then be translated into that.
    // So what is detected in a recording's first speech holds for the rest.
    bool keeps_language = false;
  };

  Recognizer() = default;
  Recognizer(const Recognizer&) = delete;
  Recognizer& operator=(const Recognizer&) = delete;
  virtual ~Recognizer() = default;

  [[nodiscard]] virtual const Traits& traits() const = 0;
  // Fails, with the reason, for what the model cannot do.
  virtual void check(const SpeechHints& hints) const = 0;

  virtual void load(const LoadProgress& progress) = 0;
  [[nodiscard]] virtual Health health() const = 0;

  // Sets a clip going, after computing its features on the caller's thread. The result may be
  // deferred, so only get() is sure to finish it. After a stop, that soon throws a Refusal.
  virtual std::future<Transcript> start(std::vector<float> samples, const SpeechHints& hints,
                                        std::stop_token stop) = 0;
};

// The source must outlive them.
std::unique_ptr<Recognizer> open_whisper(const TaskSource& source);
std::unique_ptr<Recognizer> open_qwen3_asr(const TaskSource& source);

}  // namespace sloop
