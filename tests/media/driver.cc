// Writes raw values to stdout, or else a message to stderr with the status 1:
//   image FILE [WIDTH HEIGHT [area]]     the width and height as int32, and then the pixels
//   samples FILE                         floats
//   features FILE BANDS LEAST_SAMPLES    floats
//   whisper FILE MODEL DEVICE TOKEN...   the logits after each token from the fourth on

#include <exception>
#include <iostream>
#include <limits>
#include <span>
#include <string>
#include <vector>

#include "backends/factory.h"
#include "media/audio/log_mel.h"
#include "media/audio/reader.h"
#include "media/image.h"
#include "media/source.h"
#include "models/whisper/runner.h"
#include "weights/checkpoint.h"

namespace sloop {
namespace {

using Words = std::vector<std::string>;

template <typename Value>
void write(const std::vector<Value>& values) {
  std::cout.write(reinterpret_cast<const char*>(values.data()), std::ssize(values) * sizeof(Value));
}

std::vector<float> read_samples(const std::string& path) {
  std::vector<float> samples;
  AudioReader(open_recording(path)).fill(samples, std::numeric_limits<size_t>::max());
  return samples;
}

void write_image(const Words& words) {
  Image image = decode_image(read_media_file(words.at(1)));
  if (words.size() > 2) {
    const auto resize = words.back() == "area" ? resize_area : resize_bicubic;
    image = resize(image, {std::stoi(words[2]), std::stoi(words.at(3))});
  }
  write(std::vector{image.size.width, image.size.height});
  write(image.values);
}

void write_whisper_logits(const Words& words) {
  constexpr int kSlot = 1;
  constexpr size_t kPromptTokens = 4;
  const auto checkpoint = open_checkpoint(words.at(2));
  const auto backend = make_backend({.device = words.at(3)});
  const Config config(checkpoint->read("config.json"), "config.json");
  const auto weights = checkpoint->open_weights();
  WhisperRunner runner(*backend, config, *weights, WeightFormat::bf16, kSlot + 1);
  runner.load({});
  const size_t clip_samples = size_t{LogMel::kHopSamples} * runner.shape().frames();
  runner.listen(kSlot, LogMel(runner.shape().bands).compute(read_samples(words[1]), clip_samples));

  std::vector<int32_t> tokens;
  for (const std::string& word : std::span(words).subspan(4)) {
    tokens.push_back(std::stoi(word));
  }
  write(runner.prompt(kSlot, std::span(tokens).first(kPromptTokens)));
  for (const int32_t token : std::span(tokens).subspan(kPromptTokens)) {
    write(runner.step(std::vector{WhisperRunner::Next{kSlot, token}}));
  }
}

void obey(const Words& words) {
  if (words.at(0) == "image") {
    write_image(words);
  } else if (words[0] == "samples") {
    write(read_samples(words.at(1)));
  } else if (words[0] == "features") {
    write(LogMel(std::stoi(words.at(2))).compute(read_samples(words[1]), std::stoi(words.at(3))));
  } else {
    write_whisper_logits(words);
  }
}

}  // namespace
}  // namespace sloop

int main(int count, char** words) {
  try {
    sloop::obey({words + 1, words + count});
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what();
    return 1;
  }
}
