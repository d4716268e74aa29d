#include "weights/gguf/projector.h"

#include <exception>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <vector>

#include "base/error.h"
#include "base/gguf_names.h"
#include "base/printable.h"
#include "weights/gguf/architecture.h"
#include "weights/gguf/config.h"
#include "weights/gguf/projector_weights.h"

namespace sloop::gguf {
namespace {

// Both files are in every message, since either may be the one that the user got wrong.
void check_match(const File& projector, const File& model, const ProjectorKind& kind) {
  const Metadata& metadata = projector.metadata();
  const std::string_view type = metadata.text("clip.vision.projector_type")
                                    .value_or(metadata.text("clip.projector_type").value_or(""));
  const Geometry geometry = read_geometry(model);
  if (metadata.text("general.architecture") != "clip") {
    fail("{} is no mmproj file, so it cannot be the tower of {}", projector.origin(),
         model.origin());
  }
  if (type != kind.name) {
    fail("the mmproj file {} does not match {}: its vision tower is {}, and a {} model needs {}",
         projector.origin(), model.origin(), type.empty() ? "missing" : printable(type),
         geometry.architecture.name, kind.name);
  }
  const TensorEntry* last = projector.find(kind.last_matrix);
  if (last != nullptr && last->shape.front() != geometry.hidden) {
    fail("the mmproj file {} does not match {}: it is for a model of width {}, not {}",
         projector.origin(), model.origin(), last->shape.front(), geometry.hidden);
  }
}

class ProjectorCheckpoint final : public Checkpoint {
 public:
  ProjectorCheckpoint(const std::filesystem::path& path, const File& model,
                      const ProjectorKind& kind)
      : file_(std::make_shared<File>(path)), kind_(kind) {
    check_match(*file_, model, kind);
    nlohmann::json config = nlohmann::json::parse(config_json(model));
    nlohmann::json processors = nlohmann::json::object();
    kind.describe(*file_, model.metadata(), config, processors);
    texts_ = {{"config.json", config.dump()}, {"processor_config.json", processors.dump()}};
  }

  [[nodiscard]] bool has(const std::string& name) const override { return texts_.contains(name); }
  [[nodiscard]] std::string origin(const std::string& name) const override {
    return fmt::format("{} (read as {})", file_->origin(), name);
  }
  [[nodiscard]] std::unique_ptr<WeightSource> open_weights() const override {
    return open_projector_weights(file_, kind_);
  }

 private:
  [[nodiscard]] std::string contents(const std::string& name, size_t /*max_bytes*/) const override {
    if (!has(name)) {
      fail("{} holds nothing that stands for {}", file_->origin(), name);
    }
    return texts_.at(name);
  }

  std::shared_ptr<const File> file_;
  const ProjectorKind& kind_;
  std::map<std::string, std::string> texts_;
};

// A repository may give each quantisation a folder, and keep its mmproj files above those.
std::vector<std::string> projectors_beside(const File& model) {
  std::error_code unreadable;
  const std::filesystem::path folder =
      std::filesystem::absolute(model.origin(), unreadable).parent_path();
  const auto in = [&](const std::filesystem::path& place) {
    std::vector<std::string> paths;
    for (const auto& entry : std::filesystem::directory_iterator(place, unreadable)) {
      paths.push_back(entry.path());
    }
    return gguf_projectors(paths, model.origin());
  };
  const std::vector<std::string> own = in(folder);
  return own.empty() && model.paths().size() > 1 ? in(folder.parent_path()) : own;
}

}  // namespace

std::unique_ptr<Checkpoint> open_projector(const File& model, const std::string& named) {
  const std::string_view architecture = find_architecture(model.metadata()).name;
  const ProjectorKind* kind = find_projector_kind(architecture);
  if (kind == nullptr && !named.empty()) {
    fail("the mmproj file {} does not match {}: Sloop runs no tower with a {} model", named,
         model.origin(), architecture);
  }
  if (kind == nullptr) {
    return nullptr;
  }
  std::exception_ptr first_failure;
  for (const std::string& path : named.empty() ? projectors_beside(model) : std::vector{named}) {
    try {
      return std::make_unique<ProjectorCheckpoint>(path, model, *kind);
    } catch (const Error&) {
      first_failure = first_failure ? first_failure : std::current_exception();
    }
  }
  if (first_failure) {
    std::rethrow_exception(first_failure);
  }
  return nullptr;
}

}  // namespace sloop::gguf
