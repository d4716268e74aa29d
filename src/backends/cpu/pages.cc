#include "backends/cpu/pages.h"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <system_error>

#include "base/error.h"

namespace sloop::cpu {

Buffer map_pages(size_t bytes) {
  const size_t length = std::max<size_t>(bytes, 1);
  void* address = mmap(nullptr, length, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (address == MAP_FAILED) {
    const std::error_code error(errno, std::generic_category());
    fail("cannot allocate {} bytes: {}", bytes, error.message());
  }
  return {static_cast<std::byte*>(address), [length](std::byte* data) { munmap(data, length); }};
}

Buffer map_huge_pages(size_t bytes) {
  constexpr size_t kHugePageBytes = size_t{2} << 20;
  Buffer mapping = map_pages(bytes + kHugePageBytes);
  const auto address = reinterpret_cast<uintptr_t>(mapping.get());
  std::byte* aligned = mapping.get() + (round_up(address, kHugePageBytes) - address);
  madvise(aligned, bytes, MADV_HUGEPAGE);  // Only advice: small pages work too.
  const Buffer::deleter_type unmap = mapping.get_deleter();
  return {aligned, [unmap, start = mapping.release()](std::byte*) { unmap(start); }};
}

}  // namespace sloop::cpu
