#include "weights/gguf/projector_weights.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/printable.h"
#include "weights/gguf/weights.h"

namespace sloop::gguf {
namespace {

// The patch weights keep their stored names.
std::map<std::string, TensorView> name_tower_tensors(const File& file, const ProjectorKind& kind) {
  const Renamings renamings = kind.rename(file);
  const std::vector<std::string> frames = kind.patch_weights().stored_frames;
  std::map<std::string, TensorView> views;
  for (const auto& [stored, entry] : file.tensors()) {
    if (stored.starts_with("a.") || stored.starts_with("mm.a.")) {
      continue;
    }
    std::string name(stored);
    const std::string module = name.substr(0, name.rfind('.') + 1);
    if (renamings.contains(name)) {
      name = renamings.at(name);
    } else if (renamings.contains(module)) {
      name.replace(0, module.size(), renamings.at(module));
    } else if (std::ranges::count(frames, name) == 0) {
      fail("{}: tensor {} is no part of the {} towers that Sloop runs with this model",
           entry.origin, printable(stored), kind.name);
    }
    views[name] = {.entry = &entry, .rows = entry.shape.front()};
  }
  return views;
}

class ProjectorWeights final : public WeightSource {
 public:
  ProjectorWeights(const std::shared_ptr<const File>& file, const ProjectorKind& kind)
      : origin_(file->origin()),
        stored_(file, name_tower_tensors(*file, kind)),
        patch_(kind.patch_weights()) {
    const TensorEntry* first = file->find(patch_.stored_frames.front());
    if (first == nullptr || first->shape.size() != 4) {
      fail("{} has no tensor {} of four dimensions", origin_, patch_.stored_frames.front());
    }
    join_frames(first->shape);
  }

  [[nodiscard]] bool has(const std::string& name) const override {
    return name == patch_.name || stored_.has(name);
  }
  [[nodiscard]] bool differ(const std::string& first, const std::string& second) const override {
    return stored_.differ(first, second);
  }
  [[nodiscard]] MatrixPart matrix(const std::string& name, int rows, int columns) const override {
    if (name != patch_.name) {
      return stored_.matrix(name, rows, columns);
    }
    return {.rows = rows, .data = patch_values({rows, columns}).data(), .type = ScalarType::f32};
  }
  [[nodiscard]] MatrixPart stacked(const std::string& name, int count, int rows,
                                   int columns) const override {
    return stored_.stacked(name, count, rows, columns);
  }
  [[nodiscard]] std::vector<float> values(const std::string& name, const Shape& shape,
                                          Distribution random) const override {
    return name == patch_.name ? patch_values(shape) : stored_.values(name, shape, random);
  }
  [[nodiscard]] std::vector<std::filesystem::path> files() const override {
    return stored_.files();
  }
  void drop_pages() const override { stored_.drop_pages(); }

 private:
  void join_frames(const Shape& stored) {
    const int64_t frames = std::ssize(patch_.stored_frames);
    const int64_t channels = stored[1];
    const int64_t pixels = stored[2] * stored[3];
    patch_shape_ = patch_.channels_last ? Shape{stored[0], pixels * channels}
                                        : Shape{stored[0], channels, frames, stored[2], stored[3]};
    for (int64_t frame = 0; frame < frames; ++frame) {
      const std::vector<float> read = stored_.values(patch_.stored_frames[frame], stored, {});
      patch_values_.resize(read.size() * frames);
      for (int64_t index = 0; index < std::ssize(read); ++index) {
        const int64_t plane = index / pixels;  // Counts the outputs' channels.
        const int64_t pixel = index % pixels;
        patch_values_[patch_.channels_last
                          ? (plane / channels * pixels + pixel) * channels + plane % channels
                          : (plane * frames + frame) * pixels + pixel] = read[index];
      }
    }
  }

  [[nodiscard]] const std::vector<float>& patch_values(const Shape& shape) const {
    if (shape != patch_shape_) {
      fail("{}: tensor {} gives {} the shape [{}], but the settings imply [{}]", origin_,
           patch_.stored_frames.front(), patch_.name, fmt::join(patch_shape_, ", "),
           fmt::join(shape, ", "));
    }
    return patch_values_;
  }

  std::string origin_;
  Weights stored_;
  PatchWeights patch_;
  Shape patch_shape_;
  std::vector<float> patch_values_;
};

}  // namespace

std::unique_ptr<WeightSource> open_projector_weights(const std::shared_ptr<const File>& file,
                                                     const ProjectorKind& kind) {
  return std::make_unique<ProjectorWeights>(file, kind);
}

}  // namespace sloop::gguf
