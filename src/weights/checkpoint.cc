#include "weights/checkpoint.h"

#include <utility>

#include "base/error.h"
#include "weights/safetensors_weights.h"

namespace sloop {
namespace {

namespace fs = std::filesystem;

class FolderCheckpoint final : public Checkpoint {
 public:
  explicit FolderCheckpoint(fs::path folder) : folder_(std::move(folder)) {}

  [[nodiscard]] bool has(const std::string& name) const override {
    return fs::exists(folder_ / name);
  }
  [[nodiscard]] std::string origin(const std::string& name) const override {
    return folder_ / name;
  }
  [[nodiscard]] std::unique_ptr<WeightSource> open_weights() const override {
    return std::make_unique<SafetensorsWeights>(folder_);
  }

 private:
  [[nodiscard]] std::string contents(const std::string& name, size_t max_bytes) const override {
    return read_text_file(folder_ / name, max_bytes);
  }

  fs::path folder_;
};

}  // namespace

bool is_checkpoint(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

std::unique_ptr<Checkpoint> open_checkpoint(const fs::path& path) {
  if (!is_checkpoint(path)) {
    fail("{} is not a folder; a model is a folder with config.json and safetensors files",
         path.string());
  }
  return std::make_unique<FolderCheckpoint>(path);
}

}  // namespace sloop
