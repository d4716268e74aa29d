#include "tasks/policy/calibration/observation_files.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <sstream>
#include <utility>

#include "base/ascii.h"
#include "base/error.h"
#include "base/json_file.h"
#include "base/mapped_file.h"
#include "base/text_file.h"
#include "media/image.h"
#include "tasks/policy/calibration/npz.h"

namespace sloop {
namespace {

bool is_npz(const std::filesystem::path& path) {
  return lower_case(path.extension().string()) == ".npz";
}

class ManifestLine {
 public:
  ManifestLine(std::filesystem::path folder, std::span<const std::string> image_keys,
               SavedObservation& observation)
      : folder_(std::move(folder)), image_keys_(image_keys), observation_(observation) {}

  // The keys of nested objects are joined with "/".
  void read(const nlohmann::json& object, const std::string& prefix) {
    if (!object.is_object()) {
      fail("an observation must be a JSON object");
    }
    for (const auto& [name, value] : object.items()) {
      const std::string key = prefix + name;
      if (value.is_object()) {
        read(value, key + "/");
      } else if (value.is_string() && std::ranges::count(image_keys_, key) > 0) {
        observation_.fields.add(key, read_picture(folder_ / value.get<std::string>()));
      } else if (value.is_string()) {
        observation_.fields.add(key, value.get<std::string>());
      } else if (!value.is_null()) {
        observation_.fields.add(key, read_numbers(value));
      }
    }
  }

 private:
  Array read_picture(const std::filesystem::path& path) {
    const MappedFile file(path);
    const Image image = decode_image(file.text());
    return {.type = ElementType::u8,
            .shape = {image.size.height, image.size.width, Image::kChannels},
            .bytes = observation_.keep({image.values.begin(), image.values.end()})};
  }

  Field read_numbers(const nlohmann::json& value) {
    std::vector<int64_t> shape;
    for (const nlohmann::json* list = &value; list->is_array(); list = &list->front()) {
      shape.push_back(std::ssize(*list));
      if (list->empty()) {
        break;
      }
    }
    std::string bytes;
    if (!append_numbers(value, shape, bytes)) {
      return UnreadableField{"a list of other things, or of unequal lists"};
    }
    return Array{.shape = std::move(shape), .bytes = observation_.keep(std::move(bytes))};
  }

  // As doubles. Returns whether the value is numbers in that shape.
  static bool append_numbers(const nlohmann::json& value, std::span<const int64_t> shape,
                             std::string& bytes) {
    if (!shape.empty()) {
      return value.is_array() && std::ssize(value) == shape.front() &&
             std::all_of(value.begin(), value.end(), [&](const nlohmann::json& item) {
               return append_numbers(item, shape.subspan(1), bytes);
             });
    }
    if (!value.is_number() && !value.is_boolean()) {
      return false;
    }
    const double number = value.is_boolean() ? (value.get<bool>() ? 1 : 0) : value.get<double>();
    bytes.append(reinterpret_cast<const char*>(&number), sizeof(number));
    return true;
  }

  std::filesystem::path folder_;
  std::span<const std::string> image_keys_;
  SavedObservation& observation_;
};

}  // namespace

std::vector<ObservationFiles::Entry> ObservationFiles::list_entries(
    const std::filesystem::path& path) {
  std::vector<Entry> entries;
  if (std::error_code unreadable; std::filesystem::is_directory(path, unreadable)) {
    for (const auto& file : std::filesystem::directory_iterator(path, unreadable)) {
      // macOS leaves "._NAME" beside each file that it copies.
      if (is_npz(file.path()) && !file.path().filename().string().starts_with('.')) {
        entries.push_back({.file = file.path()});
      }
    }
    if (unreadable) {
      fail("cannot read {}: {}", path.string(), unreadable.message());
    }
    std::ranges::sort(entries, {}, &Entry::file);
  } else if (is_npz(path) && std::filesystem::exists(path, unreadable)) {
    entries.push_back({.file = path});
  } else {
    std::istringstream text(read_text_file(path));
    std::string line;
    for (size_t number = 1; std::getline(text, line); ++number) {
      if (line.find_first_not_of(" \t\r") != std::string::npos) {
        entries.push_back({.file = path, .line_number = number, .line = line});
      }
    }
  }
  return entries;
}

ObservationFiles::ObservationFiles(const std::filesystem::path& path, size_t most) {
  std::vector<Entry> all = list_entries(path);
  if (all.empty()) {
    fail("{} holds no observations; give a folder of NPZ files or a JSONL manifest", path.string());
  }
  const size_t count = std::min(most, all.size());
  for (size_t index = 0; index < count; ++index) {
    entries_.push_back(std::move(all[index * all.size() / count]));
  }
}

void ObservationFiles::visit(size_t index, std::span<const std::string> image_keys,
                             const std::function<void(const Observation&)>& use) const {
  const Entry& entry = entries_.at(index);
  try {
    SavedObservation observation;
    if (entry.line_number == 0) {
      read_npz(MappedFile(entry.file).text(), "the file", observation);
    } else {
      ManifestLine(entry.file.parent_path(), image_keys, observation)
          .read(parse_json(entry.line, "the line"), "");
    }
    use(observation.fields);
  } catch (const Error& error) {
    fail("{}{}: {}", entry.file.string(),
         entry.line_number == 0 ? "" : fmt::format(", line {}", entry.line_number), error.what());
  }
}

}  // namespace sloop
