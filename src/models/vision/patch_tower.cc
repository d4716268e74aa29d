#include "models/vision/patch_tower.h"

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>

namespace sloop {
namespace {

// Enough for the small frames of a long video to fill a batch.
constexpr int kMostImagesOfBatch = 64;

// Scales one frame of some patches into `tensor`, whose elements `convert` makes.
template <typename Element, typename Convert>
void upload_frame(Backend& backend, std::span<const uint8_t> values, const PixelScale& scale,
                  const Tensor& tensor, Convert convert) {
  std::array<std::array<Element, 256>, Image::kChannels> table{};
  for (int channel = 0; channel < Image::kChannels; ++channel) {
    for (int value = 0; value < 256; ++value) {
      const float level = static_cast<float>(value) / 255;
      table[channel][value] = convert((level - scale.mean[channel]) / scale.deviation[channel]);
    }
  }
  // In pieces that stay in the CPU's cache.
  constexpr int kPieceRows = 256;
  std::vector<Element> piece(kPieceRows * tensor.stride);
  const uint8_t* pixel = values.data();
  for (int first = 0; first < tensor.rows; first += kPieceRows) {
    const int rows = std::min(kPieceRows, tensor.rows - first);
    for (int row = 0; row < rows; ++row) {
      Element* next = &piece[row * tensor.stride];
      for (int column = 0; column < tensor.columns; column += Image::kChannels) {
        for (const auto& channel : table) {
          *next++ = channel[*pixel++];
        }
      }
    }
    backend.upload(tensor.row<Element>(first),
                   std::as_bytes(std::span(piece).first(rows * tensor.stride)));
  }
}

}  // namespace

PatchTower::PatchTower(const TowerSource& source, const Design& design)
    : backend_(source.backend),
      patching_(design.patching),
      limits_{.prompt_rows = design.most_rows * patching_.block_patches(),
              .sequences = kMostImagesOfBatch,
              .context_tokens = design.most_rows * patching_.block_patches()},
      encoder_(backend_, source.weights, std::nullopt, design.build),
      info_{.width = design.width,
            .levels = design.levels,
            .most_rows = design.most_rows,
            .most_inputs = kMostImagesOfBatch,
            .weight_bytes = encoder_.info().weight_bytes} {
  info_.working_bytes = encoder_.bytes(limits_) - info_.weight_bytes + own_bytes();
}

size_t PatchTower::own_bytes() const {
  const ScalarType type = backend_.activation_type();
  const int patches = limits_.prompt_rows;
  return DeviceTensor::bytes(type, patches, patching_.frame_values()) +
         DeviceTensor::bytes(type, patches, patching_.frames * patching_.frame_values()) +
         (sizeof(int32_t) + sizeof(PatchNetwork::TableTaps)) * patches +
         info_.levels * DeviceTensor::bytes(type, info_.most_rows, info_.width);
}

void PatchTower::load(const LoadProgress& progress) {
  encoder_.load(limits_, progress);
  const ScalarType type = backend_.activation_type();
  const int patches = limits_.prompt_rows;
  frame_ = DeviceTensor(backend_, type, patches, patching_.frame_values());
  pixels_ = DeviceTensor(backend_, type, patches, patching_.frames * patching_.frame_values());
  std::vector<int32_t> counting(patches);
  std::iota(counting.begin(), counting.end(), 0);
  counting_ = DeviceArray<int32_t>(backend_, counting);
  table_rows_ = DeviceArray<int32_t>(backend_, counting.size() * PatchPass::kTableTaps);
  table_shares_ = DeviceArray<float>(backend_, table_rows_.size());
  for (int level = 0; level < info_.levels; ++level) {
    outputs_.emplace_back(backend_, type, info_.most_rows, info_.width);
  }
}

std::vector<Tensor> PatchTower::encode(std::span<const MediaInput* const> inputs) {
  Pack pack(limits_);
  int count = 0;
  for (const MediaInput* input : inputs) {
    const auto& patches = dynamic_cast<const Patches&>(*input);
    upload_places(patches, pack.add(patches.count(), Mask::bidirectional), count);
    upload_pixels(patches, count);
    count += patches.count();
  }
  std::vector<Tensor> levels;
  for (const DeviceTensor& output : outputs_) {
    levels.push_back(output.view().first_rows(count / patching_.block_patches()));
  }
  const PatchPass pass{encoder_.begin(pack),
                       pixels_.view().first_rows(count),
                       {.data = table_rows_.data(), .taps = PatchPass::kTableTaps},
                       table_shares_.data(),
                       {.data = counting_.data(), .taps = patching_.block_patches()}};
  encoder_.network().forward(pass, levels);
  return levels;
}

void PatchTower::upload_places(const Patches& patches, std::span<Row> rows, int first) {
  std::vector<int32_t> table_rows;
  std::vector<float> shares;
  for (int patch = 0; patch < patches.count(); ++patch) {
    const Patches::Place place = patches.place_of(patch);
    rows[patch].positions = {0, place.line, place.column};
    for (const auto& [row, share] : encoder_.network().table_taps(patches, place)) {
      table_rows.push_back(row);
      shares.push_back(share);
    }
  }
  table_rows_.upload(table_rows, static_cast<size_t>(first) * PatchPass::kTableTaps);
  table_shares_.upload(shares, static_cast<size_t>(first) * PatchPass::kTableTaps);
}

void PatchTower::upload_pixels(const Patches& patches, int first) {
  const Tensor frame = frame_.view().first_rows(patches.count());
  for (int index = 0; index < patching_.frames; ++index) {
    const bool is_new = index < std::ssize(patches.frames);
    if (is_new && frame.type == ScalarType::f32) {
      upload_frame<float>(backend_, patches.frames[index], patches.scale, frame, std::identity());
    } else if (is_new) {
      upload_frame<uint16_t>(backend_, patches.frames[index], patches.scale, frame, float_to_bf16);
    }
    backend_.copy_rows({.input = frame,
                        .output = pixels_.view().slice_rows(first, frame.rows),
                        .first_column = index * frame.columns});
  }
}

}  // namespace sloop
