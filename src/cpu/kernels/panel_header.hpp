// Fills in a panel's header and flags, once its codes and scales are in place.
#pragma once

#include "cpu/kernel_table.hpp"
#include "cpu/kernels/atoms.hpp"

namespace cubemm::cpu {
namespace {

template <DType kFormat>
class PanelHeader {
 public:
  PanelHeader(uint8_t* panel, const PanelLayout& layout, int64_t blocks)
      : panel_(panel), layout_(layout), blocks_(blocks), columns_(layout.word_stride / 4) {}

  void write() const {
    format_of(kFormat).scale == DType::kE8M0 ? find_largest_scales() : bound_half_scales();
    if constexpr (PanelLayout::has_normal_flags(kFormat)) {
      if (mark_normal_blocks()) [[unlikely]]
        mark_special_columns();
    }
  }

 private:
  static constexpr Element kElement = element_of(kFormat);

  uint8_t* block_at(int64_t block) const {
    return panel_ + layout_.codes + block * layout_.block_stride;
  }

  void find_largest_scales() const {
    for (int64_t col = 0; col < kPanelWidth; col += kLineColumns) {
      U8x16 largest{};
      for (int64_t block = 0; col < columns_ && block < blocks_; ++block) {
        largest = max(largest, load<U8x16>(block_at(block) + layout_.scales + col));
      }
      store(panel_ + col, largest);
    }
  }

  /// The code is never below that of 1, so that it also bounds a block's sum before scaling. An
  /// infinite scale counts as the largest, which sends its column to float64.
  void bound_half_scales() const {
    constexpr uint32_t kInfinity = 0x7c00;
    constexpr uint32_t kOne = 0x3c00;
    for (int64_t col = 0; col < kPanelWidth; col += kLanes) {
      auto largest = splat<U32>(kOne);
      for (int64_t block = 0; col < columns_ && block < blocks_; ++block) {
        largest = max(largest, widen_int16(block_at(block) + layout_.scales + 2 * col) & 0x7fff);
      }
      store_bytes(panel_ + col, largest > kInfinity    ? kNanScale
                                : largest == kInfinity ? kNanScale - 1
                                                       : ((largest - kOne) >> 10) + kScaleBias);
    }
  }

  /// Returns whether any element is infinite or NaN.
  bool mark_normal_blocks() const {
    constexpr uint8_t kExponentField = 0x80 - (1 << kElement.mantissa_bits);
    U8 largest{};
    for (int64_t block = 0; block < blocks_; ++block) {
      uint8_t flags[kPanelLines]{1, 1, 1, 1};
      for (int64_t line = 0; line * kLineColumns < columns_; ++line) {
        bool all_normal = true;
        CUBEMM_UNROLL
        for (int64_t col = line * kLineColumns; col < (line + 1) * kLineColumns; col += kLanes) {
          auto smallest = splat<U8>(uint8_t{0xff});
          U8 own_largest{};
          const uint8_t* codes = block_at(block) + 4 * col;
          CUBEMM_UNROLL
          for (int word = 0; word < kElement.bits; ++word, codes += layout_.word_stride) {
            const U8 magnitudes = load<U8>(codes) & 0x7f;
            smallest = min(smallest, magnitudes);
            own_largest = max(own_largest, magnitudes);
          }
          largest = max(largest, own_largest);
          const U32 zeros = as<U32>(own_largest == 0);
          const U32 normals = as<U32>(smallest & kExponentField);
          const U32 scales = widen_bytes(block_at(block) + layout_.scales + col);
          // A column with a NaN scale gives NaN whatever its elements decode to.
          const U32 suits = scales == kNanScale ? ~U32{} : scales == 0 ? zeros : normals;
          all_normal &= !any_zero_byte(as<U8>(suits));
        }
        flags[line] = all_normal ? 1 : 0;
      }
      for (int line = 0; line < kPanelLines; ++line) {
        panel_[PanelLayout::kNormalFlags + block * kPanelLines + line] = flags[line];
      }
    }
    return any_above(largest, kElement.largest_code);
  }

  /// The decoders know no infinity or NaN. A column with a NaN element counts as having a NaN
  /// scale, and one with an infinity as having the largest scale, which sends it to float64.
  void mark_special_columns() const {
    constexpr uint8_t kLargestFinite = kElement.largest_code;
    constexpr uint8_t kLargestNumber = kLargestFinite + (kElement.has_infinity ? 1 : 0);
    for (int64_t col = 0; col < columns_; col += kLanes) {
      U8 largest{};
      for (int64_t block = 0; block < blocks_; ++block) {
        for (int word = 0; word < kElement.bits; ++word) {
          const uint8_t* codes = block_at(block) + word * layout_.word_stride + 4 * col;
          largest = max(largest, load<U8>(codes) & 0x7f);
        }
      }
      const U32 is_special = as<U32>(largest > kLargestFinite);
      const U32 is_nan = as<U32>(largest > kLargestNumber);
      const U32 least = is_nan != 0 ? kNanScale : is_special != 0 ? kNanScale - 1 : U32{};
      store_bytes(panel_ + col, max(widen_bytes(panel_ + col), least));
    }
  }

  uint8_t* panel_;
  PanelLayout layout_;
  int64_t blocks_;
  int64_t columns_;
};

}  // namespace
}  // namespace cubemm::cpu
