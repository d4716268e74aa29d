// Reads a file of torch.save(). A checksum would stop any change to its pickle, so an input that is
// no archive is taken for the pickle of one.

#include <zlib.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "base/error.h"
#include "weights/torch_file.h"

namespace sloop::fuzz {
namespace {

std::string little_endian(uint64_t value, size_t size) {
  return {reinterpret_cast<const char*>(&value), size};
}

// With zeros for all that a reader has no need of.
std::string stored_archive(const std::map<std::string, std::string>& members) {
  std::string archive;
  std::string directory;
  for (const auto& [name, bytes] : members) {
    const uLong checksum = crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
    directory += "PK\1\2" + std::string(12, '\0') + little_endian(checksum, 4) +
                 little_endian(bytes.size(), 4) + little_endian(bytes.size(), 4) +
                 little_endian(name.size(), 2) + std::string(12, '\0') +
                 little_endian(archive.size(), 4) + name;
    archive += "PK\3\4" + std::string(26, '\0') + bytes;
  }
  return archive + directory + "PK\5\6" + std::string(6, '\0') + little_endian(members.size(), 6) +
         little_endian(archive.size(), 6);
}

void read_saved_tensors(std::string_view input) {
  const std::string storage(96, '\x3f');
  read_torch_file(input.starts_with("PK") ? std::string(input)
                                          : stored_archive({{"a/data.pkl", std::string(input)},
                                                            {"a/data/0", storage},
                                                            {"a/data/1", storage}}),
                  "input");
}

}  // namespace
}  // namespace sloop::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    sloop::fuzz::read_saved_tensors({reinterpret_cast<const char*>(data), size});
  } catch (const sloop::Error&) {
    // A refusal is the right answer to most inputs.
  }
  return 0;
}
