#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/kernels/panel.h"

SLOOP_BEGIN_KERNELS
namespace {

uint32_t stream(std::span<const std::byte> bytes) {
  Floats digest{};
  for (size_t offset = 0; offset < bytes.size(); offset += kCacheLineBytes) {
    prefetch(&bytes[offset] + kPrefetchDistance, kCacheLineBytes);
    digest = max(digest, load(&bytes[offset]));
  }
  return bit_cast<uint32_t>(max_of_lanes(digest));
}

}  // namespace

const KernelSet kKernels = {.panel_width = kPanelWidth,
                            .pack = pack,
                            .embed = embed,
                            .linear = linear,
                            .attention = attention,
                            .delta_rule = delta_rule,
                            .sample = sample,
                            .stream = stream};

SLOOP_END_KERNELS
