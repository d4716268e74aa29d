#include <webp/decode.h>
#include <webp/demux.h>

#include <memory>

#include "base/error.h"
#include "media/image/codecs.h"

namespace sloop {

// The decoder of animations takes a still image as one frame.
StoredImage decode_webp(std::string_view file) {
  const WebPData data{reinterpret_cast<const uint8_t*>(file.data()), file.size()};
  int width = 0;
  int height = 0;
  if (WebPGetInfo(data.bytes, data.size, &width, &height) == 0) {
    fail("the WebP file is damaged: its header cannot be read");
  }
  StoredImage stored{.image = {.size = checked_size(width, height)}};

  const std::unique_ptr<WebPAnimDecoder, void (*)(WebPAnimDecoder*)> decoder(
      WebPAnimDecoderNew(&data, nullptr), WebPAnimDecoderDelete);
  WebPAnimInfo canvas{};
  uint8_t* rgba = nullptr;
  int milliseconds = 0;
  if (!decoder || WebPAnimDecoderGetInfo(decoder.get(), &canvas) == 0 ||
      checked_size(canvas.canvas_width, canvas.canvas_height) != stored.image.size ||
      WebPAnimDecoderGetNext(decoder.get(), &rgba, &milliseconds) == 0) {
    fail("the WebP file is damaged or cut short");
  }
  stored.image.values.resize(stored.image.size.pixels() * Image::kChannels);
  lay_over_white(rgba, stored.image.size.pixels(), stored.image.values.data());

  WebPChunkIterator exif{};
  if (WebPDemuxGetChunk(WebPAnimDecoderGetDemuxer(decoder.get()), "EXIF", 1, &exif) != 0) {
    stored.orientation =
        read_exif_orientation({reinterpret_cast<const char*>(exif.chunk.bytes), exif.chunk.size});
    WebPDemuxReleaseChunkIterator(&exif);
  }
  return stored;
}

}  // namespace sloop
