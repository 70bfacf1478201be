// Looks over an MX panel once its codes and scales are in place.
#pragma once

#include "cpu/kernels.hpp"
#include "cpu/simd/atoms.hpp"

namespace cubemm::cpu {
namespace {

template <DType kFormat>
class PanelSurvey {
 public:
  PanelSurvey(uint8_t* panel, const PanelLayout& layout, int64_t blocks)
      : panel_(panel), layout_(layout), blocks_(blocks), columns_(layout.word_stride / 4) {}

  ExponentRange run() const {
    ExponentRange scales = scale_range();
    if (!is_usual_scale(scales.low) || !is_usual_scale(scales.high)) {
      neutralise_zero_blocks();
      scales = scale_range();
    }
    return range_of_weights(kFormat, scales.low, scales.high, mark_plain_blocks());
  }

 private:
  static constexpr MxFormat kElement = mx_format(kFormat);

  uint8_t* block_at(int64_t block) const {
    return panel_ + layout_.codes + block * layout_.block_stride;
  }

  ExponentRange scale_range() const {
    auto low = splat<U8x16>(uint8_t{kNanScale});
    U8x16 high{};
    for (int64_t block = 0; block < blocks_; ++block) {
      for (int64_t col = 0; col < columns_; col += kStripWidth) {
        const auto scales = load<U8x16>(block_at(block) + layout_.scales + col);
        low = min(low, scales);
        high = max(high, scales);
      }
    }
    return {reduce_min(low)[0], reduce_max(high)[0]};
  }

  /// Quantisers give an all-zero block the lowest scale, which must not force the careful path.
  void neutralise_zero_blocks() const {
    constexpr uint32_t kMagnitudes = kElement.twos_complement ? 0xffffffff
                                     : kElement.bits == 4     ? 0x77777777
                                                              : 0x7f7f7f7f;
    for (int64_t block = 0; block < blocks_; ++block) {
      for (int64_t col = 0; col < columns_; col += kLanes) {
        U32 codes{};
        for (int word = 0; word < kElement.bits; ++word) {
          codes |= load<U32>(block_at(block) + word * layout_.word_stride + 4 * col);
        }
        uint8_t* at = block_at(block) + layout_.scales + col;
        const U32 scales = widen_bytes(at);
        const auto is_unusual = scales - (kScaleBias - kUsualScales) > 2 * kUsualScales;
        const auto is_idle = ((codes & kMagnitudes) == 0) & is_unusual & (scales != kNanScale);
        store_bytes(at, is_idle ? kScaleBias : scales);
      }
    }
  }

  /// Returns whether any element is infinite or NaN.
  bool mark_plain_blocks() const {
    if constexpr (!PanelLayout::has_plain_flags(kFormat)) return false;
    constexpr uint8_t kExponentField = 0x80 - (1 << kElement.mantissa_bits);
    U8 largest{};
    for (int64_t block = 0; block < blocks_; ++block) {
      uint8_t flags[kPanelStrips]{1, 1, 1, 1};
      for (int64_t strip = 0; strip * kStripWidth < columns_; ++strip) {
        auto smallest = splat<U8>(uint8_t{0xff});
        const uint8_t* codes = block_at(block) + strip * kCacheLine;
        CUBEMM_UNROLL
        for (int word = 0; word < kElement.bits; ++word, codes += layout_.word_stride) {
          CUBEMM_UNROLL
          for (int byte = 0; byte < kCacheLine; byte += kVectorBytes) {
            const U8 magnitudes = load<U8>(codes + byte) & 0x7f;
            smallest = min(smallest, magnitudes);
            largest = max(largest, magnitudes);
          }
        }
        flags[strip] = any_zero_byte(smallest & kExponentField) ? 0 : 1;
      }
      for (int strip = 0; strip < kPanelStrips; ++strip) {
        panel_[block * kPanelStrips + strip] = flags[strip];
      }
    }
    return any_above(largest, kElement.largest_code);
  }

  uint8_t* panel_;
  PanelLayout layout_;
  int64_t blocks_;
  int64_t columns_;
};

}  // namespace
}  // namespace cubemm::cpu
