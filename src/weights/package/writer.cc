#include "weights/package/writer.h"

#include <fcntl.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <future>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "weights/package/checksum.h"

namespace sloop::package {
namespace {

namespace fs = std::filesystem;

constexpr size_t kPieceBytes = size_t{2} << 20;
// How often the source's pages are given back. A piece is made from at most 8 times its size.
constexpr size_t kPiecesBetweenDrops = 64;

class NewFile {
 public:
  explicit NewFile(const fs::path& path)
      : path_(path), file_(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) {
    check(file_.is_open());
  }

  [[nodiscard]] size_t bytes() const { return bytes_; }

  void append(std::span<const std::byte> bytes) {
    check(file_.write_all(bytes));
    checksum_.add(bytes);
    bytes_ += bytes.size();
  }
  void append(std::string_view text) { append(std::as_bytes(std::span(text))); }

  ListedFile finish() {
    check(fsync(file_.number()) == 0);
    return {bytes_, checksum_.digits()};
  }

 private:
  void check(bool succeeded) const {
    if (!succeeded) {
      fail("cannot write {}: {}", path_.string(), last_system_error());
    }
  }

  fs::path path_;
  Descriptor file_;
  Checksum checksum_;
  size_t bytes_ = 0;
};

// With its length before it, and spaces after it so that the data start on a page.
std::string safetensors_header(const std::vector<PendingTensor>& tensors) {
  nlohmann::json json;
  size_t offset = 0;
  for (const PendingTensor& tensor : tensors) {
    json[tensor.name] = {{"dtype", tensor.dtype},
                         {"shape", tensor.shape},
                         {"data_offsets", {offset, offset + tensor.bytes()}}};
    offset += tensor.bytes();
  }
  std::string header = std::string(sizeof(uint64_t), '\0') + json.dump();
  header.resize(round_up(header.size(), 4096), ' ');
  const uint64_t length = header.size() - sizeof(length);
  std::memcpy(header.data(), &length, sizeof(length));
  return header;
}

// Pieces are made side by side, and written in order.
void append_tensors(const Contents& contents, size_t threads, NewFile& file,
                    const std::function<void()>& on_piece) {
  std::deque<std::future<std::vector<std::byte>>> pieces;
  size_t written = 0;
  const auto write_until = [&](size_t left) {
    for (; pieces.size() > left; pieces.pop_front()) {
      file.append(pieces.front().get());
      on_piece();
      if (++written % kPiecesBetweenDrops == 0) {
        contents.drop_pages();
      }
    }
  };
  for (const PendingTensor& tensor : contents.tensors) {
    const size_t piece_units = divide_up(kPieceBytes, tensor.unit_bytes);
    for (size_t first = 0; first < tensor.units; first += piece_units) {
      write_until(threads - 1);
      pieces.push_back(std::async(std::launch::async, [&tensor, first, piece_units] {
        const size_t count = std::min(piece_units, tensor.units - first);
        std::vector<std::byte> bytes(count * tensor.unit_bytes);
        tensor.make(first, count, bytes.data());
        return bytes;
      }));
    }
  }
  write_until(0);
}

}  // namespace

size_t write(const Contents& contents, Destination& destination, int threads,
             const Progress& progress) {
  const std::string header = safetensors_header(contents.tensors);
  size_t total = header.size() + manifest_text(contents.manifest).size();
  for (const PendingTensor& tensor : contents.tensors) {
    total += tensor.bytes();
  }
  for (const auto& [name, text] : contents.small_files) {
    total += text.size();
  }
  destination.check_space(total);

  Manifest manifest = contents.manifest;
  NewFile weights(destination.claim(kWeightsFile));
  weights.append(header);
  append_tensors(contents, threads, weights, [&] {
    progress(static_cast<double>(weights.bytes()) / static_cast<double>(total));
  });
  manifest.files[kWeightsFile] = weights.finish();

  const auto write_text = [&](const std::string& name, std::string_view text) {
    NewFile file(destination.claim(name));
    file.append(text);
    return file.finish();
  };
  for (const auto& [name, text] : contents.small_files) {
    manifest.files[name] = write_text(name, text);
  }
  write_text(kManifestFile, manifest_text(manifest));
  destination.finish();
  return total;
}

}  // namespace sloop::package
