#include "models/qwen3_asr/audio_tower.h"

#include <algorithm>
#include <limits>
#include <memory>

#include "media/audio/reader.h"
#include "media/program.h"
#include "models/qwen3/qwen3.h"

namespace sloop {
namespace {

constexpr int kFramesOfChunk = AudioEncoderShape::kChunkFrames;
constexpr int kRowsOfChunk = AudioEncoderShape::shrunk(kFramesOfChunk);
constexpr int kWindowsOfBatch = 8;
constexpr size_t kLeastHeardSamples = kSpeechRate / 2;

struct SoundWindow final : MediaInput {
  std::vector<float> features;  // [frames, bands], with zeros up to the end of the last chunk.
};

int rows_of_frames(int frames) {
  return frames / kFramesOfChunk * kRowsOfChunk +
         AudioEncoderShape::shrunk(frames % kFramesOfChunk);
}

BatchLimits window_limits(const AudioEncoderShape& shape) {
  const int rows = rows_of_frames(shape.window_frames);
  return {
      .prompt_rows = kWindowsOfBatch * rows, .sequences = kWindowsOfBatch, .context_tokens = rows};
}

}  // namespace

AudioTower::AudioTower(const TowerSource& source)
    : config_(qwen3_asr_parts(source.config).section("audio_config")),
      shape_(config_),
      token_(qwen3_asr_parts(source.config)
                 .integer("audio_token_id", {0, kVocabularyRange.most}, 151676)),
      log_mel_(shape_.bands),
      limits_(window_limits(shape_)),
      encoder_(source.backend, source.weights, std::nullopt, [this](ModelBuilder& builder) {
        return std::make_unique<AudioEncoder>(config_, builder);
      }) {
  const Config text = qwen3_asr_parts(source.config).section("text_config");
  if (shape_.output_width != text.integer("hidden_size", kHiddenRange)) {
    config_.refuse("output_dim", "must be the text model's hidden_size");
  }
}

TowerInfo AudioTower::info() const {
  const size_t weight_bytes = encoder_.info().weight_bytes;
  return {.width = shape_.output_width,
          .most_rows = limits_.prompt_rows,
          .most_inputs = limits_.sequences,
          .weight_bytes = weight_bytes,
          .working_bytes = encoder_.bytes(limits_) - weight_bytes +
                           ConvolutionMemory::bytes(encoder_.backend(), shape_) +
                           window_values() * sizeof(float)};
}

std::string_view AudioTower::placeholder(MediaKind kind) const {
  return kind == MediaKind::audio ? "<|audio_pad|>" : "";
}

std::vector<MediaPiece> AudioTower::prepare(MediaKind /*kind*/, std::string_view file) const {
  std::vector<float> samples;
  AudioReader(memory_file(file), kMostSeconds).fill(samples, std::numeric_limits<size_t>::max());
  return hear(samples);
}

std::vector<MediaPiece> AudioTower::hear(std::span<const float> samples) const {
  const std::vector<float> features = log_mel_.compute(samples, kLeastHeardSamples);
  std::vector<MediaPiece> pieces;
  for (std::span rest = features; !rest.empty();) {
    const std::span own = rest.first(std::min(rest.size(), window_values()));
    rest = rest.subspan(own.size());
    const auto window = std::make_shared<SoundWindow>();
    window->digest = digest_media({std::as_bytes(own)});
    window->token = token_;
    window->rows = rows_of_frames(static_cast<int>(own.size()) / shape_.bands);
    window->features.assign(own.begin(), own.end());
    window->features.resize(round_up(own.size(), static_cast<size_t>(shape_.places(0))));
    window->host_bytes = window->features.size() * sizeof(float);
    pieces.push_back(MediaPiece::whole(window));
  }
  return pieces;
}

void AudioTower::load(const LoadProgress& progress) {
  encoder_.load(limits_, progress);
  convolution_memory_.emplace(encoder_.backend(), shape_);
  features_ = DeviceArray<float>(encoder_.backend(), window_values());
}

std::vector<Tensor> AudioTower::encode(std::span<const MediaInput* const> inputs) {
  const AudioEncoder& network = encoder_.network();
  Pack pack(limits_);
  for (const MediaInput* input : inputs) {
    const auto first_row = static_cast<int>(pack.rows().size());
    for (Row& row : pack.add(input->rows, Mask::bidirectional)) {
      row.positions[0] %= kRowsOfChunk;
    }
    features_.upload(dynamic_cast<const SoundWindow&>(*input).features);
    float* chunk = features_.data();
    for (int row = 0; row < input->rows; row += kRowsOfChunk, chunk += shape_.places(0)) {
      network.convolve(encoder_.backend(), *convolution_memory_, chunk,
                       {first_row + row, std::min(kRowsOfChunk, input->rows - row)});
    }
  }
  return {network.forward(encoder_.begin(pack))};
}

std::unique_ptr<Tower> open_audio_tower(const TowerSource& source) {
  return std::make_unique<AudioTower>(source);
}

}  // namespace sloop
