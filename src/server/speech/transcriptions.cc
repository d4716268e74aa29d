#include <fmt/format.h>

#include <algorithm>
#include <mutex>
#include <random>
#include <utility>

#include "base/printable.h"
#include "media/program.h"
#include "server/form.h"
#include "server/openai/replies.h"
#include "server/speech/replies.h"
#include "server/speech/routes.h"
#include "tasks/speech/transcriber.h"

namespace sloop::server::speech {
namespace {

TranscriptFormat read_transcript_format(const Form& form) {
  const std::string name = form.text("response_format", "json");
  const auto found = std::ranges::find(kTranscriptFormatNames, name);
  if (found == kTranscriptFormatNames.end()) {
    Form::refuse("response_format",
                 fmt::format("must be one of {}, not {}", fmt::join(kTranscriptFormatNames, ", "),
                             printable(name)));
  }
  return static_cast<TranscriptFormat>(found - kTranscriptFormatNames.begin());
}

// Fields that are neither read nor refused are taken for hints.
void refuse_unsupported_parts(const Form& form) {
  for (const Form::Part& part : form.parts()) {
    if (part.name == "timestamp_granularities" && part.value != "segment") {
      Form::refuse(part.name, "can only be segment; words are not timed");
    }
    if (part.name == "include" || part.name.starts_with("known_speaker")) {
      Form::refuse(printable(part.name), "is not supported");
    }
  }
}

SpeechHints read_hints(const Form& form) {
  constexpr double kLargestSeed = 0x1p53;
  SpeechHints hints{
      .context = form.text("prompt"),
      .temperature = static_cast<float>(form.number("temperature", 0, 2).value_or(0))};
  const std::optional<double> seed = form.number("seed", -kLargestSeed, kLargestSeed);
  hints.seed = seed ? static_cast<int64_t>(*seed) : std::random_device()();
  if (const std::optional<double> limit = form.number("max_completion_tokens", 1, 1 << 30)) {
    hints.max_tokens = static_cast<int>(*limit);
  }
  const std::string language = form.text("language");
  try {
    hints.language = choose_language(language);
  } catch (const Error& error) {
    Form::refuse("language", error.what());
  }
  return hints;
}

// Server-sent events. A pulse comes from the connection's thread.
class TranscriptStream : public std::enable_shared_from_this<TranscriptStream> {
 public:
  explicit TranscriptStream(std::shared_ptr<Responder> responder)
      : responder_(std::move(responder)) {}

  void begin() {
    responder_->begin({.content_type = "text/event-stream",
                       .headers = {{"Cache-Control", "no-cache"}, {"X-Accel-Buffering", "no"}}},
                      [weak = weak_from_this()] {
                        if (const auto stream = weak.lock()) {
                          stream->write_text("");
                        }
                      });
  }

  void write_text(const std::string& text) {
    write(object({{"type", "transcript.text.delta"}, {"delta", text}}).text(), /*ends=*/false);
  }

  void write(const std::string& json, bool ends) {
    const std::scoped_lock lock(mutex_);
    if (!std::exchange(ended_, ended_ || ends)) {
      responder_->write(fmt::format("data: {}\n\n{}", json, ends ? "data: [DONE]\n\n" : ""));
      if (ends) {
        responder_->end();
      }
    }
  }

 private:
  std::shared_ptr<Responder> responder_;
  std::mutex mutex_;
  bool ended_ = false;
};

struct UploadJob {
  void answer_whole() {
    try {
      responder->send(transcript_response(model.transcribe(audio, hints, stop.get_token()), format,
                                          hints.translates));
    } catch (const std::exception& error) {
      responder->send(openai::shape_error(error));
    }
  }

  void answer_in_stream() {
    const auto stream = std::make_shared<TranscriptStream>(responder);
    stream->begin();
    try {
      const Transcript transcript = model.transcribe(
          audio, hints, stop.get_token(), [&](const Transcript& so_far, size_t first_new_phrase) {
            stream->write_text(so_far.text(first_new_phrase));
          });
      stream->write(
          object({{"type", "transcript.text.done"}}).add(brief_transcript(transcript)).text(),
          /*ends=*/true);
    } catch (const std::exception& error) {
      stream->write(openai::shape_error(error).body, /*ends=*/true);
    }
  }

  Transcriber& model;
  AudioReader audio;
  SpeechHints hints;
  TranscriptFormat format;
  std::shared_ptr<Responder> responder;
  std::stop_source stop;
};

AudioReader open_upload(const Form::Part& file) {
  const std::string name = file.file_name.empty() ? "file" : "file " + printable(file.file_name);
  try {
    return AudioReader(memory_file(file.value), kMostRecordingSeconds);
  } catch (const Error& error) {
    throw ApiError(400, fmt::format("{}: {}", name, error.what()), "file");
  }
}

void answer_upload(const Request& request, const Catalog& models,
                   const std::shared_ptr<Responder>& responder, bool translates) {
  const Form form(request);
  auto& model =
      dynamic_cast<Transcriber&>(*models.choose(Task::transcribe, form.text("model")).runner);
  refuse_unsupported_parts(form);
  const TranscriptFormat format = read_transcript_format(form);
  SpeechHints hints = read_hints(form);
  hints.translates = translates;
  hints.timed = has_times(format);
  model.check(hints);
  const bool streamed = form.flag("stream");
  if (streamed && (hints.timed || !responder->can_stream())) {
    Form::refuse("stream", "needs a response_format of json or text");
  }
  const Form::Part* file = form.find("file");
  if (file == nullptr) {
    Form::refuse("file", "is required");
  }

  const auto upload = std::make_shared<UploadJob>(
      UploadJob{model, open_upload(*file), std::move(hints), format, responder, {}});
  responder->on_abandoned([stop = upload->stop] { std::stop_source(stop).request_stop(); });
  model.submit(file->value.size(), upload->stop, [upload, streamed] {
    streamed ? upload->answer_in_stream() : upload->answer_whole();
  });
}

}  // namespace

void transcribe(const Request& request, const Catalog& models,
                const std::shared_ptr<Responder>& responder) {
  answer_upload(request, models, responder, /*translates=*/false);
}

void translate(const Request& request, const Catalog& models,
               const std::shared_ptr<Responder>& responder) {
  answer_upload(request, models, responder, /*translates=*/true);
}

}  // namespace sloop::server::speech
